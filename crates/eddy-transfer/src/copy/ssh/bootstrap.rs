//! What the two ends tell each other through ssh, before the copy: one line of JSON each.

use std::io;
use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::copy::message::VERSION;

/// A line begins with this and the version. A login shell may print others before it.
const MARKER: &str = "EDDY-COPY ";
/// It holds more paths than a command line does.
const MAX_INPUT: u64 = 16 << 20;
/// The client sends this byte if the copy is to follow on the same streams.
pub(super) const THROUGH_SSH: u8 = b'T';

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Request {
    /// That of the only client certificate that is admitted.
    pub(super) fingerprint: String,
    pub(super) job: Job,
}

/// The only paths that the far end uses. They are bytes, since a name need not be text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::copy) enum Job {
    Send(Vec<Vec<u8>>),
    Receive(Vec<u8>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Reply {
    pub(super) fingerprint: String,
    /// The UDP port, or why there is none.
    pub(super) port: Result<u16, String>,
    /// The address at which ssh has reached the machine, as that sees it.
    pub(super) address: Option<IpAddr>,
}

pub(super) async fn write(
    output: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    output
        .write_all(format!("\n{MARKER}{VERSION} {}\n", serde_json::to_string(message)?).as_bytes())
        .await?;
    output.flush().await
}

/// The error is `InvalidData` if the other end has another version.
pub(super) async fn read<T: DeserializeOwned>(
    input: &mut (impl AsyncBufRead + Unpin),
) -> io::Result<T> {
    let (mut input, mut line) = (input.take(MAX_INPUT), Vec::new());
    while !line.starts_with(MARKER.as_bytes()) {
        line.clear();
        if input.read_until(b'\n', &mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let json = line.strip_prefix(format!("{MARKER}{VERSION} ").as_bytes());
    let mismatch =
        "the two ends speak different versions of the protocol; install the same Eddy at both";
    Ok(serde_json::from_slice(json.ok_or(io::Error::new(io::ErrorKind::InvalidData, mismatch))?)?)
}
