//! `--check`: reads all that a start would, but binds and writes nothing.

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
    if let Some(both) =
        plain.iter().find(|it| it.port() != 0 && https.contains(it) && !args.transports.no_tcp)
    {
        return Err(Exit::Usage
            .with(format_args!("--listen-http cannot have {both}, where https is served")));
    }
    args.fleet.load(&[])?;
    args.access_log().map_or(Ok(()), AccessLog::check)
}
