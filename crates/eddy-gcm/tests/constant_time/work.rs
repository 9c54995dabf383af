//! What is traced: every operation of each kernel, and two leaks that the check must find.

use std::hint::black_box;

use eddy_gcm::{Kernel, MaskKey, PacketKey};

use crate::tracer;

/// How many secrets each subject gets. A comparison of secret data goes unseen only if all of
/// them give it the same parity, sign and carry.
pub(crate) const SECRETS: usize = 8;
/// With each number of vectors after the last full group, and beyond the table of powers.
const LENGTHS: [usize; 12] = [0, 5, 40, 77, 110, 140, 170, 215, 350, 420, 1350, 1700];

struct Secret {
    key: [u8; 32],
    text: [u8; 1700],
    /// The bit in which a forged tag differs from the right one.
    wrong_bit: u128,
}

impl Secret {
    fn new(index: usize) -> Self {
        let mut state = index as u64;
        let mut next = |_| {
            state = (state ^ state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
            [0, 0xff].get(index).copied().unwrap_or((state >> 56) as u8)
        };
        let (key, text) = (std::array::from_fn(&mut next), std::array::from_fn(&mut next));
        // Whether a tag is right is no secret. That test leaves the parity of the lowest byte of
        // each word in the flags, so those two bytes are spared.
        Self { key, text, wrong_bit: 1 << (16 * index + 12) }
    }
}

pub(crate) struct Subject {
    pub(crate) name: String,
    pub(crate) leaks: bool,
    work: Box<dyn Fn(&Secret)>,
}

impl Subject {
    pub(crate) fn run_for_tracer(&self) {
        // After this the allocator gives each run the same addresses.
        (self.work)(&Secret::new(0));
        let mut secret = Box::new(Secret::new(0));
        (self.work)(&secret);
        for index in 0..SECRETS {
            *secret = Secret::new(index);
            tracer::traced(&|| (self.work)(black_box(&secret)));
        }
    }
}

pub(crate) fn subjects() -> Vec<Subject> {
    let leak = |name: &str, work: fn(&Secret)| Subject {
        name: name.into(),
        leaks: true,
        work: Box::new(work),
    };
    let mut subjects = vec![
        leak("a look-up in a table", |it| {
            _ = black_box(black_box(&[0u8; 256])[usize::from(it.key[0])])
        }),
        leak("a branch that is never taken", |it| assert!(it.key[0] != 0x5a)),
    ];
    for (kernel, key_len) in Kernel::available().flat_map(|kernel| [(kernel, 16), (kernel, 32)]) {
        subjects.push(Subject {
            name: format!("{kernel:?}, AES-{}", 8 * key_len),
            leaks: false,
            work: Box::new(move |secret| every_operation(kernel, &secret.key[..key_len], secret)),
        });
    }
    subjects
}

fn every_operation(kernel: Kernel, key: &[u8], secret: &Secret) {
    let (nonce, header) = (secret.text.first_chunk().unwrap(), &secret.text[12..35]);
    let (mut sealed, mut opened) = ([0; 1700], [0; 1700]);
    let masks = MaskKey::with_kernel(kernel, key).unwrap();
    let key = PacketKey::with_kernel(kernel, key).unwrap();
    for len in LENGTHS {
        let (text, sealed, opened) = (&secret.text[..len], &mut sealed[..len], &mut opened[..len]);
        let (data, trailer) = text.split_at(len.saturating_sub(9));
        let tag = key.seal_from(nonce, header, data, trailer, sealed);
        key.open_into(nonce, header, sealed, &tag, opened).unwrap();
        black_box(key.seal_with_suffix(nonce, header, &text[len.min(9)..], opened));
        key.open_in_place(nonce, header, opened, &tag).unwrap();
        black_box(key.seal(nonce, header, opened));
        let forged = (u128::from_le_bytes(tag) ^ secret.wrong_bit).to_le_bytes();
        masks.encrypt(opened.as_chunks_mut().0);
        key.open_into(nonce, header, sealed, &forged, opened).unwrap_err();
        key.open_in_place(nonce, header, sealed, &forged).unwrap_err();
    }
}
