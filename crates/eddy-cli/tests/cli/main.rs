//! Runs the `eddy` binary on loopback.
#![cfg(unix)]

mod bench;
mod certificate;
mod config;
mod copy;
mod curl_flags;
#[cfg(target_os = "linux")]
mod durability;
mod errors;
mod experiment;
mod fallback;
#[path = "../../../eddy-http/tests/loopback/client/firewall.rs"]
mod firewall;
mod fleet;
mod folder;
mod forward_proxy;
mod help;
mod http1_responses;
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
mod service;
mod setup;
mod sim;
mod sites;
mod transfer;
mod transport;
mod trust;
mod unfinished;
