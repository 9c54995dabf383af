//! Collects settings, and makes a scenario of them.

use std::iter::repeat_n;
use std::path::Path;
use std::time::Duration;

use eddy_core::congestion::Algorithm;

use super::draft::{FlowDraft, FlowPlugins, MAX_FLOWS, PathDraft, unknown};
use super::presets::PRESETS;
use super::settings::{self, Scope};
use super::units::{self, BadSetting, Parsed, expected};
use crate::scenario::{self, Rebind, Scenario};

const USUAL_SIZE: u64 = 10_000_000;
const MAX_PATHS: usize = 8;

/// A scenario in the making. By default it is one download of 10 MB over 100 Mbit/s and 50 ms.
#[derive(Clone, Debug)]
pub struct Description {
    seed: u64,
    duration: Option<Duration>,
    rebinds: Vec<Rebind>,
    pub(super) first_path: PathDraft,
    more_paths: Vec<PathDraft>,
    pub(super) flows: Vec<FlowDraft>,
}

impl Default for Description {
    fn default() -> Self {
        let (seed, duration, rebinds, first_path, more_paths) = Default::default();
        Self { seed, duration, rebinds, first_path, more_paths, flows: vec![FlowDraft::default()] }
    }
}

impl Description {
    /// Applies one of the [`SETTINGS`](super::SETTINGS): a link's to both directions of the first
    /// path, and a flow's to every flow. `trace` reads the file that it names.
    ///
    /// # Errors
    /// If there is no such setting, or `value` does not suit it. Nothing has changed then.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), BadSetting> {
        self.set_in(name, value, Path::new(""))
    }

    /// The paths of files start from `folder`.
    pub(super) fn set_in(&mut self, name: &str, value: &str, folder: &Path) -> Parsed<()> {
        let setting = settings::find(name).ok_or_else(|| unknown(name))?;
        match setting.scope {
            Scope::Run if setting.name == "path" => self.add_path(path_in_words(value, folder)?),
            Scope::Run => self.set_for_run(setting.name, value),
            Scope::Link => self.first_path.set(setting.name, value, folder),
            Scope::Flow => {
                let mut flows = self.flows.clone();
                flows.iter_mut().try_for_each(|flow| flow.set(setting.name, value, folder))?;
                check_count(&flows)?;
                self.flows = flows;
                Ok(())
            }
        }
    }

    pub(super) fn add_path(&mut self, path: PathDraft) -> Parsed<()> {
        if 1 + self.more_paths.len() >= MAX_PATHS {
            return Err(BadSetting(format!("a scenario has at most {MAX_PATHS} paths")));
        }
        self.more_paths.push(path);
        Ok(())
    }

    fn set_for_run(&mut self, name: &str, value: &str) -> Parsed<()> {
        match name {
            "preset" => return self.apply_preset(value),
            "seed" => self.seed = units::whole(value, 0..=u64::MAX)?,
            "duration" => self.duration = Some(units::time(value)?),
            "rebind_port" => self.rebinds.push(Rebind::Port(units::time(value)?)),
            "rebind_address" => self.rebinds.push(Rebind::Address(units::time(value)?)),
            _ => return Err(unknown(name)),
        }
        Ok(())
    }

    fn apply_preset(&mut self, name: &str) -> Parsed<()> {
        let wanted = name.trim().replace(['_', ' ', '+'], "-");
        let Some(preset) = PRESETS.iter().find(|it| it.name.eq_ignore_ascii_case(&wanted)) else {
            let names: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
            return Err(expected(format_args!("one of {}", names.join(", ")), name));
        };
        (self.first_path, self.more_paths) = Default::default();
        preset.settings.iter().try_for_each(|(name, value)| self.set(name, value))
    }

    fn each_flow(&self) -> impl Iterator<Item = &FlowDraft> {
        self.flows.iter().flat_map(|flow| repeat_n(flow, flow.count as usize))
    }

    /// The congestion controller of each of the scenario's flows.
    pub fn algorithms(&self) -> Vec<Algorithm> {
        self.each_flow().map(|flow| flow.algorithm).collect()
    }

    /// The plugins of each of the scenario's flows.
    pub fn plugins(&self) -> Vec<FlowPlugins> {
        self.each_flow().map(|flow| flow.plugins.clone()).collect()
    }

    /// What has been described, but for the [plugins](Self::plugins).
    pub fn scenario(&self) -> Scenario {
        let size = if self.duration.is_some() { u64::MAX } else { USUAL_SIZE };
        let (scenario::Path { down, up }, paths) =
            (self.first_path.finish(), 1 + self.more_paths.len());
        let usual = Scenario::new(down);
        Scenario {
            seed: self.seed,
            up,
            more_paths: self.more_paths.iter().map(PathDraft::finish).collect(),
            flows: self.each_flow().map(|flow| flow.finish(size, paths as u32)).collect(),
            rebinds: self.rebinds.clone(),
            duration: self.duration.unwrap_or(usual.duration),
            ..usual
        }
    }
}

/// The path of a preset that has only one.
pub(super) fn preset_path(name: &str) -> Parsed<PathDraft> {
    let mut alone = Description::default();
    alone.apply_preset(name)?;
    alone
        .more_paths
        .is_empty()
        .then_some(alone.first_path)
        .ok_or_else(|| expected("a preset with one path", name))
}

/// An optional preset, and then link settings, as in `mobile rtt=80ms outage=5s..7s`.
fn path_in_words(text: &str, folder: &Path) -> Parsed<PathDraft> {
    let mut words = text.split_whitespace().peekable();
    let mut path = match words.next_if(|word| !word.contains('=')) {
        None if !text.trim().is_empty() => PathDraft::default(),
        preset => preset_path(preset.unwrap_or_default())?,
    };
    while let Some(word) = words.next() {
        let (name, start) = word.split_once('=').unwrap_or((word, ""));
        let setting = settings::find(name).filter(|it| it.scope == Scope::Link);
        let setting =
            setting.ok_or_else(|| expected("a link's setting, such as rtt=80ms", word))?;
        let rest = std::iter::from_fn(|| words.next_if(|word| !word.contains('=')));
        let value = [start].into_iter().chain(rest).collect::<Vec<_>>().join(" ");
        path.set(setting.name, &value, folder)
            .map_err(|error| BadSetting(format!("{name}: {error}")))?;
    }
    Ok(path)
}

pub(super) fn check_count(flows: &[FlowDraft]) -> Parsed<()> {
    match flows.iter().map(|flow| flow.count).sum::<u64>() {
        ..=MAX_FLOWS => Ok(()),
        count => Err(BadSetting(format!("that makes {count} flows, and the limit is {MAX_FLOWS}"))),
    }
}
