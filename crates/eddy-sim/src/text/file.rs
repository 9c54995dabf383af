//! Scenario files, in TOML.

use std::borrow::Cow;
use std::fmt::Display;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::description::{Description, check_count, preset_path};
use super::draft::{FlowDraft, PathDraft};
use super::settings::{self, SETTINGS, Scope, Setting};
use super::units::Parsed;

/// The tables, in the order in which they apply.
const TABLES: [&str; 5] = ["link", "down", "up", "path", "flow"];
/// The pairs of settings that cannot stand in one table.
const RIVALS: [(&str, &str); 3] = [("rtt", "delay"), ("rate", "trace"), ("rate_change", "trace")];

/// What is wrong with a scenario file or a trace, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
#[non_exhaustive]
pub struct FileError {
    /// The line, counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub cause: String,
}

/// An error at a byte offset.
struct Fault(usize, String);

fn fault<T>(place: &Spanned<T>, cause: impl Display) -> Fault {
    Fault(place.span().start, cause.to_string())
}

type Key<'a> = Spanned<Cow<'a, str>>;
type Value<'a> = Spanned<DeValue<'a>>;

impl Description {
    /// Reads a scenario file: TOML in UTF-8 or, after a byte order mark, UTF-16.
    ///
    /// # Errors
    /// At the first mistake in its syntax or its settings.
    pub fn from_toml(file: &[u8]) -> Result<Self, FileError> {
        Self::from_toml_in(file, Path::new(""))
    }

    /// The same for a file in `folder`, from where the paths of its traces and plugins then start
    /// instead of from the working folder.
    ///
    /// # Errors
    /// As for [`from_toml`](Self::from_toml).
    pub fn from_toml_in(file: &[u8], folder: &Path) -> Result<Self, FileError> {
        let text = decode(file);
        let mut description = Self::default();
        description.read(&text, folder).map_err(|Fault(offset, cause)| {
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            FileError { line, cause }
        })?;
        Ok(description)
    }

    fn read(&mut self, text: &str, folder: &Path) -> Result<(), Fault> {
        let root = DeTable::parse(text).map_err(|error| syntax_fault(text, &error))?.into_inner();
        if root.is_empty() {
            return Err(Fault(0, "the file has no settings".into()));
        }
        let table_of =
            |key: &Key<'_>| TABLES.into_iter().find(|it| key.get_ref().eq_ignore_ascii_case(it));
        let plain = root.iter().filter(|(key, _)| table_of(key).is_none());
        apply(plain, Scope::Run, |name, value| self.set(name, value))?;
        for name in TABLES {
            for (_, value) in root.iter().filter(|(key, _)| table_of(key) == Some(name)) {
                match name {
                    "path" => {
                        one_or_many(value).iter().try_for_each(|it| self.read_path(it, folder))
                    }
                    "flow" => self.read_flows(value, folder),
                    _ => read_links(&mut self.first_path, name, table(value)?, folder),
                }?;
            }
        }
        Ok(())
    }

    /// A table has a preset, link settings, and the tables `down` and `up`. A string is as for the flag.
    fn read_path(&mut self, entry: &Value<'_>, folder: &Path) -> Result<(), Fault> {
        let in_path = |error| fault(entry, format_args!("path: {error}"));
        if let DeValue::String(words) = entry.get_ref() {
            return self.set_in("path", words, folder).map_err(in_path);
        }
        let own = |key: &Key<'_>| {
            ["preset", "down", "up"].into_iter().find(|it| key.get_ref().eq_ignore_ascii_case(it))
        };
        let (entries, mut path) = (table(entry)?, PathDraft::default());
        let named = |name| entries.iter().filter(move |(key, _)| own(key) == name);
        apply(named(Some("preset")), Scope::Run, |_, name| preset_path(name).map(|it| path = it))?;
        read_links(&mut path, "link", named(None), folder)?;
        for name in ["down", "up"] {
            named(Some(name))
                .try_for_each(|(_, it)| read_links(&mut path, name, table(it)?, folder))?;
        }
        self.add_path(path).map_err(in_path)
    }

    fn read_flows(&mut self, value: &Value<'_>, folder: &Path) -> Result<(), Fault> {
        self.flows.clear();
        for entry in one_or_many(value) {
            let mut flow = FlowDraft::default();
            apply(table(entry)?, Scope::Flow, |name, value| flow.set(name, value, folder))?;
            self.flows.push(flow);
            check_count(&self.flows).map_err(|error| fault(entry, error))?;
        }
        if self.flows.is_empty() { Err(fault(value, "there must be a flow")) } else { Ok(()) }
    }
}

