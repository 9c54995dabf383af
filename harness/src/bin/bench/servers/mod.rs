//! What a server pays for many requests and many connections.

mod client;
pub mod idle;
mod library;
pub mod memory;
pub mod rates;
mod running;
mod work;

pub use self::library::Library;
