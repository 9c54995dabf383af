//! Runs the `eddy` binary on loopback.
#![cfg(unix)]

mod certificate;
mod errors;
mod nat;
mod resume;
mod serve;
mod setup;
mod sim;
mod transfer;
mod transport;
