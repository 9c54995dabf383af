//! The keys of a table are the flags of a command, and its values are checked as theirs are.

use std::error::Error as _;
use std::ffi::{OsStr, OsString};

use clap::error::ContextKind;
use clap::{Arg, ArgAction, Command, ValueHint};
use toml::Spanned;
use toml::de::{DeString, DeValue};

use super::file::{BACKSLASHES, ConfigFile};
use crate::failure::Failure;
use crate::plugin;
use crate::serve::access_log;

/// Flags that say what to do with a configuration, and so cannot be in one.
const ACTIONS: [&str; 3] = ["help", "config", "check"];

pub(super) type Pair<'a, 'i> = (&'a Spanned<DeString<'i>>, &'a Spanned<DeValue<'i>>);

/// A key with its values.
#[derive(Debug)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) line: usize,
    /// The arguments that say the same.
    pub(super) words: Vec<OsString>,
    /// The files that it names.
    pub(super) paths: Vec<OsString>,
}

pub(super) fn key_of(arg: &Arg) -> &str {
    arg.get_long().unwrap_or(arg.get_id().as_str())
}

pub(super) struct Keys(Command);

impl Keys {
    pub(super) fn of(mut command: Command) -> Self {
        command.build();
        Self(command)
    }

    pub(super) fn args(&self) -> impl Iterator<Item = &Arg> {
        self.0.get_arguments().filter(|arg| !ACTIONS.contains(&key_of(arg)))
    }

    pub(super) fn find(&self, key: &str) -> Option<&Arg> {
        self.args().find(|arg| key_of(arg) == key)
    }

    /// Whether the one flag leaves no room for the other.
    pub(super) fn exclude(&self, one: &Arg, other: &Arg) -> bool {
        let names = |a, b| self.0.get_arg_conflicts_with(a).contains(&b);
        one == other || names(one, other) || names(other, one)
    }

    /// `others` are keys of the table that are no flags, and which the caller reads.
    pub(super) fn read(
        &self,
        file: &ConfigFile,
        (key, value): Pair<'_, '_>,
        others: &[&str],
    ) -> Result<Entry, Failure> {
        let (line, key) = (file.line(key.span().start), key.get_ref().to_string());
        let arg = self.find(&key).ok_or_else(|| file.refuse(line, self.unknown(&key, others)))?;
        let mut entry = Entry { key, line, words: Vec::new(), paths: Vec::new() };
        let items = match (value.get_ref(), arg.get_action()) {
            (DeValue::Array(items), ArgAction::Append) => &items[..],
            _ => std::slice::from_ref(value),
        };
        for item in items {
            entry.add(arg, item.get_ref(), file).map_err(|cause| {
                file.refuse(file.line(item.span().start), format_args!("{}: {cause}", entry.key))
            })?;
        }
        Ok(entry)
    }

    fn unknown(&self, key: &str, others: &[&str]) -> String {
        let typed: String = key.trim_start_matches('-').to_lowercase().chars().take(64).collect();
        let known = self.args().map(key_of).chain(others.iter().copied());
        let scored = known.map(|known| (strsim::jaro_winkler(&typed, known), known));
        match scored.filter(|&(score, _)| score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)) {
            _ if ACTIONS.contains(&key) => format!("--{key} works only on the command line"),
            Some((_, known)) => format!("unknown key {key:?}; did you mean {known:?}?"),
            None => format!(
                "unknown key {key:?}; `eddy serve --help` lists the flags, which are the keys"
            ),
        }
    }
}

impl Entry {
    fn add(&mut self, arg: &Arg, value: &DeValue<'_>, file: &ConfigFile) -> Result<(), String> {
        let flag = OsString::from(format!("--{}", self.key));
        let times = match (arg.get_action(), value) {
            (ArgAction::Set | ArgAction::Append, _) => return self.add_value(arg, value, file),
            (_, DeValue::Boolean(is_set)) => u8::from(*is_set),
            (ArgAction::Count, _) => text(value)?.parse().or(Err("expected a count, such as 1"))?,
            _ => return Err("expected true or false, without quotes".into()),
        };
        self.words.extend(std::iter::repeat_n(flag, times.into()));
        Ok(())
    }

    fn add_value(&mut self, arg: &Arg, value: &DeValue, file: &ConfigFile) -> Result<(), String> {
        let text = text(value)?;
        let value = match path_in(arg, &text) {
            Some(_) if !value.is_str() => return Err("expected a path in quotes".into()),
            Some("") => return Err("the path is empty".into()),
            Some(path) => {
                let mut resolved = file.resolve(path).into_os_string();
                self.paths.push(resolved.clone());
                resolved.push(&text[path.len()..]);
                resolved
            }
            // TOML would have made 4660 of 0x1234.
            None if self.key == "server-id" && !value.is_str() => {
                return Err("expected hexadecimal digits in quotes, such as \"0a01\"".into());
            }
            None => text.into(),
        };
        check(arg, &value).map_err(|cause| format!("{value:?} is not valid: {cause}"))?;
        let mut word =
            OsString::from(arg.get_long().map_or(String::new(), |it| format!("--{it}=")));
        word.push(value);
        self.words.push(word);
        Ok(())
    }
}

/// A value as it would be typed after its flag.
pub(super) fn text(value: &DeValue<'_>) -> Result<String, String> {
    match value {
        DeValue::String(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
            Err("this is not UTF-8; save the file in that encoding".into())
        }
        // TOML has taken the `\n` of "certs\new.pem" for a line break.
        DeValue::String(text) if text.contains(char::is_control) => {
            Err(format!("{text:?} has a control character; {BACKSLASHES}"))
        }
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|error| error.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(truth) => Ok(truth.to_string()),
        other => Err(format!("expected one string or number, and found this {}", other.type_str())),
    }
}

/// The start of `text` that is a path, if any.
fn path_in<'a>(arg: &Arg, text: &'a str) -> Option<&'a str> {
    use ValueHint::{AnyPath, DirPath, FilePath};
    match (key_of(arg), arg.get_value_hint()) {
        ("access-log", _) if access_log::keyword(text).is_some() => None,
        ("plugin", _) => Some(text).filter(|name| !plugin::is_bundled(name)),
        ("plugin-deny", _) => Some(text.rsplit_once('=')?.0).filter(|it| !plugin::is_bundled(it)),
        (_, hint) => matches!(hint, AnyPath | DirPath | FilePath).then_some(text),
    }
}

/// Runs the flag's own parser, apart from the rules between flags.
fn check(arg: &Arg, value: &OsStr) -> Result<(), String> {
    let alone = Arg::new("value")
        .value_parser(arg.get_value_parser().clone())
        .value_delimiter(arg.get_value_delimiter())
        .ignore_case(arg.is_ignore_case_set());
    let words = [OsStr::new("eddy"), OsStr::new("--"), value];
    let Err(error) = Command::new("eddy").arg(alone).try_get_matches_from(words) else {
        return Ok(());
    };
    Err(match (error.source(), error.get(ContextKind::ValidValue)) {
        (Some(cause), _) => cause.to_string(),
        (None, Some(choices)) => format!("expected one of {choices}"),
        (None, None) => error.kind().to_string(),
    })
}
