//! The key shares in a ClientHello (RFC 8446 §4.2.8).

use rustls::NamedGroup;
use rustls::client::{KeyShareSelection, KeyShareSelector};
use rustls::crypto::SupportedKxGroup;

/// Sends a share for every group that is offered, so that no server asks for another with a
/// HelloRetryRequest. Fewer will not do: many servers lack P-384, some have only P-256, and rustls
/// insists on P-384 if it has that and no post-quantum group. The ClientHello takes two datagrams
/// either way.
///
/// For a server whose group is known, the NIST curves that it did not choose are left out. The
/// post-quantum share stays, in case the server has gained it, and X25519 is a part of that share.
#[derive(Debug)]
pub(super) struct EveryGroup;

impl KeyShareSelector for EveryGroup {
    fn select_key_shares(
        &self,
        hint: Option<usize>,
        supported: &[&'static dyn SupportedKxGroup],
    ) -> KeyShareSelection {
        let is_wanted = |&index: &usize| {
            hint.is_none_or(|hint| hint == index)
                || matches!(
                    supported[index].name(),
                    NamedGroup::X25519MLKEM768 | NamedGroup::X25519
                )
        };
        (0..supported.len())
            .filter(is_wanted)
            .fold(KeyShareSelection::new(), KeyShareSelection::with)
    }
}
