//! The bodies of the fuzz targets in `fuzz/`. Each takes any bytes, and panics only on a bug.

mod application;
mod established;
mod forger;
mod frames;
#[path = "../../../../fuzz/input.rs"]
mod input;
mod parsers;
mod setup;
mod strangers;

pub use established::connection;
pub use parsers::{packets, parameters, tokens};
pub use strangers::endpoint;

#[cfg(test)]
mod tests {
    use super::input::replay;

    #[test]
    fn connection() {
        replay("connection", super::connection, 150);
    }

    #[test]
    fn endpoint() {
        replay("endpoint", super::endpoint, 100);
    }

    #[test]
    fn parsers() {
        replay("packets", super::packets, 500);
        replay("parameters", super::parameters, 200);
        replay("tokens", super::tokens, 500);
    }
}
