//! Gives a connection a path on each of several links, and follows the links as they come and go.
//!
//! QUIC itself tries a lost path again. Left for this module are the sockets, the interfaces, and
//! what to tell the user. Modules import only from those after them: `handshake`, `monitor`,
//! `report`, `links`, `options`.

mod handshake;
mod links;
mod monitor;
mod options;
mod report;

pub(super) use handshake::connect;
pub(super) use links::unspecified;
pub use options::{ExtraPath, InvalidExtraPath, PathOptions};
pub use report::{PathChange, PathFailure, PathReport, PathReports};
