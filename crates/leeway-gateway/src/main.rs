//! The `leeway` program.

mod access;
mod balances;
mod call_log;
mod explain;
mod gateway;
mod log;
mod memory;
mod rejection;
#[cfg(unix)]
mod reload;
mod request_body;
mod routes;
mod server;
mod settings;
mod signals;
mod status;
mod table;
mod usage;
mod workers;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};
use tokio::sync::watch;
use tower::BoxError;
use tower_leeway::budget::PriceTable;

use crate::gateway::Gateway;
use crate::workers::{Workers, runtime};

/// A local proxy that paces calls to rate-limited HTTP APIs.
#[derive(Parser)]
#[command(name = "leeway", version, arg_required_else_help = true)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    settings: settings::Args,
    #[command(flatten)]
    log: log::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Check a settings file, and the environment variables that it names
    Check {
        /// The TOML file
        file: PathBuf,
    },
    /// Show a running gateway's calls, breakers and quotas
    Status(status::Args),
    /// Show what has been spent, by day, caller, run, provider and model
    Usage(usage::Args),
    /// Show what the stack makes of a response: curl -si URL | leeway explain
    Explain(explain::Args),
}

fn main() -> ExitCode {
    match run(&Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("leeway: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: &Cli) -> Result<(), BoxError> {
    match &cli.command {
        Some(Command::Check { file }) => {
            let setup = settings::from_file(file, None, |config| config)?;
            setup.client.clone().build()?;
            print(&settings::summary(&setup))
        }
        Some(Command::Status(args)) => runtime()?.block_on(status::run(args)),
        Some(Command::Usage(args)) => usage::run(args),
        Some(Command::Explain(args)) => explain::run(args),
        None => serve(cli),
    }
}

fn serve(cli: &Cli) -> Result<(), BoxError> {
    let setup = cli.settings.load(None)?;
    cli.log.start();
    // Decoded meanwhile, so that the first call need not wait for it.
    std::thread::spawn(|| PriceTable::built_in().load());
    let workers = Workers::start()?;
    let current = watch::Sender::new(Arc::new(Gateway::new(&setup, workers.count(), None)?));
    let (server, fleet) = (setup.server.clone(), setup.fleet.clone());
    let runtime = runtime()?;
    let outcome = runtime.block_on(async {
        #[cfg(unix)]
        reload::on_signal(
            cli.settings.clone(),
            setup,
            workers.count(),
            current.clone(),
        )?;
        if let Some(fleet) = &fleet {
            fleet.connect().await;
        }
        let outcome = server::serve(current.subscribe(), &workers, &server).await;
        if let Some(fleet) = &fleet {
            fleet.flush().await;
        }
        outcome
    });
    // A name look-up that hangs must not keep the process alive.
    runtime.shutdown_background();
    Ok(outcome?)
}

/// A reader that has had enough, such as `head`, is no error.
fn print(text: &str) -> Result<(), BoxError> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
