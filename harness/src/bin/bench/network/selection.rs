//! The options that choose among the tables, links and programs.

use std::thread::available_parallelism;
use std::time::Duration;

use clap::ValueEnum;

use super::link::LinkSpec;
use super::program::Program;
use crate::options::chosen;

/// The Mbit/s of links that one core can serve at once, with their programs, and have time to spare.
const BUDGET_PER_CORE: u32 = 300;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Table {
    /// The share of a link that one download gets
    Throughput,
    /// How long 100 kB, 1 MB and 10 MB take
    Times,
    /// How a download and a Linux Cubic flow divide a link
    Shares,
    /// The processor time for each GB
    Processor,
    /// NewReno as a plugin beside the built-in one
    Controller,
}

#[derive(clap::Args)]
pub struct Selection {
    /// The tables to print [default: all]
    #[arg(long, value_delimiter = ',')]
    tables: Vec<Table>,
    /// Links in place of each table's own: south-korea, usa, india, or MBIT/RTT_MS/LOSS_PERCENT with
    /// an optional /QUEUE in bandwidth-delay products, as in 100/50/0.1 or 50/30/0/0.25
    #[arg(long, value_delimiter = ',')]
    links: Vec<LinkSpec>,
    /// Programs in place of each table's own
    #[arg(long, value_delimiter = ',')]
    programs: Vec<Program>,
    /// How long a run for throughput or shares lasts [default: from 10 to 20, by the link]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=50))]
    seconds: Option<u64>,
    /// How many downloads each median and percentile of the times is taken over, or how many visits
    /// of each kind `deployment` makes [default: 20; from 20 to 100]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1000))]
    pub downloads: Option<u64>,
    /// The sum of the rates of the links that run at once [default: 300 for each core]
    #[arg(long, value_name = "MBIT")]
    budget: Option<u32>,
}

impl Selection {
    pub(super) fn tables(&self) -> Vec<Table> {
        chosen(Table::value_variants(), &self.tables)
    }

    pub(super) fn links_or(&self, usual: &[&str]) -> Vec<LinkSpec> {
        let usual = usual.iter().map(|name| name.parse().expect("the tables' own links are valid"));
        if self.links.is_empty() { usual.collect() } else { self.links.clone() }
    }

    pub(super) fn programs_or(&self, usual: &[Program]) -> Vec<Program> {
        chosen(
            if self.programs.is_empty() { usual } else { Program::value_variants() },
            &self.programs,
        )
    }

    pub(super) fn duration_or(&self, usual_seconds: u64) -> Duration {
        Duration::from_secs(self.seconds.unwrap_or(usual_seconds))
    }

    pub(super) fn budget(&self) -> f64 {
        let cores = available_parallelism().map_or(1, |cores| cores.get() as u32);
        self.budget.unwrap_or(BUDGET_PER_CORE * cores).into()
    }
}
