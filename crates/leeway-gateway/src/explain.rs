//! `leeway explain`: what the stack makes of one response.

mod curl;
mod report;

use std::io::{self, IsTerminal, Read};
use std::time::SystemTime;

use tower::BoxError;
use tower_leeway::reading::Reader;

const MAX_INPUT_MIB: u64 = 64;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The time of the response, if it has no Date header [default: the present]
    #[arg(long, value_name = "RFC3339", value_parser = parse_time)]
    now: Option<SystemTime>,
}

fn parse_time(text: &str) -> Result<SystemTime, String> {
    let time = chrono::DateTime::parse_from_rfc3339(text);
    time.map(Into::into)
        .map_err(|error| format!("{error}; write it like 2026-03-01T12:00:00Z"))
}

/// Reads a response from standard input and prints the explanation.
pub(crate) fn run(args: &Args) -> Result<(), BoxError> {
    if io::stdin().is_terminal() {
        eprintln!("Paste a response as `curl -i` prints it, then press Ctrl-D.");
    }
    let mut input = Vec::new();
    let limit = MAX_INPUT_MIB << 20;
    let read = io::stdin().take(limit + 1).read_to_end(&mut input);
    if read.map_err(|error| format!("cannot read standard input: {error}"))? as u64 > limit {
        return Err(format!("the response is larger than {MAX_INPUT_MIB} MiB").into());
    }
    crate::print(&explain(&input, args)?)
}

fn explain(input: &[u8], args: &Args) -> Result<String, BoxError> {
    let response = curl::parse(input)?;
    let now = || args.now.unwrap_or_else(SystemTime::now);
    let reading = Reader::new().read(response.status(), response.headers(), response.body(), now);
    Ok(match args.json {
        true => serde_json::to_string(&report::Json::from(&reading))? + "\n",
        false => report::Prose {
            response: &response,
            reading: &reading,
        }
        .to_string(),
    })
}

#[cfg(test)]
mod tests;
