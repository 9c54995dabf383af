//! What every server is asked to do.

use std::fs;
use std::path::Path;

use anyhow::Result;
use bytes::Bytes;
use harness::credentials::Credentials;
use harness::data::pattern_period;
use harness::setup::{Purpose, Setup};
use tokio::runtime::Runtime;

/// How many files there are. All have the same content.
pub const FILES: usize = 1000;

/// They lie in ten folders.
pub fn file_name(index: usize) -> String {
    format!("{}/{}.bin", index % 10, index % FILES)
}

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

pub fn write_files(folder: &Path) -> Result<()> {
    for file in (0..FILES).map(|index| folder.join(file_name(index))) {
        file.parent().map(fs::create_dir_all).transpose()?;
        fs::write(file, content())?;
    }
    Ok(())
}

/// Clients and the libraries' servers each have one thread.
pub fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}
