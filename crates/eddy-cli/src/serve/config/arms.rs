//! The `[arm.NAME]` tables.

use eddy_quic::congestion::Algorithm;
use eddy_quic::multipath::Policy;

use super::value::{Entry, Keys, Value};
use super::{Config, rules};
use crate::failure::Failure;
use crate::network::udp_payload;
use crate::plugin::PluginArgs;

/// Each arm has some 150 series of metrics.
const MAX_ARMS: usize = 32;
const MAX_NAME: usize = 32;

/// The keys of an arm.
#[derive(Debug, Default)]
pub(crate) struct ArmArgs {
    pub(crate) weight: u32,
    pub(crate) cc: Option<Algorithm>,
    pub(crate) scheduler: Option<Policy>,
    pub(crate) max_udp_payload: Option<u16>,
    pub(crate) reverso: Option<bool>,
    pub(crate) plugins: PluginArgs,
}

pub(crate) fn keys() -> impl Iterator<Item = &'static str> {
    let own = ["weight", "cc", "scheduler", "max-udp-payload", "reverso"];
    own.into_iter().chain(PluginArgs::KEYS.iter().copied())
}

impl Keys for ArmArgs {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "weight" => self.weight = value.parse(str::parse)?,
            "cc" => self.cc = Some(value.parse(str::parse)?),
            "scheduler" => self.scheduler = Some(value.parse(str::parse)?),
            "max-udp-payload" => self.max_udp_payload = Some(value.parse(udp_payload)?),
            "reverso" => self.reverso = Some(value.parse(str::parse)?),
            _ => return self.plugins.set(value),
        }
        Ok(true)
    }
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

/// Reads the value of the key `arm`.
pub(super) fn read(arms: Value<'_>, config: &Config) -> Result<Vec<ArmTable>, Failure> {
    let mut tables = table(arms)?;
    if tables.len() > MAX_ARMS {
        return Err(arms.refuse_key(format_args!("there can be at most {MAX_ARMS} arms")));
    }
    tables.sort_by_key(|arm| arm.key());
    tables.into_iter().map(|arm| read_one(arm, config)).collect()
}

fn table(value: Value<'_>) -> Result<Vec<Value<'_>>, Failure> {
    let mistake = || value.refuse_key("an arm is a table with a name, such as [arm.control]");
    value.table().ok_or_else(mistake)
}

fn read_one(arm: Value<'_>, config: &Config) -> Result<ArmTable, Failure> {
    let (name, values, mut args) = (arm.key(), table(arm)?, ArmArgs::default());
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if !(1..=MAX_NAME).contains(&name.len()) || !name.chars().all(is_plain) {
        let cause = format!("an arm's name has 1 to {MAX_NAME} ASCII letters, digits, - and _");
        return Err(arm.refuse_key(cause));
    }
    for &value in &values {
        if !args.set(value)? {
            return Err(config.unknown_below("arm", value, keys()));
        }
    }
    if !values.iter().any(|value| value.key() == "weight") {
        return Err(arm.refuse_key(format_args!("the arm {name} needs a weight")));
    }
    let set = values.iter().filter(|value| value.is_set());
    let settings: Vec<_> = set.map(|value| (value.key(), Some(value.line()))).collect();
    rules::check(&settings, |_, _| false).map_err(|broken| config.refuse(broken))?;
    let entries = values.into_iter().map(Entry::from).collect();
    Ok(ArmTable { name: name.into(), args, line: arm.line(), entries })
}
