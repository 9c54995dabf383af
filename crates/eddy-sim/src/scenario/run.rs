//! Builds a scenario's network, runs it and takes the samples.

use std::time::Duration;

use eddy_core::Connection;

use super::report::Report;
use super::running::{Phase, Running};
use super::spec::Scenario;
use crate::failure::Failure;
use crate::link::Link;
use crate::network::Access;
use crate::simulation::Simulation;

const FIRST_INTERVAL: Duration = Duration::from_millis(1);
const MAX_SAMPLES: u32 = 4096;

impl Scenario {
    /// Runs until every flow has ended, or for the `duration`.
    ///
    /// # Errors
    /// On a wrong byte, or if the network holds too much. A connection that dies, say in a long
    /// outage, is in the report instead.
    pub fn run(&self) -> Result<Report, Failure> {
        let mut sim = Simulation::new(self.seed);
        let mut add = |up: &Link, down: &Link| {
            Access::new(
                [sim.network().add_link(up.clone())],
                [sim.network().add_link(down.clone())],
            )
        };
        let mut paths = vec![add(&self.up, &self.down)];
        paths.extend(self.more_paths.iter().map(|path| add(&path.up, &path.down)));
        let mut flows = Vec::new();
        for (index, flow) in self.flows.iter().enumerate() {
            flows.push(Running::new(&mut sim, index as u32, flow, paths.clone())?);
        }
        self.drive(&mut sim, &mut flows)?;
        let stats = |it: &Access| [it.down[0], it.up[0]].map(|link| sim.network().link_stats(link));
        let mut more_paths: Vec<_> = paths.iter().map(stats).collect();
        let [down, up] = more_paths.remove(0);
        let flows = flows.into_iter().map(|flow| flow.report).collect();
        Ok(Report { seed: self.seed, elapsed: sim.elapsed(), flows, down, up, more_paths })
    }

    fn drive(&self, sim: &mut Simulation, flows: &mut [Running<'_>]) -> Result<(), Failure> {
        let mut rebinds = self.rebinds.clone();
        rebinds.sort_by_key(|rebind| std::cmp::Reverse(rebind.at()));
        let (mut interval, mut next_sample) = (FIRST_INTERVAL, FIRST_INTERVAL);
        loop {
            let now = sim.elapsed();
            while let Some(rebind) = rebinds.pop_if(|rebind| rebind.at() <= now) {
                flows.iter_mut().for_each(|flow| flow.rebind(sim, rebind));
            }
            flows.iter_mut().for_each(|flow| flow.update(sim, now >= self.duration));
            if flows.iter().all(|flow| flow.phase == Phase::Ended) {
                return Ok(());
            }
            if now >= next_sample {
                // Before that, a server's round-trip time is a guess.
                let established = flows
                    .iter_mut()
                    .filter(|flow| flow.server(sim).is_some_and(Connection::is_connected));
                established.for_each(|flow| flow.sample(sim));
                if now >= interval * (MAX_SAMPLES - 2) {
                    interval *= 2;
                    flows.iter_mut().for_each(|flow| flow.thin_samples(interval));
                }
                next_sample += interval;
            }
            let starts =
                flows.iter().filter(|it| it.phase == Phase::Waiting).map(|it| it.report.start);
            let changes = starts.chain(rebinds.last().map(|rebind| rebind.at()));
            let pause = changes.fold(next_sample.min(self.duration), Duration::min);
            let one_ended = |sim: &Simulation| flows.iter().any(|flow| flow.is_ending(sim));
            sim.run_at_most(pause.saturating_sub(now), one_ended)?;
        }
    }
}
