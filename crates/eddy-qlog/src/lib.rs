//! Writes a qlog file for each connection.
//!
//! ```
//! use std::sync::Arc;
//!
//! let mut transport = eddy_core::TransportConfig::default();
//! if let Some(qlog) = eddy_qlog::Qlog::from_env()? {
//!     transport.observer = Some(Arc::new(qlog));
//! }
//! # std::io::Result::Ok(())
//! ```
//!
//! # Format
//!
//! Files are JSON text sequences (RFC 7464) in the schema that version 0.18 of Cloudflare's `qlog`
//! crate reads. [`Qvis`] turns them into qlog 0.3, which qvis reads. Times are milliseconds since the connection
//! began.
//!
//! | Event, after `quic:` | When |
//! |---|---|
//! | `connection_started`, `tuple_assigned` | the first addresses, and each move to others |
//! | `version_information`, `alpn_information` | the handshake is complete |
//! | `parameters_set` | each end's transport parameters |
//! | `packet_sent`, `packet_received` | each packet, with its frames |
//! | `packet_lost`, `packet_dropped` | a packet is declared lost, or is discarded on arrival |
//! | `recovery_metrics_updated` | the round-trip time, the window or the bytes in flight change |
//! | `congestion_state_updated` | the controller enters another state |
//! | `mtu_updated` | the largest datagram changes |
//! | `key_updated` | each key update, once for each direction |
//! | `connection_closed` | the connection ends |
//!
//! HTTP/3 adds `http3:parameters_set`, and `frame_created` and `frame_parsed` for heads, trailers and
//! each piece of content. A plugin's frame appears as `unknown`, with its type and length.
//!
//! Three things go beyond the schema:
//!
//! - ACK frames have `encoded_ack_delay`, the field as it is on the wire, in place of `ack_delay`.
//! - ACK_FREQUENCY, IMMEDIATE_ACK and the frames that manage paths appear as `unknown` frames with
//!   their type and `name`, and ACK_FREQUENCY with its fields.
//! - What belongs to one of several paths has a `path_id`.
//!
//! Keys, tokens and the contents of streams and datagrams are never written, and nor are a
//! request's path and the values of header fields, but for a few such as the method, the status and
//! the length. Addresses, connection IDs and the reason for closing are.
//!
//! # Files
//!
//! A file is named `MILLISECONDS-PROCESS-COUNT-SIDE.sqlog`, from the Unix time, the process ID and
//! a counter. The peer has no say in it, and an existing file is never replaced. The two ends of a
//! connection have the same `group_id` in their first record.
//!
//! Records are appended when 32 KiB have gathered, about once a second while events keep coming,
//! and at the close. That happens on the connection's own thread, so a slow disk slows it. No file
//! stays open in between. If a write fails, that log ends, `tracing` gets one warning, and the
//! connection goes on.
//!
//! Each packet takes a few hundred bytes, and more if it has many frames. A file has at most 4 GiB,
//! or what [`Qlog::with_max_file_size`] says. All files of one [`Qlog`] have at most 8 GiB, or what
//! [`Qlog::with_max_total_size`] says.

#![forbid(unsafe_code)]

mod event;
mod file;
mod frame;
mod http3;
mod parameters;
mod qvis;
mod trace;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use eddy_core::observe::{Observer, ObserverFactory};
use eddy_core::{ConnectionId, Side};

use file::{Folder, Limits, MIN_SIZE};
pub use qvis::Qvis;
use trace::Trace;

/// One file is enough for a download of over 20 GB.
const DEFAULT_LIMITS: Limits = Limits { file: 4 << 30, total: 8 << 30 };

/// Logs connections into a folder. It goes in `TransportConfig::observer`.
#[derive(Clone, Debug)]
pub struct Qlog {
    folder: Arc<Folder>,
    limits: Limits,
    /// Empty, or ends with a hyphen.
    label: String,
}

impl Qlog {
    /// Logs into `dir`.
    ///
    /// # Errors
    /// If that is not a folder and cannot be made one.
    pub fn new(dir: impl AsRef<Path>) -> io::Result<Self> {
        let dir = dir.as_ref();
        let folder = Folder::create(dir).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot use {dir:?} for qlog files: {error}"))
        })?;
        Ok(Self { folder: Arc::new(folder), limits: DEFAULT_LIMITS, label: String::new() })
    }

    /// Logs into the folder that `QLOGDIR` names. `None` if it is unset or empty.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn from_env() -> io::Result<Option<Self>> {
        std::env::var_os("QLOGDIR").filter(|dir| !dir.is_empty()).map(Self::new).transpose()
    }

    /// Puts up to 64 characters into the files' names, ahead of the side. Any but ASCII letters, digits, `.`
    /// and `%` become hyphens.
    #[must_use]
    pub fn with_label(self, label: &str) -> Self {
        let plain =
            |it: char| if it.is_ascii_alphanumeric() || ".%".contains(it) { it } else { '-' };
        Self { label: label.chars().take(64).map(plain).chain(['-']).collect(), ..self }
    }

    /// Limits each file to so many `bytes`, or to 1 KiB if that is more. The default is 4 GiB.
    ///
    /// A log that reaches the limit ends with a `loglevel:warning` event that says so, `tracing`
    /// gets one warning, and the connection goes on.
    #[must_use]
    pub fn with_max_file_size(self, bytes: u64) -> Self {
        Self { limits: Limits { file: bytes.max(MIN_SIZE), ..self.limits }, ..self }
    }

    /// Limits what this and its clones write to all files, each of which counts 64 KiB more than it
    /// holds. The default is 8 GiB.
    ///
    /// At the limit all logs end, no more begin, and `tracing` gets one warning.
    #[must_use]
    pub fn with_max_total_size(self, bytes: u64) -> Self {
        Self { limits: Limits { total: bytes, ..self.limits }, ..self }
    }
}

impl ObserverFactory for Qlog {
    fn observer(&self, side: Side, id: ConnectionId, now: Instant) -> Option<Box<dyn Observer>> {
        let file =
            self.folder.new_file(&(self.label.clone() + event::side_name(side)), self.limits)?;
        Some(Box::new(Trace::new(file, side, id, now)))
    }
}
