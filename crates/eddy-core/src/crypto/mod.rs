//! Packet protection (RFC 9001).
//!
//! rustls runs the handshake, but its QUIC keys decrypt only in place and mask only five header
//! bytes. VReverso needs another destination and thirteen, so every key is derived here.

mod aead;
pub(crate) mod exporter;
pub(crate) mod keyring;
pub(crate) mod keys;
pub(crate) mod retry;
