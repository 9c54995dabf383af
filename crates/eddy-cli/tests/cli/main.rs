//! Runs the `eddy` binary on loopback.
#![cfg(unix)]

mod certificate;
mod errors;
mod resume;
mod setup;
mod sim;
mod transfer;
