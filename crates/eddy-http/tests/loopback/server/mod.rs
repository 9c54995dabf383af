//! The server, in all three versions of HTTP.

mod application;
mod certificates;
mod files;
mod limits;
mod messages;
mod priorities;
mod proxy;
#[cfg(unix)]
mod proxy_http2;
mod proxy_uploads;
mod shutdown;
mod sockets;
mod visitor;
mod workers;
