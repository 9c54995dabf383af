//! quiche and its fork quiceh, which share an API and bring no I/O of their own.

mod apps;
mod binding;
mod connection;
mod driver;

pub(super) use self::apps::{fetch, serve};
pub use self::binding::{Quiceh, Quiche};
pub use self::connection::Connection;
