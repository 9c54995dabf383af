//! `--check`: reads all that a start would, but binds and writes nothing.

use std::net::SocketAddr;

use super::access_log::AccessLog;
use super::args::Args;
use super::config::Config;
use super::experiment;
use crate::failure::{Exit, Failure};
use crate::files::print;

pub(super) fn run(args: &Args, config: &Config) -> Result<(), Failure> {
    files(args, config)
        .and_then(|()| args.credentials.check_dates())
        .map_err(|it| config.locate(it))?;
    experiment::check(config, &args.network)?;
    let arms = experiment::shares(config).map(|shares| format!("; the arms are {shares}"));
    print(format!("The configuration is valid{}\n", arms.unwrap_or_default()))
}

/// Whether the files that `args` name can be used, apart from plugins. This blocks.
pub(super) fn files(args: &Args, config: &Config) -> Result<(), Failure> {
    args.open_sites(config)?;
    args.credentials.check()?;
    args.acme.check()?;
    let [https, plain] = args.addresses();
    let is_taken = |plain: &&SocketAddr| https.iter().any(|https| overlap(https, plain));
    if let Some(both) = plain.iter().find(is_taken).filter(|_| !args.transports.no_tcp) {
        return Err(Exit::Usage
            .with(format_args!("--listen-http cannot have {both}, where https is served")));
    }
    args.fleet.load(&[])?;
    args.access_log().map_or(Ok(()), AccessLog::check)
}

/// Whether both would take some address. `[::]` takes those of IPv4 too.
fn overlap(one: &SocketAddr, other: &SocketAddr) -> bool {
    let covers = |wide: &SocketAddr, it: &SocketAddr| {
        wide.ip() == it.ip() || wide.ip().is_unspecified() && (wide.is_ipv6() || it.is_ipv4())
    };
    one.port() == other.port() && one.port() != 0 && (covers(one, other) || covers(other, one))
}
