//! Times each kernel beside aws-lc-rs: `speed [PAYLOAD_BYTES [KEY_BYTES]]`.
//!
//! The contenders take turns in short bursts, and each figure is the median of its bursts.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use aws_lc_rs::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::cipher::{self, EncryptingKey, EncryptionContext, UnboundCipherKey};
use eddy_gcm::{Kernel, MaskKey, PacketKey};

const NONCE: [u8; 12] = [1; 12];
const HEADER: [u8; 13] = [2; 13];
/// The bytes of frame fields beside the stream data.
const FIELDS: usize = 9;
const BATCH: usize = 32;
const BURSTS: usize = 301;
const CALLS: usize = 200;

const ROWS: [&str; 7] = [
    "open into another buffer",
    "seal in place",
    "seal data and a trailer",
    "seal a prefix and data",
    "one mask",
    "a mask in a batch of 32",
    "make and drop a key",
];

/// Runs a burst, and gives the nanoseconds for one item.
type Burst<'a> = Box<dyn FnMut() -> f64 + 'a>;

struct Work {
    key: Vec<u8>,
    plain: Vec<u8>,
    sealed: Vec<u8>,
    tag: [u8; 16],
}

/// Times `call`, which handles `items` in a buffer of `len` bytes.
fn burst<'a, T>(len: usize, items: usize, call: impl Fn(&mut [u8]) -> T + 'a) -> Burst<'a> {
    // Successive packets go to different places, at any alignment.
    let mut buffer = vec![0; 4 * len];
    Box::new(move || {
        let start = Instant::now();
        for i in 0..CALLS {
            black_box(call(black_box(&mut buffer[i % 4 * len..][..len])));
        }
        start.elapsed().as_nanos() as f64 / (CALLS * items) as f64
    })
}

fn eddy(kernel: Kernel, work: &Work) -> [Burst<'_>; ROWS.len()] {
    let key = move || PacketKey::with_kernel(kernel, &work.key).unwrap();
    let mask = || MaskKey::with_kernel(kernel, &work.key).unwrap();
    let (a, b, c, d, one, many) = (key(), key(), key(), key(), mask(), mask());
    let (len, (data, fields)) = (work.plain.len(), work.plain.split_at(work.plain.len() - FIELDS));
    [
        burst(len, 1, move |out| {
            a.open_into(&NONCE, &HEADER, &work.sealed, &work.tag, out).unwrap();
        }),
        burst(len, 1, move |out| b.seal(&NONCE, &HEADER, out)),
        burst(len, 1, move |out| c.seal_from(&NONCE, &HEADER, data, fields, out)),
        burst(len, 1, move |out| d.seal_with_suffix(&NONCE, &HEADER, data, out)),
        burst(16, 1, move |out| one.encrypt(out.as_chunks_mut().0)),
        burst(16 * BATCH, BATCH, move |out| many.encrypt(out.as_chunks_mut().0)),
        burst(0, 1, move |_| key()),
    ]
}

fn aws_key(key: &[u8]) -> LessSafeKey {
    let algorithm = if key.len() == 16 { &aead::AES_128_GCM } else { &aead::AES_256_GCM };
    LessSafeKey::new(UnboundKey::new(algorithm, key).unwrap())
}

fn aws(work: &Work) -> [Burst<'_>; ROWS.len()] {
    let key = || aws_key(&work.key);
    let block = if work.key.len() == 16 { &cipher::AES_128 } else { &cipher::AES_256 };
    let mask = || UnboundCipherKey::new(block, &work.key).and_then(EncryptingKey::ecb).unwrap();
    let (a, b, c, d, one, many) = (key(), key(), key(), key(), mask(), mask());
    let (len, (data, fields)) = (work.plain.len(), work.plain.split_at(work.plain.len() - FIELDS));
    let (nonce, aad) = (|| Nonce::assume_unique_for_key(NONCE), || Aad::from(&HEADER));
    [
        burst(len, 1, move |out| {
            a.open_separate_gather(nonce(), aad(), &work.sealed, &work.tag, out).unwrap();
        }),
        burst(len, 1, move |out| b.seal_in_place_separate_tag(nonce(), aad(), out).unwrap()),
        burst(len + 16, 1, move |out| {
            let (first, rest) = out.split_at_mut(data.len());
            c.seal_out_of_place_scatter(nonce(), aad(), data, first, fields, rest).unwrap();
        }),
        burst(len + 16, 1, move |out| {
            let (held, rest) = out.split_at_mut(FIELDS);
            d.seal_in_place_scatter(nonce(), aad(), held, data, rest).unwrap();
        }),
        burst(16, 1, move |out| one.less_safe_encrypt(out, EncryptionContext::None).unwrap()),
        burst(16 * BATCH, BATCH, move |out| {
            many.less_safe_encrypt(out, EncryptionContext::None).unwrap()
        }),
        burst(0, 1, move |_| key()),
    ]
}

fn main() -> Result<(), Box<dyn Error>> {
    let argument = |n, default| std::env::args().nth(n).map_or(Ok(default), |text| text.parse());
    let (len, key_len): (usize, usize) = (argument(1, 1350)?, argument(2, 16)?);
    if !(FIELDS..=65_535).contains(&len) || !matches!(key_len, 16 | 32) {
        return Err("the payload must have 9 to 65535 bytes, and the key 16 or 32".into());
    }
    let (key, plain) = (vec![3; key_len], vec![4; len]);
    let (nonce, mut sealed) = (Nonce::assume_unique_for_key(NONCE), plain.clone());
    let tag = aws_key(&key).seal_in_place_separate_tag(nonce, Aad::from(HEADER), &mut sealed);
    let work = Work { key, plain, sealed, tag: tag.unwrap().as_ref().try_into()? };

    print!("{:26}{:>11}", format!("ns, {len} bytes, AES-{}", 8 * key_len), "aws-lc-rs");
    let mut contenders = vec![aws(&work)];
    for kernel in Kernel::available() {
        print!("{:>6} bits", kernel.bits());
        contenders.push(eddy(kernel, &work));
    }
    for (row, name) in ROWS.iter().enumerate() {
        let mut times = vec![Vec::new(); contenders.len()];
        for _ in 0..BURSTS {
            for (bursts, times) in contenders.iter_mut().zip(&mut times) {
                times.push(bursts[row]());
            }
        }
        print!("\n{name:26}");
        for times in &mut times {
            times.sort_by(f64::total_cmp);
            print!("{:11.1}", times[BURSTS / 2]);
        }
    }
    println!();
    Ok(())
}
