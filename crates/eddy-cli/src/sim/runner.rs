//! Gives a scenario its plugins and its qlog, and runs it.

use std::sync::Arc;

use eddy_qlog::Qlog;
use eddy_sim::text::Description;

use super::{Controller, Outcome};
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

    /// Runs one of them, with the seed that is so many `later` than its own. The `value` of a sweep goes
    /// into the names of its qlog files.
    pub(super) fn run(
        &self,
        description: &Description,
        later: u64,
        value: &str,
    ) -> Result<Outcome, Failure> {
        let (mut scenario, mut ends) = (description.scenario(), Vec::new());
        let seed = scenario.seed.wrapping_add(later);
        scenario.seed = seed;
        for ((flow, named), index) in scenario.flows.iter_mut().zip(description.plugins()).zip(0..)
        {
            let client = self.plugins.end(&named.client, seed, 2 * index)?;
            let server = self.plugins.end(&named.server, seed, 2 * index + 1)?;
            (flow.client_extension, flow.server_extension) = (client.factory(), server.factory());
            let label = format!("{value} seed{seed} flow{}", index + 1);
            let qlog = self.qlog.clone().map(|qlog| qlog.with_label(label.trim()));
            flow.transport.observer = qlog.map(|qlog| Arc::new(qlog) as _);
            ends.push([client, server]);
        }
        let report = scenario.run().map_err(|failure| Exit::Transfer.with(failure))?;
        let controllers =
            description.algorithms().into_iter().zip(ends).map(|(cc, ends)| Controller {
                has_fallen_back: ends.iter().any(|end| end.has_fallen_back()),
                plugin: ends[1].controller.clone(),
                cc,
            });
        Ok(Outcome { scenario, controllers: controllers.collect(), report })
    }
}
