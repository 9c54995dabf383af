//! Gives a scenario its plugins and its qlog, and runs it.

use std::sync::Arc;

use eddy_qlog::Qlog;
use eddy_sim::text::Description;

use super::Outcome;
use crate::failure::{Exit, Failure};
use crate::network;
use crate::plugin::{PluginArgs, Simulated};

pub(super) struct Runner {
    plugins: Simulated,
    qlog: Option<Qlog>,
}

impl Runner {
    /// Loads all that these `descriptions` need.
    pub(super) fn new<'a>(
        plugins: &PluginArgs,
        descriptions: impl IntoIterator<Item = &'a Description>,
    ) -> Result<Self, Failure> {
        let flows: Vec<_> = descriptions.into_iter().flat_map(Description::plugins).collect();
        let named: Vec<_> =
            flows.iter().flat_map(|it| it.client.iter().chain(&it.server)).collect();
        Ok(Self { plugins: plugins.for_simulation(&named)?, qlog: network::qlog()? })
    }

    /// Runs one of them, with the seed that is so many `later` than its own.
    pub(super) fn run(&self, description: &Description, later: u64) -> Result<Outcome, Failure> {
        let mut scenario = description.scenario();
        scenario.seed = scenario.seed.wrapping_add(later);
        for ((flow, named), end) in
            scenario.flows.iter_mut().zip(description.plugins()).zip((0..).step_by(2))
        {
            flow.client_extension = self.plugins.factory(&named.client, scenario.seed, end)?;
            flow.server_extension = self.plugins.factory(&named.server, scenario.seed, end + 1)?;
            flow.transport.observer = self.qlog.clone().map(|qlog| Arc::new(qlog) as _);
        }
        let report = scenario.run().map_err(|failure| Exit::Transfer.with(failure))?;
        Ok(Outcome { scenario, algorithms: description.algorithms(), report })
    }
}
