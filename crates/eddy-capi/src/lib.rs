//! QUIC and HTTP/3 without I/O, for C: a [`Shard`](eddy_core::Shard), with an HTTP/3
//! [`Session`](eddy_h3::session::Session) on each connection that has negotiated `h3`.
//!
//! `api` has the exported functions, whose comments become `include/eddy.h`. The modules beside it
//! hold their state, and have no `unsafe`.

// cbindgen exports what is `pub`, and C's names have their prefix.
#![allow(unreachable_pub, clippy::enum_variant_names)]

mod api;
mod connection;
mod endpoint;
mod event;
mod http3;
mod status;
#[cfg(test)]
mod tests;
