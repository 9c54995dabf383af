//! Starts each server on the first processor.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};
use harness::credentials::Credentials;
use harness::programs::{self, Process, eddy_serve_on_one_core, free_port};
use harness::setup::SOCKET_BUFFER;
use tempfile::TempDir;

use super::work::{self, Protocol};
use crate::contender::{Server, name_of};
use crate::processor::Pinned;

pub struct Running {
    pub server: Server,
    pub address: SocketAddr,
    pub process: Process,
    _folder: TempDir,
}

impl Running {
    pub fn start_all(
        servers: &[Server],
        protocol: Protocol,
        credentials: &Credentials,
    ) -> Result<Vec<Self>> {
        let _pinned = Pinned::to(0)?;
        let start = |&server| Self::start(server, protocol, credentials).context(server.name());
        servers.iter().map(start).collect()
    }

    fn start(server: Server, protocol: Protocol, credentials: &Credentials) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        work::write_files(folder.path())?;
        let mut process = match server {
            Server::Eddy | Server::Quinn => {
                let mut command = Command::new(std::env::current_exe()?);
                command.args(["library", &server.name(), &name_of(&protocol)]);
                Process::start(command.arg(credentials.folder()))
            }
            Server::EddyServe => {
                Process::start(&mut eddy_serve_on_one_core(folder.path(), credentials)?)
            }
            Server::Nginx => {
                let directives = format!(
                    "listen 127.0.0.1:{} quic rcvbuf={SOCKET_BUFFER} sndbuf={SOCKET_BUFFER};
                    root {:?}; default_type application/octet-stream; quic_gso on;
                    open_file_cache max={}; keepalive_requests 1000000000; keepalive_timeout 600;",
                    free_port()?,
                    folder.path(),
                    2 * work::FILES,
                );
                programs::nginx(folder.path(), credentials, &directives)
            }
        }?;
        Ok(Self { server, address: process.udp_address()?, process, _folder: folder })
    }
}
