//! The `[arm.NAME]` tables.

use clap::{CommandFactory, Parser};
use eddy_quic::congestion::Algorithm;
use eddy_quic::multipath::Policy;
use toml::Spanned;
use toml::de::DeValue;

use super::file::ConfigFile;
use super::keys::{Entry, Keys, Pair};
use super::rules;
use crate::failure::Failure;
use crate::network::udp_payload;
use crate::plugin::PluginArgs;

/// Each arm has some 150 series of metrics.
const MAX_ARMS: usize = 32;
const MAX_NAME: usize = 32;

/// The keys of an arm. They are never flags, but are read in the same way.
#[derive(Debug, Parser)]
#[command(no_binary_name = true)]
pub(crate) struct ArmArgs {
    #[arg(long, default_value_t)]
    pub(crate) weight: u32,
    #[arg(long)]
    pub(crate) cc: Option<Algorithm>,
    #[arg(long)]
    pub(crate) scheduler: Option<Policy>,
    #[arg(long, value_parser = udp_payload())]
    pub(crate) max_udp_payload: Option<u16>,
    #[arg(long)]
    pub(crate) reverso: Option<bool>,
    #[command(flatten)]
    pub(crate) plugins: PluginArgs,
}

#[derive(Debug)]
pub(crate) struct ArmTable {
    pub(crate) name: String,
    pub(crate) args: ArmArgs,
    pub(super) line: usize,
    pub(super) entries: Vec<Entry>,
}

impl ArmTable {
    /// Whether it has plugins of its own in place of the server's, be it none.
    pub(crate) fn replaces_plugins(&self) -> bool {
        self.entries.iter().any(|entry| entry.key == "plugin")
    }
}

pub(super) fn keys() -> Keys {
    Keys::of(ArmArgs::command())
}

/// Reads the value of the key `arm`.
pub(super) fn read(
    file: &ConfigFile,
    arms: &Spanned<DeValue<'_>>,
    server: &Keys,
) -> Result<Vec<ArmTable>, Failure> {
    let line = file.line(arms.span().start);
    let arms = arms.get_ref().as_table().ok_or_else(|| not_a_table(file, line))?;
    if arms.len() > MAX_ARMS {
        return Err(file.refuse(line, format_args!("there can be at most {MAX_ARMS} arms")));
    }
    arms.iter().map(|arm| read_one(file, arm, server)).collect()
}

fn not_a_table(file: &ConfigFile, line: usize) -> Failure {
    file.refuse(line, "an arm is a table with a name, such as [arm.control]")
}

fn read_one(file: &ConfigFile, (name, table): Pair, server: &Keys) -> Result<ArmTable, Failure> {
    let (line, name) = (file.line(name.span().start), name.get_ref().to_string());
    let table = table.get_ref().as_table().ok_or_else(|| not_a_table(file, line))?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if !(1..=MAX_NAME).contains(&name.len()) || !name.chars().all(is_plain) {
        let cause = format!("an arm's name has 1 to {MAX_NAME} ASCII letters, digits, - and _");
        return Err(file.refuse(line, cause));
    }
    let (keys, mut entries) = (keys(), Vec::new());
    for pair @ (key, _) in table {
        if keys.find(key.get_ref()).is_none() && server.find(key.get_ref()).is_some() {
            let cause = format!("{key} is for the whole server; move it above the first arm");
            return Err(file.refuse(file.line(key.span().start), cause));
        }
        entries.push(keys.read(file, pair, &[])?);
    }
    if !entries.iter().any(|entry| entry.key == "weight") {
        return Err(file.refuse(line, format_args!("the arm {name} needs a weight")));
    }
    entries.sort_by_key(|entry| entry.line);
    let parse = |entries: &[Entry]| ArmArgs::try_parse_from(entries.iter().flat_map(|e| &e.words));
    rules::check(file, &entries, parse)?;
    let args = parse(&entries).map_err(|error| file.refuse(line, error.kind()))?;
    Ok(ArmTable { name, args, line, entries })
}
