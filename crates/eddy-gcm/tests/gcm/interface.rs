//! Forgeries, wrong sizes, memory and the choice of kernel.

use std::panic::catch_unwind;

use eddy_gcm::{BadTag, Kernel, MaskKey, PacketKey};

use crate::support::{Case, KEY_LENS, keys_for_each_kernel, noise, writes_only};

#[test]
fn the_kernels_are_those_that_the_processor_can_run() {
    #[cfg(target_arch = "x86_64")]
    let expected: &[usize] = {
        let has_vaes = is_x86_feature_detected!("vaes") && is_x86_feature_detected!("vpclmulqdq");
        match (has_vaes, is_x86_feature_detected!("avx512bw")) {
            (true, true) => &[512, 256],
            (true, false) => &[256],
            (false, _) => &[],
        }
    };
    #[cfg(not(target_arch = "x86_64"))]
    let expected: &[usize] = &[];
    assert_eq!(Kernel::available().map(Kernel::bits).collect::<Vec<_>>(), expected);
    for len in 0..=64 {
        let works = !expected.is_empty() && KEY_LENS.contains(&len);
        assert_eq!(PacketKey::new(&noise(1, len)).is_some(), works);
        assert_eq!(MaskKey::new(&noise(1, len)).is_some(), works);
    }
}

#[test]
fn any_flipped_bit_is_rejected_and_the_output_wiped() {
    fn flip(case: &mut Case<'_>, bit: usize) {
        let mut bytes = case.tag.iter_mut().chain(&mut case.nonce).chain(&mut case.sealed);
        *bytes.nth(bit / 8).unwrap() ^= 1 << (bit % 8);
    }
    let (key, aad) = (noise(1, 16), noise(2, 21));
    for plain in [0, 1, 64, 333, 1350].map(|len| noise(3, len)) {
        let mut case = Case::new(&key, &aad, &plain);
        for ours in keys_for_each_kernel(&key) {
            for bit in 0..8 * (16 + 12 + plain.len()) {
                flip(&mut case, bit);
                case.check_rejected(&ours);
                flip(&mut case, bit);
            }
            for bit in 0..8 * aad.len() {
                let mut aad = aad.clone();
                aad[bit / 8] ^= 1 << (bit % 8);
                Case { aad: &aad, sealed: case.sealed.clone(), ..case }.check_rejected(&ours);
            }
            case.check(&ours);
        }
    }
}

#[test]
fn opening_into_the_wrong_length_fails() {
    let case = Case::new(&[1; 16], b"header", &[2; 100]);
    for key in keys_for_each_kernel(&[1; 16]) {
        for len in [0, 99, 101, 500] {
            assert!(writes_only(&vec![0; len], |out| {
                let opened = key.open_into(&case.nonce, case.aad, &case.sealed, &case.tag, out);
                assert_eq!(opened, Err(BadTag));
            }));
        }
    }
}

#[test]
fn sealing_into_the_wrong_length_panics() {
    for key in keys_for_each_kernel(&[1; 16]) {
        for len in [0, 11, 13] {
            let seal = || key.seal_from(&[0; 12], &[], &[0; 10], &[0; 2], &mut vec![0; len]);
            assert!(catch_unwind(seal).is_err());
        }
        assert!(catch_unwind(|| key.seal_with_suffix(&[0; 12], &[], &[0; 2], &mut [0])).is_err());
    }
}

#[test]
fn debug_shows_no_secret() {
    for kernel in Kernel::available() {
        let keys =
            PacketKey::with_kernel(kernel, &[1; 16]).zip(MaskKey::with_kernel(kernel, &[1; 16]));
        assert_eq!(format!("{keys:?}"), "Some((PacketKey(..), MaskKey(..)))");
    }
}