/// Applies the `entries` of the table `link`, `down` or `up`.
fn read_links<'a, 'i: 'a>(
    path: &mut PathDraft,
    table: &str,
    entries: impl IntoIterator<Item = (&'a Key<'i>, &'a Value<'i>)>,
    folder: &Path,
) -> Result<(), Fault> {
    apply(entries, Scope::Link, |name, value| match table {
        "down" => path.down.set(name, value, folder),
        "up" => path.up.set(name, value, folder),
        _ => path.set(name, value, folder),
    })
}

/// What is not valid text becomes U+FFFD: harmless in a comment, and refused anywhere else.
pub(super) fn decode(file: &[u8]) -> String {
    // This heeds a byte-order mark, one of UTF-16 too.
    encoding_rs::UTF_8.decode(file).0.into_owned()
}

fn syntax_fault(text: &str, error: &toml::de::Error) -> Fault {
    let offset = error.span().map_or(0, |span| span.start);
    let start = text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |at| at + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let value =
        line.split_once('=').map(|(_, value)| value.split('#').next().unwrap_or(value).trim());
    // TOML's own message for `rate = 10Mbit` is about numbers.
    match value.filter(|it| it.starts_with(char::is_alphanumeric) && it.len() <= 40) {
        Some(value) if DeValue::parse(value).is_err() => {
            Fault(offset, format!("this value needs quotes: {value:?}"))
        }
        _ => Fault(offset, error.message().to_owned()),
    }
}

fn table<'a, 'i>(value: &'a Value<'i>) -> Result<&'a DeTable<'i>, Fault> {
    let found = value.get_ref().type_str();
    value
        .get_ref()
        .as_table()
        .ok_or_else(|| fault(value, format_args!("expected a table, found {found}")))
}

fn one_or_many<'a, 'i>(value: &'a Value<'i>) -> &'a [Value<'i>] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| array)
}

/// Checks that `entries` are settings of `scope`, and gives each of their values to `set`.
fn apply<'a, 'i: 'a>(
    entries: impl IntoIterator<Item = (&'a Key<'i>, &'a Value<'i>)>,
    scope: Scope,
    mut set: impl FnMut(&str, &str) -> Parsed<()>,
) -> Result<(), Fault> {
    let mut entries: Vec<_> = entries.into_iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let mut seen = Vec::new();
    for (key, value) in entries {
        let Setting { name, repeats, .. } = look_up(key, scope)?;
        let clashes = |other| [(name, other), (other, name)].iter().any(|it| RIVALS.contains(it));
        if let Some(earlier) = seen.iter().find(|&&other| other == name || clashes(other)) {
            return Err(fault(key, format_args!("{name}: {earlier} has set this already")));
        }
        seen.push(name);
        for value in if repeats { one_or_many(value) } else { std::slice::from_ref(value) } {
            let outcome =
                scalar(value.get_ref()).and_then(|text| set(name, &text).map_err(|it| it.0));
            outcome.map_err(|cause| fault(value, format_args!("{name}: {cause}")))?;
        }
    }
    Ok(())
}

fn look_up(key: &Key<'_>, scope: Scope) -> Result<Setting, Fault> {
    let Some(&setting) = settings::find(key.get_ref()) else {
        let known = SETTINGS.iter().filter(|it| it.scope == scope).map(|it| it.name);
        let tables = ["[link]", "[down]", "[up]", "[[path]]", "[[flow]]"]
            .into_iter()
            .filter(|_| scope == Scope::Run);
        let known = known.chain(tables).collect::<Vec<_>>().join(", ");
        let name: String = key.get_ref().chars().take(40).collect();
        return Err(fault(key, format_args!("unknown setting {name:?}: expected one of {known}")));
    };
    let place = match setting.scope {
        _ if setting.scope == scope => return Ok(setting),
        Scope::Run => "at the top, before any table",
        Scope::Link => "under [link], [down] or [up]",
        Scope::Flow => "under [[flow]]",
    };
    Err(fault(key, format_args!("{} belongs {place}", setting.name)))
}

/// The value as it would be given to a flag.
fn scalar(value: &DeValue<'_>) -> Result<String, String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Boolean(switch) => Ok(switch.to_string()),
        DeValue::Float(number) => {
            Ok(number.as_str().parse::<f64>().unwrap_or(f64::NAN).to_string())
        }
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|error| error.to_string()),
        other => Err(format!("expected one value, found {}", other.type_str())),
    }
}
