//! Runs the `eddy` binary on loopback.
#![cfg(unix)]

mod bench;
mod certificate;
mod config;
mod errors;
mod experiment;
mod fallback;
#[path = "../../../eddy-http/tests/loopback/client/firewall.rs"]
mod firewall;
mod fleet;
mod folder;
mod help;
mod metrics;
mod mishaps;
mod nat;
mod paths;
#[cfg(feature = "plugins")]
mod plugin;
mod requests;
mod resume;
mod scrape;
mod serve;
mod setup;
mod sim;
mod transfer;
mod transport;
