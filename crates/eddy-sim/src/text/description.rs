//! Collects settings, and makes a scenario of them.

use std::iter::repeat_n;
use std::path::Path;
use std::time::Duration;

use eddy_core::congestion::Algorithm;

use super::draft::{FlowDraft, LinkDraft, MAX_FLOWS, unknown};
use super::presets::PRESETS;
use super::settings::{self, Scope};
use super::units::{self, BadSetting, Parsed, expected};
use crate::scenario::{Rebind, Scenario};

const USUAL_SIZE: u64 = 10_000_000;

/// A scenario in the making. By default it is one download of 10 MB over 100 Mbit/s and 50 ms.
#[derive(Clone, Debug)]
pub struct Description {
    seed: u64,
    duration: Option<Duration>,
    rebinds: Vec<Rebind>,
    pub(super) down: LinkDraft,
    pub(super) up: LinkDraft,
    pub(super) flows: Vec<FlowDraft>,
}

impl Default for Description {
    fn default() -> Self {
        let (seed, duration, rebinds, down, up) = Default::default();
        Self { seed, duration, rebinds, down, up, flows: vec![FlowDraft::default()] }
    }
}

impl Description {
    /// Applies one of the [`SETTINGS`](super::SETTINGS): a link's to both directions, and a flow's
    /// to every flow. `trace` reads the file that it names.
    ///
    /// # Errors
    /// If there is no such setting, or `value` does not suit it. Nothing has changed then.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), BadSetting> {
        let setting = settings::find(name).ok_or_else(|| unknown(name))?;
        match setting.scope {
            Scope::Run => self.set_for_run(setting.name, value),
            Scope::Link => self.set_for_links(setting.name, value, Path::new("")),
            Scope::Flow => {
                let mut flows = self.flows.clone();
                flows.iter_mut().try_for_each(|flow| flow.set(setting.name, value))?;
                check_count(&flows)?;
                self.flows = flows;
                Ok(())
            }
        }
    }

    pub(super) fn set_for_links(&mut self, name: &str, value: &str, folder: &Path) -> Parsed<()> {
        self.up.check_room(name)?;
        self.down.set(name, value, folder)?;
        match &self.down.link.trace {
            // The file may be a pipe, which can be read only once.
            Some(trace) if name == "trace" => self.up.replay(trace.clone()),
            _ => self.up.set(name, value, folder)?,
        }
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
        let wanted = name.trim().replace(['_', ' '], "-");
        let Some(preset) = PRESETS.iter().find(|it| it.name.eq_ignore_ascii_case(&wanted)) else {
            let names: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
            return Err(expected(format_args!("one of {}", names.join(", ")), name));
        };
        (self.down, self.up) = Default::default();
        preset.settings.iter().try_for_each(|(name, value)| self.set(name, value))
    }

    fn each_flow(&self) -> impl Iterator<Item = &FlowDraft> {
        self.flows.iter().flat_map(|flow| repeat_n(flow, flow.count as usize))
    }

    /// The congestion controller of each of the scenario's flows.
    pub fn algorithms(&self) -> Vec<Algorithm> {
        self.each_flow().map(|flow| flow.algorithm).collect()
    }

    /// What has been described.
    pub fn scenario(&self) -> Scenario {
        let rtt = self.down.link.delay + self.up.link.delay;
        let size = if self.duration.is_some() { u64::MAX } else { USUAL_SIZE };
        let usual = Scenario::new(self.down.finish(rtt));
        Scenario {
            seed: self.seed,
            up: self.up.finish(rtt),
            flows: self.each_flow().map(|flow| flow.finish(size)).collect(),
            rebinds: self.rebinds.clone(),
            duration: self.duration.unwrap_or(usual.duration),
            ..usual
        }
    }
}

pub(super) fn check_count(flows: &[FlowDraft]) -> Parsed<()> {
    match flows.iter().map(|flow| flow.count).sum::<u64>() {
        ..=MAX_FLOWS => Ok(()),
        count => Err(BadSetting(format!("that makes {count} flows, and the limit is {MAX_FLOWS}"))),
    }
}
