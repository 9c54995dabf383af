//! The server, in all three versions of HTTP.

mod certificates;
mod files;
mod limits;
mod messages;
mod priorities;
mod proxy;
mod shutdown;
mod visitor;
mod workers;
