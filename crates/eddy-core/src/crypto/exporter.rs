//! The TLS exporter (RFC 8446 §7.5), for a server that has freed its TLS state.

use aws_lc_rs::digest::digest;
use aws_lc_rs::hkdf::Prk;
use zeroize::Zeroizing;

use super::keys::{Suite, expand_label_into};

/// A label has at most 255 bytes with its prefix "tls13 ".
const MAX_LABEL: usize = 249;
/// HKDF gives at most 255 hashes, and SHA-256 is the shortest (RFC 5869 §2.3).
const MAX_OUTPUT: usize = 255 * 32;

/// Why no keying material was exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ExportKeyingMaterialError {
    /// The handshake is not complete.
    #[error("the handshake is not complete")]
    NotConnected,
    /// The output must have 1 to 8160 bytes, and the label at most 249. WebTransport takes a label
    /// and a context of up to 255 each.
    #[error("the output must have 1 to {MAX_OUTPUT} bytes, or the label or context is too long")]
    InvalidLength,
}

pub(crate) fn check_lengths(output: &[u8], label: &[u8]) -> Result<(), ExportKeyingMaterialError> {
    let is_valid = (1..=MAX_OUTPUT).contains(&output.len()) && label.len() <= MAX_LABEL;
    is_valid.then_some(()).ok_or(ExportKeyingMaterialError::InvalidLength)
}

/// The `exporter_master_secret`.
pub(crate) struct ExporterSecret {
    pub(crate) suite: Suite,
    pub(crate) bytes: Zeroizing<Vec<u8>>,
}

impl ExporterSecret {
    /// The lengths have passed [`check_lengths`].
    pub(crate) fn export(&self, output: &mut [u8], label: &[u8], context: &[u8]) {
        let hkdf = self.suite.hkdf();
        let hash = |data| digest(hkdf.hmac_algorithm().digest_algorithm(), data);
        let mut derived = Zeroizing::new(vec![0; self.bytes.len()]);
        let (secret, no_messages) = (Prk::new_less_safe(hkdf, &self.bytes), hash(b""));
        expand_label_into(&secret, [label, b""], no_messages.as_ref(), &mut derived);
        let derived = Prk::new_less_safe(hkdf, &derived);
        expand_label_into(&derived, [b"exporter", b""], hash(context).as_ref(), output);
    }
}
