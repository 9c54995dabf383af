//! The Retry integrity tag (RFC 9001 §5.8).

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use super::keys::TAG_LEN;
use crate::version::Version;
use crate::wire::cursor::Writer;

/// The tag that follows `retry`, the answer to an Initial sent to `original_destination`.
pub(crate) fn tag(version: Version, original_destination: &[u8], retry: &[u8]) -> [u8; TAG_LEN] {
    let mut pseudo_packet = Vec::new();
    pseudo_packet.short_counted(original_destination);
    pseudo_packet.bytes(retry);
    let key_params = version.key_params();
    let nonce = Nonce::assume_unique_for_key(key_params.retry_nonce);
    let mut tag = [0; TAG_LEN];
    UnboundKey::new(&AES_128_GCM, &key_params.retry_key)
        .map(LessSafeKey::new)
        .and_then(|key| {
            key.seal_in_place_scatter(nonce, Aad::from(pseudo_packet), &mut [], &[], &mut tag)
        })
        .expect("the key and the tag have AES-128-GCM's sizes");
    tag
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::header;
    use hex_literal::hex;

    #[test]
    fn retry_packets_match_rfc_9001_and_rfc_9369_a_4() {
        let v1 = hex!("ff000000010008f067a5502a4262b5746f6b656e 04a265ba2eff4d829058fb3f0f2496ba");
        let v2 = hex!("cf6b3343cf0008f067a5502a4262b5746f6b656e c8646ce8bfe33952d955543665dcc7b6");
        for (version, expected) in [(Version::V1, v1), (Version::V2, v2)] {
            let mut packet = header::retry(version, &[], &hex!("f067a5502a4262b5"), b"token");
            packet.extend(tag(version, &hex!("8394c8f03e515708"), &packet));
            assert_eq!(packet, expected);
        }
    }
}
