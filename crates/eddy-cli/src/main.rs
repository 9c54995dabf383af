//! The `eddy` command.

mod bench;
mod client;
mod completions;
mod copy;
mod failure;
mod files;
mod get;
mod log;
mod network;
mod os;
#[cfg_attr(not(feature = "plugins"), path = "plugin/absent.rs")]
mod plugin;
mod qlog;
mod secret;
mod serve;
mod shell;
mod sim;
mod terminal;
mod units;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use failure::Failure;

/// Copy, serve and fetch files over HTTP/3.
#[derive(Debug, Parser)]
#[command(name = "eddy", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log connections and requests on standard error; twice for dropped packets too
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

const EXAMPLES: &str = "\
Examples:
  eddy cp -r data/ user@host:backup/
  eddy send report.pdf photos/
  eddy serve ./public
  eddy get -k https://localhost:4433/big.iso -o big.iso";

#[derive(Debug, Subcommand)]
enum Command {
    /// Copy files and folders to or from another machine, verified
    Cp(copy::cp::Args),
    /// Offer files and folders under a link, until somebody has copied them
    Send(copy::send::Args),
    /// Be the other end of an `eddy cp` over ssh
    #[command(hide = true)]
    FarEnd(copy::far_end::Args),
    /// Serve a folder or an application over HTTP/3, HTTP/2 and HTTP/1.1
    Serve(serve::Flags),
    /// Download or upload over HTTP/3, or over TCP where QUIC is blocked
    Get(get::Args),
    /// Put load on an HTTP/3 server, and measure its throughput and latency
    Bench(bench::Args),
    /// Create or rotate the secret file that a fleet of servers shares
    Secret(secret::Args),
    /// Run downloads over a simulated network
    Sim(sim::Args),
    /// Turn qlog files into the form that qvis opens
    Qlog(qlog::Args),
    /// Look at Core QUIC plugins
    #[cfg(feature = "plugins")]
    #[command(subcommand, after_help = plugin::EXAMPLES)]
    Plugin(plugin::Command),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let code = run().map_or_else(Failure::report, |()| ExitCode::SUCCESS);
    log::output::flush();
    code
}

fn run() -> Result<(), Failure> {
    let words: Vec<_> = std::env::args_os().collect();
    // This comes first, since SIGHUP may arrive at any moment.
    let hangups = serve::catch_hangups(&words);
    os::survive_size_limit();
    let Cli { command, verbose } = match Cli::try_parse_from(words) {
        Ok(cli) => cli,
        Err(mistake) if mistake.use_stderr() => mistake.exit(),
        // clap would not tell if the help or the version could not be printed.
        Err(help) => return help.print().map_err(Failure::stdout),
    };
    // A server's configuration file has a say in that.
    if !matches!(command, Command::Serve(_)) {
        log::start(verbose);
    }
    match command {
        Command::Cp(args) => copy::cp::run(args),
        Command::Send(args) => copy::send::run(args),
        Command::FarEnd(args) => copy::far_end::run(args),
        Command::Serve(flags) => serve::run(flags, hangups),
        Command::Get(args) => get::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Secret(args) => secret::run(args),
        Command::Sim(args) => sim::run(args),
        Command::Qlog(args) => qlog::run(args),
        #[cfg(feature = "plugins")]
        Command::Plugin(command) => plugin::run(command),
        Command::Completions(args) => completions::run(args, Cli::command()),
    }
}
