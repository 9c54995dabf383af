//! From the file's arms to the library's.

use eddy_quic::{Arm, Version};

use super::args::Args;
use super::config::{ArmTable, Config};
use crate::failure::Failure;
use crate::network::{NetworkArgs, Tuning};

/// An arm that is turned off loads no plugin, so that a broken one cannot stop that reload.
fn active(config: &Config) -> impl Iterator<Item = &ArmTable> {
    config.arms.iter().filter(|arm| arm.args.weight > 0)
}

/// The arms for new connections. Without any, the default arm carries the server's own settings,
/// so that a reload changes those in the same way. This blocks.
pub(super) fn arms(config: &Config, network: &NetworkArgs) -> Result<Vec<Arm>, Failure> {
    let base = network.tuning().map_err(|failure| config.locate(failure))?;
    if active(config).next().is_none() {
        return Ok(vec![Arm::new(Arm::DEFAULT, 1).transport(move |it| base.apply(it))]);
    }
    let arm = |table| arm(table, &base).map_err(|failure| config.locate_in(table, failure));
    active(config).map(arm).collect()
}

fn arm(table: &ArmTable, base: &Tuning) -> Result<Arm, Failure> {
    let args = &table.args;
    let tuning = Tuning {
        max_udp_payload: args.max_udp_payload.or(base.max_udp_payload),
        cc: args.cc.unwrap_or(base.cc),
        scheduler: args.scheduler.unwrap_or(base.scheduler),
        plugins: if table.replaces_plugins() {
            args.plugins.factory()?
        } else {
            base.plugins.clone()
        },
    };
    let arm = Arm::new(&table.name, args.weight).transport(move |it| tuning.apply(it));
    Ok(if args.reverso == Some(false) { arm.without_version(Version::Reverso) } else { arm })
}

/// Fails where [`arms`] would, but creates no folder.
pub(super) fn check(config: &Config, network: &NetworkArgs) -> Result<(), Failure> {
    network.plugins.check().map_err(|failure| config.locate(failure))?;
    active(config).try_for_each(|arm| {
        arm.args.plugins.check().map_err(|failure| config.locate_in(arm, failure))
    })
}

/// Whether requests on TCP, where no plugin runs, may be served. An experiment that leaves some QUIC
/// connections without a protecting plugin promises no protection. This blocks.
pub(super) fn may_serve_tcp(config: &Config, args: &Args) -> Result<bool, Failure> {
    if args.transports.unprotected_tcp || args.transports.no_tcp {
        return Ok(true);
    }
    let mut arms = active(config).peekable();
    let mut are_all_protected = arms.peek().is_some();
    for arm in arms {
        are_all_protected = are_all_protected && arm.args.plugins.protects_traffic()?;
    }
    Ok(!are_all_protected && !args.network.plugins.protects_traffic()?)
}

/// "bbr 10.0%, control 90.0%", if any arm is on.
pub(super) fn shares(config: &Config) -> Option<String> {
    let total: f64 = active(config).map(|arm| f64::from(arm.args.weight)).sum();
    let share =
        |arm: &ArmTable| format!("{} {:.1}%", arm.name, f64::from(arm.args.weight) / total * 100.0);
    (total > 0.0).then(|| active(config).map(share).collect::<Vec<_>>().join(", "))
}
