//! The `eddy` command.

#![forbid(unsafe_code)]

mod failure;
mod get;
mod network;
mod os;
mod serve;
mod sim;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Serve and fetch files over HTTP/3.
#[derive(Debug, Parser)]
#[command(name = "eddy", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  eddy serve ./public
  eddy get https://example.com/big.iso -o big.iso";

#[derive(Debug, Subcommand)]
enum Command {
    /// Serve a folder over HTTP/3
    Serve(serve::Args),
    /// Download URLs over HTTP/3
    Get(get::Args),
    /// Run downloads over a simulated network
    Sim(sim::Args),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    warnings.with_writer(std::io::stderr).with_target(false).without_time().init();
    let result = match command {
        Command::Serve(args) => serve::run(args),
        Command::Get(args) => get::run(args),
        Command::Sim(args) => sim::run(args),
    };
    result.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
