//! The order of flags on the command line, which clap's derived types do not keep.

use clap::{ArgMatches, Args, Command, Error, FromArgMatches, Id};

#[derive(Debug)]
pub(super) struct Ordered<T> {
    pub(super) flags: T,
    /// For each value, its place and its flag.
    places: Vec<(usize, Id)>,
}

impl<T> Ordered<T> {
    /// The name of the field that each value went to, from left to right.
    pub(super) fn fields(&self) -> impl Iterator<Item = &str> {
        self.places.iter().map(|(_, id)| id.as_str())
    }
}

impl<T: FromArgMatches> FromArgMatches for Ordered<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut places = Vec::new();
        for id in matches.ids() {
            let indices = matches.indices_of(id.as_str()).into_iter().flatten();
            places.extend(indices.map(|index| (index, id.clone())));
        }
        places.sort_by_key(|&(index, _)| index);
        Ok(Self { flags: T::from_arg_matches(matches)?, places })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl<T: Args> Args for Ordered<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}
