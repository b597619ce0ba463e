//! The `leeway` program.

mod access;
mod explain;
mod gateway;
mod intake;
mod rejection;
mod server;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use tower::{BoxError, Layer};
use tower_leeway::{
    BudgetLayer, BudgetLimits, HttpClient, LeewayLayer, Profile, Provider, ProviderFailoverLayer,
};

/// Paces calls to rate-limited HTTP APIs.
#[derive(Debug, Parser)]
#[command(name = "leeway", version, args_conflicts_with_subcommands = true)]
#[command(subcommand_negates_reqs = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8787")]
    listen: SocketAddr,
    /// A provider's base URL; repeat it for fallbacks, in order of preference
    #[arg(long, value_name = "URL", required = true)]
    upstream: Vec<String>,
    /// The kind of API: generic, llm or search
    #[arg(long, default_value_t)]
    profile: Profile,
    /// The most calls for each run, which the x-run-id header names
    #[arg(long, value_name = "CALLS")]
    run_budget: Option<u64>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Show what the stack makes of a response: curl -si URL | leeway explain
    Explain(explain::Args),
}

struct Server {
    listen: SocketAddr,
    max_connections: usize,
    client_timeout: Duration,
    drain_timeout: Duration,
}

fn serve(cli: &Cli) -> Result<(), BoxError> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    if !cli.listen.ip().is_loopback() {
        return Err("the address must be a loopback one".into());
    }
    let upstreams = cli.upstream.iter().zip(1..);
    let providers = upstreams.map(|(url, number)| Provider::new(format!("upstream-{number}"), url));
    let mut stack = LeewayLayer::new(cli.profile)
        .failover(ProviderFailoverLayer::new(providers)?)
        .answer_errors();
    if let Some(calls) = cli.run_budget {
        stack = stack.budget(BudgetLayer::new().per_run(BudgetLimits::new().calls(calls)));
    }
    let settings = Server {
        listen: cli.listen,
        max_connections: 16_384,
        client_timeout: Duration::from_secs(75),
        drain_timeout: Duration::from_secs(600),
    };
    let gateway = gateway::Gateway {
        access: access::Access::new(Vec::new()),
        intake: intake::Intake::new(1 << 30, settings.client_timeout),
        service: stack.layer(HttpClient::new()?),
        has_run_budget: cli.run_budget.is_some(),
    };
    Ok(tokio::runtime::Runtime::new()?.block_on(server::serve(gateway, &settings))?)
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match &cli.command {
        Some(Command::Explain(args)) => explain::run(args),
        None => serve(&cli),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("leeway: {error}");
            ExitCode::FAILURE
        }
    }
}
