//! A new network and a new server, and visits to it one after another.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use eddy_sim::workload::Visit;
use harness::emulated::Network;
use harness::programs::{self, Process};
use harness::setup::PATIENCE;

use super::Work;
use super::client::{Client, Visited};
use crate::contender::name_of;
use crate::network::link::LinkSpec;
use crate::network::program::{Flow, Program, Site};
use crate::network::schedule::check_interrupt;

pub struct Series {
    pub link: LinkSpec,
    pub program: Program,
    pub work: Work,
    pub visit: Visit,
    pub visits: usize,
    pub seed: u64,
}

pub struct Outcome {
    pub visits: Vec<Visited>,
    /// The processor time of the server, and of the link with the kernel's receiving.
    pub server_time: Duration,
    pub link_time: Duration,
    pub lateness: Duration,
}

impl Series {
    pub fn run(&self, site: &Site) -> Result<Outcome> {
        check_interrupt()?;
        let network = Network::new(self.link.shape(), self.seed, &[self.program.tcp_controller()])?;
        let home = tempfile::tempdir()?;
        let flow = Flow { program: self.program, index: 0, bytes: 0, site, home: home.path() };
        let flags = self.eddy_flags(home.path())?;
        let serve = || network.server.enter(|| flow.serve_with(&flags, "http2 on;"));
        let (mut server, address) = serve()?;
        let new_client = || Client::new(self.program, site.credentials());
        let visit = |client: &Client, address: SocketAddr| {
            check_interrupt()?;
            network.client.enter(|| client.visit(address, self.visit.clone()))
        };

        let regular = (self.work == Work::ReturningSearch).then(new_client).transpose()?;
        if let Some(client) = &regular {
            visit(client, address)?;
            // The client comes back to another process, which has only the files of this one.
            if self.program == Program::Eddy {
                drop(server);
                server = serve()?.0;
            }
        }
        let at_start = crate::processor::time(server.id())?;
        let visits = (0..self.visits).map(|_| match &regular {
            Some(client) => visit(client, address),
            None => visit(&new_client()?, address),
        });
        let visits = visits.collect::<Result<_>>()?;
        let server_time = crate::processor::time(server.id())? - at_start;
        let [up, down] = network.finish()?;
        let link_time = up.processor_time + down.processor_time;
        Ok(Outcome { visits, server_time, link_time, lateness: down.mean_lateness() })
    }

    fn eddy_flags(&self, home: &Path) -> Result<Vec<String>> {
        if self.work != Work::ReturningSearch || self.program != Program::Eddy {
            // Each visit stands for another user, although all come from one address.
            return Ok(vec!["--no-careful-resume".into()]);
        }
        let [secrets, tickets] =
            ["secrets", "tickets"].map(|it| home.join(it).display().to_string());
        Process::start(Command::new(programs::eddy()?).args(["secret", &secrets]))?
            .wait(PATIENCE)?;
        let flags = ["--early-data", "--ticket-dir", &tickets, "--secret-file", &secrets];
        Ok(flags.map(String::from).into())
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { link, program, work, seed, .. } = self;
        write!(f, "{link}, seed {seed}, {}, {work:?}", name_of(program))
    }
}
