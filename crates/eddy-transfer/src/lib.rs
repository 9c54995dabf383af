//! Moves files so that each is replaced only by a whole one. [`copy`] has the verified copies of
//! trees behind `eddy cp` and `eddy send`, and the rest is the downloads behind `eddy get`.
//!
//! ```no_run
//! use eddy_http::tls::{self, Trust};
//! use eddy_http::{ALPN, Client};
//! use eddy_transfer::{Download, Event, Get};
//!
//! # async fn example() -> Result<(), eddy_http::BoxError> {
//! let client = Client::new(tls::client(Trust::Platform, ALPN)?);
//! let get = Get::new(client, "https://example.com/big.iso".parse()?);
//! let download = Download::new(get).on_event(|event| {
//!     if let Event::Began { offset, .. } = event {
//!         println!("starting at byte {offset}");
//!     }
//! });
//! // After a failure or a crash, the same call goes on from where it was.
//! download.to_file("big.iso").await?;
//! # Ok(()) }
//! ```
//!
//! A download grows in `FILE.eddy-part`, beside a record of its version and its checksums in
//! `FILE.eddy-source`. Bytes are kept only if the checksums prove them, and the server still has
//! the same version by a strong validator.

#![forbid(unsafe_code)]

mod block_list;
pub mod copy;
mod download;
mod error;
pub mod fs;
mod output;
mod part_file;
mod partial;
mod record;
mod resource;
mod resume;
mod retry;
mod sha256;
mod source;
mod spot_check;
mod writer;

pub use download::{Download, Event};
pub use error::{Error, FileError};
pub use output::Output;
pub use record::Checkpoint;
pub use resource::{Get, Resource};
pub use resume::Resumed;
pub use retry::DEFAULT_RETRY_TIME;
