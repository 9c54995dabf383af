//! quinn and quiche as programs: a server of the pattern, and a client that prints it.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use harness::credentials::Credentials;
use harness::data::{Sink, pattern};
use harness::setup::{Purpose, Setup};
use harness::stacks::{Service, Stack};

use super::program::Program;

#[derive(clap::Args)]
pub struct Peer {
    program: Program,
    credentials: PathBuf,
    own_address: IpAddr,
    /// The size of the reply.
    bytes: u64,
    /// Makes this the client.
    server: Option<SocketAddr>,
}

impl Peer {
    pub fn run(self) -> Result<()> {
        let stack = match self.program {
            Program::Quinn => Stack::Quinn,
            Program::Quiche => Stack::Quiche,
            _ => bail!("that program is not part of the harness"),
        };
        let credentials = Credentials::in_folder(&self.credentials);
        let setup = Setup { credentials, purpose: Purpose::Network(self.own_address) };
        if let Some(server) = self.server {
            return stack.fetch::<Output>(&setup, server, &["get".into()]).map(drop);
        }
        let listening = Box::new(|address| println!("listening on {address}"));
        stack
            .serve(&setup, Service { listening, reply: Arc::new(move |_| pattern(self.bytes)) })?;
        Ok(())
    }
}

/// Standard output with a plain buffer. quinn hands over a packet's worth at a time, and should not
/// pay a system call for each.
struct Output(BufWriter<File>);

impl Default for Output {
    fn default() -> Self {
        let output = io::stdout().as_fd().try_clone_to_owned().expect("standard output is open");
        Self(BufWriter::with_capacity(16 << 10, output.into()))
    }
}

impl Sink for Output {
    fn put(&mut self, data: &[u8]) {
        self.0.write_all(data).expect("the benchmark reads standard output");
    }

    fn end(&mut self) {
        self.0.flush().expect("the benchmark reads standard output");
    }
}
