//! Verified copies of files and trees between machines. `eddy cp` and `eddy send` are made of this.
//!
//! ```
#![doc = include_str!("../../examples/copy.rs")]
//! ```
//!
//! A [`Copier`] is the end that the user runs. The other is a [`FarEnd`] that it starts over ssh,
//! a server with [`ServeCopies`], or an [`Offer`]. Only the blocks that differ are sent, and a file
//! gets its name only when it is whole, verified and on the disk.

// Modules import only from rows further down.
//
// | Modules | Job |
// |---|---|
// | `copier`, `attempt`, `service`, `offer`, `ssh` | the programs at an end |
// | `http`, `pipe`, `location`, `admission`, `token`, `thread_body` | how they reach each other |
// | `end`, `sender`, `receiver` | one end of one attempt, on its own threads |
// | `inbox`, `outbox`, `progress`, `blocks` | what those threads read and write |
// | `message`, `manifest`, `options`, `digest`, `path`, `error` | the protocol |

pub(crate) mod admission;
mod attempt;
mod blocks;
mod copier;
pub(crate) mod digest;
mod end;
mod error;
#[cfg(all(unix, any(test, fuzzing)))]
#[doc(hidden)]
pub mod fuzz;
mod http;
mod inbox;
mod location;
mod manifest;
mod message;
mod offer;
mod options;
mod outbox;
mod path;
mod pipe;
mod progress;
mod receiver;
mod sender;
mod service;
mod ssh;
#[cfg(all(unix, test))]
mod tests;
mod thread_body;
mod token;

pub use self::http::CopyBody;
pub use copier::Copier;
pub use error::Error;
pub use location::{Location, SshHost, Url};
pub use offer::{Offer, Receiver, Receivers};
pub use options::{Exclude, Options, ParseError};
pub use progress::{Counts, Event, Progress};
pub use service::{ServeCopies, Uploaders};
pub use ssh::{FarEnd, Ssh};
pub use token::Token;
