//! The command line of `eddy serve`, which is kept so that each reading of the file starts from it.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, FromArgMatches};

use crate::serve::args::Args;

/// Flags that say what to do with a configuration, and so cannot be in one.
pub(super) const ACTIONS: [&str; 3] = ["help", "config", "check"];

#[derive(Clone, Debug)]
pub(crate) struct Flags {
    matches: ArgMatches,
    command: Box<Command>,
}

pub(super) fn key_of(arg: &Arg) -> &str {
    arg.get_long().unwrap_or(arg.get_id().as_str())
}

impl Flags {
    /// What the flags and the defaults say.
    pub(super) fn args(&self) -> Args {
        Args::from_arg_matches(&self.matches).expect("the flags have been read once")
    }

    pub(super) fn verbose(&self) -> u8 {
        self.matches.get_count("verbose")
    }

    /// The flags that are keys too.
    pub(super) fn keys(&self) -> impl Iterator<Item = &Arg> {
        self.command.get_arguments().filter(|arg| !ACTIONS.contains(&key_of(arg)))
    }

    /// Those of them that are on the command line.
    pub(super) fn given(&self) -> impl Iterator<Item = &str> {
        let source = |arg: &Arg| self.matches.value_source(arg.get_id().as_str());
        self.keys().filter(move |arg| source(arg) == Some(ValueSource::CommandLine)).map(key_of)
    }

    /// Whether the one flag leaves no room for the other.
    pub(super) fn exclude(&self, one: &str, other: &str) -> bool {
        let find = |key| self.keys().find(|arg| key_of(arg) == key);
        let names = |a, b| self.command.get_arg_conflicts_with(a).contains(&b);
        find(one)
            .zip(find(other))
            .is_some_and(|(one, other)| names(one, other) || names(other, one))
    }
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        // What a flag needs may be in the file, so `rules` checks that.
        Args::augment_args(command).mut_args(|arg| arg.requires(clap::builder::Resettable::Reset))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Args::from_arg_matches(matches)?;
        let mut command = <Self as clap::Args>::augment_args(Command::new("serve"));
        command.build();
        Ok(Self { matches: matches.clone(), command: command.into() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
