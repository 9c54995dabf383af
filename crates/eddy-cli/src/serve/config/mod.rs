//! `--config`: a TOML file that fills the same structures as the flags, and has sites and arms besides.

mod arms;
mod file;
mod flags;
mod rules;
mod sites;
mod value;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::args::Args;
use crate::failure::{Exit, Failure};
pub(super) use arms::{ArmTable, keys as arm_keys};
use file::ConfigFile;
pub(crate) use flags::Flags;
use flags::{ACTIONS, key_of};
pub(super) use sites::SiteTable;
use value::Entry;
pub(crate) use value::{Keys, Value};

const FORMAT_VERSION: &str = "1";

/// The text of each key in the file, or else of its default.
pub(super) type Values = BTreeMap<String, Vec<String>>;

/// What the command line and the file said when that was read, apart from the [`Args`].
#[derive(Debug)]
pub(super) struct Config {
    flags: Flags,
    path: Option<PathBuf>,
    /// In the file's order, without those that a flag overrides.
    entries: Vec<Entry>,
    pub(super) verbose: u8,
    pub(super) sites: Vec<SiteTable>,
    pub(super) arms: Vec<ArmTable>,
}

impl Config {
    pub(super) fn read(flags: Flags) -> Result<(Args, Self), Failure> {
        let (mut args, verbose) = (flags.args(), flags.verbose());
        let (path, entries, sites, arms) = (args.config.clone(), vec![], vec![], vec![]);
        let mut config = Self { flags, path: path.clone(), entries, verbose, sites, arms };
        if let Some(path) = &path {
            config.take_in(&ConfigFile::read(path)?, &mut args)?;
        }
        let keys = config.entries.iter().filter(|entry| entry.is_set);
        let keys = keys.map(|entry| (entry.key.as_str(), Some(entry.line)));
        let settings: Vec<_> = config.flags.given().map(|key| (key, None)).chain(keys).collect();
        let broken = rules::check(&settings, |one, other| config.flags.exclude(one, other));
        broken.map_err(|broken| config.refuse(broken))?;
        // The working folder of a service is `/`, and a file that is being saved may be empty.
        if path.is_some() && !settings.iter().any(|it| ["dir", "proxy", "site"].contains(&it.0)) {
            let cause = "there is nothing to serve; add a [[site]], or the key dir or proxy";
            return Err(config.refuse((Some(1), cause.into())));
        }
        Ok((args, config))
    }

    pub(super) fn read_again(&self) -> Result<(Args, Self), Failure> {
        // A pipe would give nothing, or wait for ever and hold up the renewal of certificates.
        if let Some(path) = self.path().filter(|path| path.exists() && !path.is_file()) {
            return Err(Failure::file("reload", path, "it is not a regular file"));
        }
        Self::read(self.flags.clone())
    }

    fn take_in(&mut self, file: &ConfigFile, args: &mut Args) -> Result<(), Failure> {
        let table = file.parse()?;
        let values = Value::all(file, &table);
        // First, since another version may have other keys.
        if let Some(version) = values.iter().find(|value| value.key() == "version")
            && version.text().ok().as_deref() != Some(FORMAT_VERSION)
        {
            let cause = format!("this eddy reads only version {FORMAT_VERSION} of the format");
            return Err(version.refuse_key(cause));
        }
        // A key that a flag overrides is still checked.
        let mut overridden = self.flags.args();
        for value in values {
            let key = value.key();
            let loses = self.flags.given().any(|flag| flag == key || self.flags.exclude(flag, key));
            match key {
                "version" => {}
                "verbose" => {
                    self.verbose =
                        Some(self.verbose).filter(|&it| it > 0).unwrap_or(verbose(value)?)
                }
                "arm" => self.arms = arms::read(value, self)?,
                "site" => self.sites = sites::read(value, self)?,
                _ if (if loses { &mut overridden } else { &mut *args }).set(value)? => {}
                _ => return Err(self.unknown(value)),
            }
            self.entries.extend((!loses).then(|| value.into()));
        }
        Ok(())
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.flags.keys().map(key_of).chain(["verbose", "version"])
    }

