//! Receiving when datagrams are lost or overtaken.
//!
//! Eddy sends to every contender, without congestion control. Each then gets full batches with the
//! same gaps, which its own sender would not give it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use eddy_core::multipath::{Candidate, Scheduler, SchedulerFactory};
use harness::credentials::Credentials;
use harness::setup::{Purpose, Setup};
use serde::Serialize;

use super::entrant::{Entrant, Schedule, contest, race};
use super::link::Source;
use super::pair::{Pair, establish};
use super::wire::Lane;
use super::{eddy, stacks};
use crate::contender::Contender::{self, *};
use crate::options::Options;
use crate::report::{self, Report, Target};

/// The sender's lead, in periods of the pattern. It covers what waits behind a gap.
const LEAD: usize = 6;

pub struct Network {
    key: &'static str,
    name: &'static str,
    contenders: &'static [Contender],
    loss: f64,
    /// If there is a second path, by how many batches it is slower.
    second_path: Option<usize>,
}

pub const LOSS: Network = Network {
    key: "loss",
    name: "1 % loss",
    contenders: &[Eddy, EddyV1, Quinn, Noq, Quiche, Quiceh, QuicehV1],
    loss: 0.01,
    second_path: None,
};

pub const TWO_PATHS: Network = Network {
    key: "paths",
    name: "two unequal paths",
    contenders: &[Eddy, EddyV1, Noq],
    loss: 0.0,
    second_path: Some(2),
};

/// Times are nanoseconds for each packet that arrives.
#[derive(Serialize)]
struct Row {
    contender: String,
    batch: usize,
    percent_lost_or_late: f64,
    receive_ns: f64,
    speed_over_best_peer: Option<f64>,
    percent_copied: Option<f64>,
    acknowledge_ns: f64,
}

impl Network {
    pub fn run(
        &self,
        options: &Options,
        credentials: &Credentials,
        report: &mut Report,
    ) -> Result<()> {
        let setup = Setup { credentials: credentials.clone(), purpose: Purpose::Pipe };
        for &batch in &options.batches {
            let mut entrants = Vec::new();
            for contender in options.among(self.contenders) {
                let pair = self.connect(contender, &setup).with_context(|| contender.name())?;
                entrants.push(Entrant::new(
                    contender.name(),
                    contender.is_peer(),
                    Box::new(pair),
                    1,
                ));
            }
            // A gap's cost falls on later batches, and what waits behind it must be in the caches.
            let usual = Schedule::new(batch, options.rounds(150));
            race(&mut entrants, Schedule { lead_in: 4 * batch, sample: 2000, ..usual })?;

            let receive = contest(&entrants, |sample| sample.receive).in_batches_of(batch);
            let row = |mut entrant: Entrant| Row {
                batch,
                percent_lost_or_late: entrant.percent_disturbed(),
                receive_ns: entrant.median(|sample| sample.receive),
                speed_over_best_peer: receive.speed_over_best_peer(&entrant.name),
                percent_copied: entrant.link.percent_copied(),
                acknowledge_ns: entrant.median(|sample| sample.acknowledge),
                contender: entrant.name,
            };
            let rows: Vec<_> = entrants.into_iter().map(row).collect();
            report.add(self.key, &rows, self.table(&rows, batch))?;
            let work = format!("Receive with {}", self.name);
            report.score(receive.against_best_peer(&work, "eddy", Target::AtLeast(1.5)));
        }
        Ok(())
    }

    fn connect(&self, contender: Contender, setup: &Setup) -> Result<Pair> {
        let version = stacks::version(contender)?;
        let paths = 1 + u32::from(self.second_path.is_some());
        let mut sender = eddy::Eddy::steady_client(setup, version, &|transport| {
            transport.multipath.max_paths = paths as u8;
            transport.multipath.scheduler = Arc::new(TwoToOne::default());
        })?;
        let mut receiver = stacks::receiver(contender, setup, paths)?;
        establish(&mut sender, &mut *receiver, version)?;
        if self.second_path.is_some() {
            sender.open_second_path()?;
            establish(&mut sender, &mut *receiver, version)?;
            ensure!(sender.connection()?.routes().count() == 2, "the second path did not open");
        }
        let lane = Lane::new(self.loss, [0, self.second_path.unwrap_or(0)]);
        let (sender, source) = (Box::new(sender), Source::ahead_by(LEAD));
        Ok(Pair { sender, receiver, source, lane, way_back: Lane::new(0.0, [0, 0]) })
    }

    fn table(&self, rows: &[Row], batch: usize) -> String {
        report::table(
            &format!("Pipe with {}, batches of {batch}, ns a packet", self.name),
            [
                "Contender",
                "Lost or late",
                "Receive",
                "Speed over the best peer",
                "Copied",
                "Write ACKs",
            ],
            rows.iter().map(|row| {
                [
                    row.contender.clone(),
                    report::percent(Some(row.percent_lost_or_late)),
                    format!("{:.0}", row.receive_ns),
                    report::figure(row.speed_over_best_peer, 2),
                    report::percent(row.percent_copied),
                    format!("{:.0}", row.acknowledge_ns),
                ]
            }),
        )
    }
}

/// Gives every third burst to the second path.
#[derive(Debug, Default)]
struct TwoToOne {
    bursts: usize,
}

impl Scheduler for TwoToOne {
    fn choose(&mut self, paths: &[Candidate]) -> Option<usize> {
        self.bursts += 1;
        Some(if self.bursts.is_multiple_of(3) { paths.len() - 1 } else { 0 })
    }
}

impl SchedulerFactory for TwoToOne {
    fn scheduler(&self) -> Box<dyn Scheduler> {
        Box::new(Self::default())
    }
}
