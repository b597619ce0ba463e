//! The `leeway` program.

mod explain;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Paces calls to rate-limited HTTP APIs.
#[derive(Debug, Parser)]
#[command(name = "leeway", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Show what the stack makes of a response: curl -si URL | leeway explain
    Explain(explain::Args),
}

fn main() -> ExitCode {
    let Command::Explain(args) = Cli::parse().command;
    match explain::run(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("leeway: {error}");
            ExitCode::FAILURE
        }
    }
}