    fn unknown(&self, value: Value<'_>) -> Failure {
        let key = value.key();
        if ACTIONS.contains(&key) {
            value.refuse_key(format_args!("--{key} works only on the command line"))
        } else if arms::keys().any(|it| it == key) {
            value.refuse_key(format_args!("{key} is for an arm; put it below [arm.NAME]"))
        } else if sites::KEYS.contains(&key) {
            value.refuse_key(format_args!("{key} is for a site; put it below [[site]]"))
        } else {
            let advice = "`eddy serve --help` lists the flags, which are the keys";
            value.unknown(self.keys().chain(["arm", "site"]), advice)
        }
    }

    /// The error for a key in a `table` that has only these `keys`.
    fn unknown_below(
        &self,
        table: &str,
        value: Value<'_>,
        keys: impl Iterator<Item = &'static str>,
    ) -> Failure {
        let (key, keys) = (value.key(), Vec::from_iter(keys));
        if self.keys().any(|it| it == key) {
            let cause = format!("{key} is for the whole server; move it above the first {table}");
            return value.refuse_key(cause);
        }
        value.unknown(keys.iter().copied(), &format!("the keys here are {}", keys.join(", ")))
    }

    fn refuse(&self, (line, cause): (Option<usize>, String)) -> Failure {
        self.place(Exit::Usage.with(cause), line)
    }

    pub(super) fn values(&self) -> Values {
        let default = |arg: &clap::Arg| {
            arg.get_default_values().iter().map(|it| it.to_string_lossy().into()).collect()
        };
        let defaults = self.flags.keys().map(|arg| (key_of(arg).into(), default(arg)));
        let mut values: Values = defaults.collect();
        for entry in &self.entries {
            values.get_mut(&entry.key).into_iter().for_each(|it| it.clone_from(&entry.texts));
        }
        values.insert("verbose".into(), vec![self.verbose.to_string()]);
        values
    }

    pub(super) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The names of all sites.
    pub(super) fn names(&self) -> Vec<String> {
        self.sites.iter().flat_map(|site| site.names.iter().cloned()).collect()
    }

    /// Adds the line that names the file or the flag that `failure` is about, if one does.
    pub(super) fn locate(&self, failure: Failure) -> Failure {
        let line = line_of(&failure, &self.entries);
        self.place(failure, line)
    }

    pub(super) fn locate_in(&self, arm: &ArmTable, failure: Failure) -> Failure {
        let line = line_of(&failure, &arm.entries).or(Some(arm.line));
        self.place(failure, line)
    }

    pub(super) fn locate_site(&self, site: &SiteTable, failure: Failure) -> Failure {
        let line = line_of(&failure, &site.entries).or(Some(site.line));
        self.place(failure, line)
    }

    fn place(&self, failure: Failure, line: Option<usize>) -> Failure {
        match self.path().zip(line) {
            Some((path, line)) => failure.at(path, line),
            None => failure,
        }
    }
}

fn verbose(value: Value<'_>) -> Result<u8, Failure> {
    let count = |text: &str| text.parse().or(Err("expected a count, such as 1"));
    value.flag().map(u8::from).or_else(|_| value.parse(count))
}

fn line_of(failure: &Failure, entries: &[Entry]) -> Option<usize> {
    let message = format!(" {failure} ").replace(['"', ',', ';'], " ").replace(": ", " ");
    let find = |word: &str| message.find(&format!(" {word} "));
    let mention = |entry: &Entry| {
        let paths = entry.paths.iter().filter_map(|path| find(&path.to_string_lossy()));
        paths.chain(find(&format!("--{}", entry.key))).min().map(|at| (at, entry.line))
    };
    entries.iter().filter_map(mention).min().map(|(_, line)| line)
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches};

    use super::*;

    #[test]
    fn every_flag_is_a_key() {
        let command = Flags::augment_args(Command::new("serve"));
        let flags = Flags::from_arg_matches(&command.get_matches_from(["serve"])).unwrap();
        let folder = tempfile::tempdir().unwrap();
        for key in flags.keys().map(key_of) {
            std::fs::write(folder.path().join("eddy.toml"), format!("{key} = {{}}")).unwrap();
            let file = ConfigFile::read(&folder.path().join("eddy.toml")).unwrap();
            let failure =
                flags.args().set(Value::all(&file, &file.parse().unwrap())[0]).unwrap_err();
            assert!(failure.to_string().contains(&format!(":1: {key}: expected")), "{failure}");
        }
    }
}
