//! What every server is asked to do.

use std::fs;
use std::path::Path;

use anyhow::Result;
use bytes::Bytes;
use harness::credentials::Credentials;
use harness::data::pattern_period;
use harness::setup::{Purpose, Setup};
use tokio::runtime::Runtime;

/// The one resource.
pub const FILE: &str = "small.bin";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Protocol {
    /// After the handshake, the server sends one byte on a stream, to show that it is done too.
    Quic,
    Http3,
}

impl Protocol {
    pub fn setup(self, credentials: Credentials) -> Setup {
        Setup { credentials, purpose: Purpose::Crowd { http3: self == Self::Http3 } }
    }
}

pub fn content() -> Bytes {
    pattern_period().slice(..1024)
}

pub fn write_file(folder: &Path) -> Result<()> {
    Ok(fs::write(folder.join(FILE), content())?)
}

/// Clients and the libraries' servers each have one thread.
pub fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}
