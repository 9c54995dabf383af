//! One key of the file with its value, and the types that it can be read as.

use std::fmt::Display;
use std::path::PathBuf;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::file::{BACKSLASHES, ConfigFile};
use crate::failure::Failure;

/// A structure that a table of the file fills.
pub(crate) trait Keys {
    /// Sets the field that the value's key names. Returns false if there is none.
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure>;
}

/// Every error names its line and its key.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    file: &'a ConfigFile,
    key: &'a str,
    key_offset: usize,
    item: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    /// The values of a table, in the file's order.
    pub(super) fn all(file: &'a ConfigFile, table: &'a DeTable<'a>) -> Vec<Self> {
        let mut all = Vec::new();
        for (key, item) in table {
            all.push(Self { file, key: key.get_ref(), key_offset: key.span().start, item });
        }
        all.sort_by_key(|value| value.key_offset);
        all
    }

    pub(crate) fn key(self) -> &'a str {
        self.key
    }

    /// The line of the key, or of an item of a list.
    pub(super) fn line(self) -> usize {
        self.file.line(self.key_offset)
    }

    pub(super) fn refuse_key(self, cause: impl Display) -> Failure {
        self.file.refuse(self.line(), cause)
    }

    pub(crate) fn refuse(self, cause: impl Display) -> Failure {
        self.refuse_key(format_args!("{}: {cause}", self.key))
    }

    /// The error for a key that is none of the `known` ones.
    pub(super) fn unknown<'k>(self, known: impl Iterator<Item = &'k str>, advice: &str) -> Failure {
        let key = self.key;
        let typed: String = key.trim_start_matches('-').to_lowercase().chars().take(64).collect();
        let scored = known.map(|known| (strsim::jaro_winkler(&typed, known), known));
        match scored.filter(|&(score, _)| score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, known)) => {
                self.refuse_key(format!("unknown key {key:?}; did you mean {known:?}?"))
            }
            None => self.refuse_key(format!("unknown key {key:?}; {advice}")),
        }
    }

    pub(crate) fn flag(self) -> Result<bool, Failure> {
        let flag = self.item.get_ref().as_bool();
        flag.ok_or_else(|| self.refuse("expected true or false, without quotes"))
    }

    pub(crate) fn is_string(self) -> bool {
        self.item.get_ref().is_str()
    }

    /// Whether it asks for anything, unlike `false` and an empty list.
    pub(crate) fn is_set(self) -> bool {
        self.item.get_ref().as_bool().unwrap_or(!self.items().is_empty())
    }

    /// The value as it would be typed after its flag.
    pub(crate) fn text(self) -> Result<String, Failure> {
        let text = match self.item.get_ref() {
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
            other => {
                Err(format!("expected one string or number, and found this {}", other.type_str()))
            }
        };
        text.map_err(|cause| self.refuse(cause))
    }

    /// For a key that takes any text, so that `false` would pass for one.
    pub(crate) fn no_boolean(self) -> Result<Self, Failure> {
        match self.item.get_ref().is_bool() {
            true => Err(self.refuse("expected a text in quotes; leave the key out to turn it off")),
            false => Ok(self),
        }
    }

    /// The text with a space for each line break, as a long header field is written.
    pub(super) fn unfolded(self) -> Result<String, Failure> {
        let text =
            self.item.get_ref().as_str().filter(|it| !it.contains(char::REPLACEMENT_CHARACTER));
        let unfold =
            |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join(" ").trim().into();
        text.map(unfold).map_or_else(|| self.no_boolean()?.text(), Ok)
    }

    /// Reads it with the function that reads its flag.
    pub(crate) fn parse<T, E: Display>(
        self,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Failure> {
        let text = self.text()?;
        parser(&text).map_err(|cause| self.refuse(format_args!("{text:?} is not valid: {cause}")))
    }

    pub(crate) fn path(self) -> Result<PathBuf, Failure> {
        match self.text()? {
            _ if !self.is_string() => Err(self.refuse("expected a path in quotes")),
            text if text.is_empty() => Err(self.refuse("the path is empty")),
            text => Ok(self.resolve(&text)),
        }
    }

    /// A path that is a part of the value.
    pub(crate) fn resolve(self, path: &str) -> PathBuf {
        self.file.resolve(path)
    }

    /// The items of a list. One value needs no brackets.
    pub(super) fn items(self) -> Vec<Self> {
        let Some(items) = self.item.get_ref().as_array() else { return vec![self] };
        items.iter().map(|item| Self { item, key_offset: item.span().start, ..self }).collect()
    }

    pub(crate) fn list<T>(
        self,
        read: impl FnMut(Self) -> Result<T, Failure>,
    ) -> Result<Vec<T>, Failure> {
        self.items().into_iter().map(read).collect()
    }

    pub(crate) fn table(self) -> Option<Vec<Self>> {
        Some(Self::all(self.file, self.item.get_ref().as_table()?))
    }
}

/// What is remembered of a key, to name its line in a later error and to tell when it has changed.
#[derive(Debug)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) line: usize,
    pub(super) is_set: bool,
    pub(super) texts: Vec<String>,
    /// Those texts as paths.
    pub(super) paths: Vec<PathBuf>,
}

impl From<Value<'_>> for Entry {
    fn from(value: Value<'_>) -> Self {
        let strings = value.items().into_iter().filter(|item| item.is_string());
        Self {
            key: value.key.into(),
            line: value.line(),
            is_set: value.is_set(),
            texts: value.items().into_iter().flat_map(Value::text).collect(),
            paths: strings.flat_map(Value::path).collect(),
        }
    }
}
