//! Stands in for this module in a build without plugins, which has none of their flags.

use std::path::PathBuf;
use std::sync::Arc;

use eddy_quic::extension::ExtensionFactory;

use crate::failure::{Exit, Failure};
use crate::serve::{Keys, Value};

type Factory = Option<Arc<dyn ExtensionFactory>>;

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct PluginArgs {}

impl Keys for PluginArgs {
    fn set(&mut self, _: Value<'_>) -> Result<bool, Failure> {
        Ok(false)
    }
}

impl PluginArgs {
    pub(crate) const KEYS: &[&str] = &[];

    pub(crate) fn factory(&self) -> Result<Factory, Failure> {
        Ok(None)
    }

    pub(crate) fn is_used(&self) -> bool {
        false
    }

    pub(crate) fn protects_traffic(&self) -> Result<bool, Failure> {
        Ok(false)
    }

    pub(crate) fn for_simulation(&self, others: &[&PathBuf]) -> Result<Simulated, Failure> {
        others
            .is_empty()
            .then_some(Simulated)
            .ok_or_else(|| Exit::Usage.with("this build has no plugins"))
    }

    pub(crate) fn check(&self) -> Result<(), Failure> {
        Ok(())
    }
}

pub(crate) struct Simulated;

impl Simulated {
    pub(crate) fn end(&self, _own: &[PathBuf], _seed: u64, _number: u64) -> Result<End, Failure> {
        Ok(End { controller: None })
    }
}

pub(crate) struct End {
    pub(crate) controller: Option<String>,
}

impl End {
    pub(crate) fn factory(&self) -> Factory {
        None
    }

    pub(crate) fn has_fallen_back(&self) -> bool {
        false
    }
}
