//! Agreement with aws-lc-rs.

use aws_lc_rs::cipher::{self, EncryptingKey, EncryptionContext, UnboundCipherKey};
use eddy_gcm::{Kernel, MaskKey};

use crate::support::{Case, KEY_LENS, keys_for_each_kernel, noise, writes_only};

/// Runs `check` with a key for each kernel.
fn with_all_keys(key: &[u8], check: impl Fn(&eddy_gcm::PacketKey)) {
    keys_for_each_kernel(key).iter().for_each(check);
}

#[test]
fn every_length_up_to_a_jumbo_frame_agrees_in_every_way() {
    let bytes = noise(1, 9100);
    for (len, key_len) in (0..=9000).flat_map(|len| KEY_LENS.map(|key_len| (len, key_len))) {
        let key = noise(len, key_len);
        let case = Case::new(&key, &bytes[9000..][..len % 41], &bytes[len % 67..][..len]);
        with_all_keys(&key, |key| case.check(key));
    }
}

#[test]
fn every_longer_datagram_agrees() {
    let bytes = noise(2, 65_535);
    for key in KEY_LENS.map(|len| noise(3, len)) {
        let keys = keys_for_each_kernel(&key);
        for len in 9001..=bytes.len() {
            let case = Case::new(&key, &bytes[..len % 41], &bytes[..len]);
            for key in &keys {
                case.check_trailer(key, len - len % 23);
                case.check_open_into(key);
            }
        }
    }
}

#[test]
fn some_long_messages_agree_in_every_way() {
    // The last passes 2¹⁶ blocks, where the counter carries into a third byte.
    let lens = (9001..200_000).step_by(4999).chain([65_535, 65_536, (1 << 20) + 77]);
    let bytes = noise(4, 2 << 20);
    for (len, key_len) in lens.flat_map(|len| KEY_LENS.map(|key_len| (len, key_len))) {
        let key = noise(len, key_len);
        let case = Case::new(&key, &bytes[..len % 41], &bytes[..len]);
        with_all_keys(&key, |key| case.check(key));
    }
}

#[test]
fn every_length_of_associated_data_agrees() {
    let bytes = noise(5, 65_535);
    for aad_len in (0..=1700).chain([bytes.len()]) {
        for (len, key_len) in [(0, 16), (1, 32), (255, 16), (1350, 16), (1350, 32)] {
            let key = noise(aad_len, key_len);
            let case = Case::new(&key, &bytes[..aad_len], &bytes[7..][..len]);
            with_all_keys(&key, |key| case.check(key));
        }
    }
}

#[test]
fn every_split_agrees() {
    let bytes = noise(6, 1700);
    for len in (0..=330).chain([1200, 1350, 1452, 1700]) {
        let key = noise(len, KEY_LENS[len % 2]);
        let (case, keys) = (Case::new(&key, b"header", &bytes[..len]), keys_for_each_kernel(&key));
        for split in 0..=len {
            for key in &keys {
                case.check_trailer(key, split);
                case.check_prefix(key, split);
            }
        }
    }
}

#[test]
fn masks_agree_in_batches_of_any_size() {
    for (key_len, algorithm) in [(16, &cipher::AES_128), (32, &cipher::AES_256)] {
        for count in 0..=70 {
            let (key, samples) = (noise(count, key_len), noise(count + 1, 16 * count));
            let oracle = UnboundCipherKey::new(algorithm, &key).and_then(EncryptingKey::ecb);
            let mut masks = samples.clone();
            oracle.unwrap().less_safe_encrypt(&mut masks, EncryptionContext::None).unwrap();
            for kernel in Kernel::available() {
                let agrees = writes_only(&masks, |out| {
                    out.copy_from_slice(&samples);
                    MaskKey::with_kernel(kernel, &key).unwrap().encrypt(out.as_chunks_mut().0);
                });
                assert!(agrees, "{kernel:?}, {count} samples");
            }
        }
    }
}
