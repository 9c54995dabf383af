//! Runs the `eddy` binary on loopback.
#![cfg(unix)]

mod certificate;
mod errors;
mod fallback;
#[path = "../../../eddy-http/tests/loopback/client/firewall.rs"]
mod firewall;
mod folder;
mod nat;
mod paths;
#[cfg(feature = "plugins")]
mod plugin;
mod requests;
mod resume;
mod serve;
mod setup;
mod sim;
mod transfer;
mod transport;
