//! The measures of "The QUIC Transport Protocol: Design and Internet-Scale Deployment", for Eddy and
//! for HTTP/2 on the kernel's TCP.

mod client;
mod series;
mod tables;

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use eddy_sim::workload::{Visit, Workload};

use self::series::{Outcome, Series};
use super::link::COUNTRIES;
use super::program::Program::{Eddy, LinuxBbr, LinuxCubic};
use super::program::Site;
use super::schedule::{STAGGER, catch_interrupts};
use crate::options::Options;
use crate::report::Report;

/// What a user does. All but a returning search begin with a full handshake and a cold path.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Work {
    Video,
    Page,
    NewSearch,
    ReturningSearch,
}

impl Work {
    /// The longest come first, so that the short ones fill the end of a run.
    const ALL: [Self; 4] = [Self::Video, Self::Page, Self::NewSearch, Self::ReturningSearch];

    fn visit(self, is_quick: bool) -> Visit {
        let short_video = Workload::Video { bitrate: 500_000, length: Duration::from_secs(4) };
        match self {
            Self::Video => Visit::new(if is_quick { short_video } else { Workload::VIDEO }, 0),
            Self::Page => Visit::new(Workload::PAGE, Workload::PAGE_SIZE),
            _ => Visit::new(Workload::Download, Workload::SEARCH_SIZE),
        }
    }

    /// How many visits each country and program gets, and how many of them share a server.
    fn amounts(self) -> (usize, usize) {
        match self {
            Self::Video => (36, 2),
            Self::Page => (20, 2),
            _ => (100, 10),
        }
    }
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    catch_interrupts()?;
    let (site, all) = (Site::new()?, plan(options));
    for work in Work::ALL {
        let mut visit = work.visit(options.quick);
        while let Some(requests) = visit.advance(Duration::ZERO) {
            requests.sizes.into_iter().try_for_each(|size| site.provide(size))?;
        }
    }
    let rate = all.iter().map(|it| it.link.mbit_per_s).fold(1.0, f64::max);
    let at_once = (options.network.budget() / rate).max(1.0) as usize;
    tables::add(&run_all(all, at_once, &site)?, report)
}

fn plan(options: &Options) -> Vec<Series> {
    let selection = &options.network;
    let links = selection.links_or(&COUNTRIES[..if options.quick { 1 } else { 3 }]);
    let mut all = Vec::new();
    for work in Work::ALL {
        let (usual, each) = work.amounts();
        let usual = if options.quick { 2 } else { usual };
        let total = selection.downloads.map_or(usual, |count| count as usize);
        for first in (0..total).step_by(each) {
            let (visit, visits) = (work.visit(options.quick), each.min(total - first));
            for (&link, program) in links.iter().flat_map(|it| PROGRAMS.map(|to| (it, to))) {
                let (visit, seed) = (visit.clone(), first as u64);
                all.push(Series { link, program, work, visit, visits, seed });
            }
        }
    }
    all
}

const PROGRAMS: [super::program::Program; 3] = [Eddy, LinuxCubic, LinuxBbr];

fn run_all(all: Vec<Series>, at_once: usize, site: &Site) -> Result<Vec<(Series, Outcome)>> {
    let threads = at_once.min(all.len());
    let (waiting, ended) = (Mutex::new(all.into_iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some(series) = next() {
                    let outcome = series.run(site).with_context(|| series.to_string());
                    ended.lock().unwrap().push(outcome.map(|outcome| (series, outcome)));
                }
            });
            thread::sleep(STAGGER);
        }
    });
    ended.into_inner()?.into_iter().collect()
}
