//! `--config`: a TOML file whose keys are the flags.
//!
//! The file is turned into arguments, which clap parses together with the command line. So a new
//! flag is a key at once, with the same checks. If its value is a `PathBuf`, or has a path's
//! `value_hint`, it is resolved from the file's folder.

mod arms;
mod file;
mod keys;
mod rules;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};

use crate::failure::{Exit, Failure};
pub(super) use arms::ArmTable;
use file::ConfigFile;
use keys::{Entry, Keys, key_of};

const SUBCOMMAND: &str = "serve";
const FORMAT_VERSION: &str = "1";

/// What each key comes to, from a flag, the file or its default.
pub(super) type Values = BTreeMap<String, Vec<OsString>>;

/// The command line, and what the file that it names said when it was read.
#[derive(Debug)]
pub(crate) struct Config {
    program: Command,
    command_line: Vec<OsString>,
    file: Option<ConfigFile>,
    /// In the file's order, without those that a flag overrides.
    entries: Vec<Entry>,
    pub(super) arms: Vec<ArmTable>,
}

impl Config {
    /// Mistakes on the command line are not reported here, but by parsing [`words`](Self::words).
    pub(crate) fn read(program: Command, command_line: Vec<OsString>) -> Result<Self, Failure> {
        // A flag may need another that only the file has.
        let flags = program.clone().ignore_errors(true).try_get_matches_from(&command_line).ok();
        let mut config = Self { program, command_line, file: None, entries: vec![], arms: vec![] };
        if let Some(flags) = flags.as_ref().and_then(|all| all.subcommand_matches(SUBCOMMAND))
            && let Some(path) = flags.get_one::<PathBuf>("config")
        {
            let file = ConfigFile::read(path)?;
            config.take_in(&file, flags)?;
            config.file = Some(file);
        }
        Ok(config)
    }

    pub(super) fn read_again(&self) -> Result<Self, Failure> {
        // A pipe would give nothing, or wait for ever and hold up the renewal of certificates.
        if let Some(path) = self.path().filter(|path| path.exists() && !path.is_file()) {
            return Err(Failure::file("reload", path, "it is not a regular file"));
        }
        Self::read(self.program.clone(), self.command_line.clone())
    }

    fn take_in(&mut self, file: &ConfigFile, flags: &ArgMatches) -> Result<(), Failure> {
        let (keys, table) = (self.keys(), file.parse()?);
        // First, since another version may have other keys.
        if let Some(version) = table.get("version")
            && keys::text(version.get_ref()).as_deref() != Ok(FORMAT_VERSION)
        {
            let cause = format!("this eddy reads only version {FORMAT_VERSION} of the format");
            return Err(file.refuse(file.line(version.span().start), cause));
        }
        let mut pairs: Vec<_> = table.iter().collect();
        pairs.sort_by_key(|(key, _)| key.span().start);
        for pair @ (key, value) in pairs {
            match &**key.get_ref() {
                "version" => {}
                "arm" => self.arms = arms::read(file, value, &keys)?,
                name if keys.find(name).is_none() && arms::keys().find(name).is_some() => {
                    let cause = format!("{name} is for an arm; put it below [arm.NAME]");
                    return Err(file.refuse(file.line(key.span().start), cause));
                }
                _ => self.entries.push(keys.read(file, pair, &["version", "arm"])?),
            }
        }
        let is_given = |id: &str| flags.value_source(id) == Some(ValueSource::CommandLine);
        for flag in keys.args().filter(|arg| is_given(arg.get_id().as_str())) {
            self.entries.retain(|it| keys.find(&it.key).is_some_and(|it| !keys.exclude(flag, it)));
        }
        rules::check(file, &self.entries, |entries| self.matches(entries))?;
        // The working folder of a service is `/`, and a file that is being saved may be empty.
        let names_site = |key| is_given(key) || self.entries.iter().any(|it| it.key == key);
        if !["dir", "proxy"].into_iter().any(names_site) {
            return Err(file.refuse(1, "there is nothing to serve; add the key dir or proxy"));
        }
        Ok(())
    }

    fn keys(&self) -> Keys {
        // This hands the global flags down.
        let mut program = self.program.clone();
        program.build();
        Keys::of(program.find_subcommand(SUBCOMMAND).cloned().unwrap_or_default())
    }

    /// The command line that says all of this, except for the arms.
    pub(crate) fn words(&self) -> impl Iterator<Item = &OsString> {
        self.words_with(&self.entries)
    }

    fn words_with<'a>(&'a self, entries: &'a [Entry]) -> impl Iterator<Item = &'a OsString> {
        let subcommand = self.command_line.iter().skip(1).position(|word| word == SUBCOMMAND);
        let (before, after) = self.command_line.split_at(subcommand.map_or(0, |at| at + 2));
        before.iter().chain(entries.iter().flat_map(|entry| &entry.words)).chain(after)
    }

    fn matches(&self, entries: &[Entry]) -> Result<ArgMatches, clap::Error> {
        let mut all = self.program.clone().try_get_matches_from(self.words_with(entries))?;
        Ok(all.remove_subcommand().map(|(_, matches)| matches).unwrap_or_default())
    }

    pub(super) fn parse<A: FromArgMatches>(&self) -> Result<(A, Values), Failure> {
        let refuse = |error: clap::Error| {
            let message = error.to_string();
            let words = message.split("\n\n").take(1).flat_map(str::split_whitespace);
            Exit::Usage.with(words.skip(1).collect::<Vec<_>>().join(" "))
        };
        let matches = self.matches(&self.entries).map_err(refuse)?;
        let raw = |id| matches.get_raw(id).into_iter().flatten().map(OsString::from).collect();
        let keys = self.keys();
        let values = keys.args().map(|arg| (key_of(arg).into(), raw(arg.get_id().as_str())));
        Ok((A::from_arg_matches(&matches).map_err(refuse)?, values.collect()))
    }

    pub(super) fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(|file| file.path.as_path())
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

    fn place(&self, failure: Failure, line: Option<usize>) -> Failure {
        match self.path().zip(line) {
            Some((path, line)) => failure.at(path, line),
            None => failure,
        }
    }
}

/// The keys that an arm can have.
pub(super) fn arm_keys() -> Vec<String> {
    arms::keys().args().map(|arg| key_of(arg).into()).collect()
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
