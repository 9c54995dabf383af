//! One flag for each setting of a scenario file.

use clap::{Arg, ArgAction, ArgMatches, Command};
use eddy_sim::quic::congestion::Algorithm;
use eddy_sim::text::{Description, PRESETS, SETTINGS, Scope, Setting};

use crate::failure::{Exit, Failure};

/// Names and values, in the order of [`SETTINGS`].
#[derive(Debug)]
pub(super) struct Flags(Vec<(&'static str, String)>);

impl Flags {
    pub(super) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|it| it.0 == name)
    }

    pub(super) fn apply(&self, description: &mut Description) -> Result<(), Failure> {
        self.0.iter().try_for_each(|(name, value)| {
            let set = description.set(name, value);
            set.map_err(|error| Exit::Usage.with(format_args!("--{}: {error}", long(name))))
        })
    }
}

/// `--plugin` comes with the other commands' flags for plugins.
fn settings() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(|setting| setting.name != "plugin")
}

fn long(name: &str) -> String {
    name.replace('_', "-")
}

fn flag(setting: &Setting) -> Arg {
    let heading = match setting.scope {
        Scope::Link => "Link, in both directions of the first path",
        Scope::Flow => "Flows",
        _ => "Run",
    };
    let long: &'static str = long(setting.name).leak();
    let flag = Arg::new(setting.name).long(long).help(setting.help).help_heading(heading);
    let flag = match (setting.value, setting.repeats) {
        (None, _) => flag.action(ArgAction::SetTrue),
        (Some(value), false) => flag.value_name(value),
        (Some(value), true) => flag.value_name(value).action(ArgAction::Append),
    };
    match setting.name {
        "delay" => flag.conflicts_with("rtt"),
        "trace" => flag.conflicts_with_all(["rate", "rate_change"]),
        "cc" => {
            let names: Vec<_> = Algorithm::ALL.iter().map(Algorithm::to_string).collect();
            let (names, default) = (names.join(", "), Algorithm::default());
            flag.help(format!("{}: {names} [default: {default}]", setting.help))
        }
        "preset" => {
            let names: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
            // It would throw away the file's links.
            flag.help(format!("{}: {}", setting.help, names.join(", "))).conflicts_with("scenario")
        }
        _ => flag,
    }
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        command.args(settings().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |setting: &'static Setting| {
            let values: Vec<String> = match setting.value {
                Some(_) => matches.get_many(setting.name).into_iter().flatten().cloned().collect(),
                None => matches.get_flag(setting.name).then(|| "true".into()).into_iter().collect(),
            };
            values.into_iter().map(|value| (setting.name, value))
        };
        Ok(Self(settings().flat_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
