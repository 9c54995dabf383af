//! AES-128-GCM on one packet, from one buffer to another, in each library that Eddy could use.

use std::hint::black_box;
use std::time::Instant;

use aes_gcm::aead::inout::InOutBuf;
use aes_gcm::{AeadInOut, KeyInit};
use anyhow::{Result, anyhow};
use harness::setup::DATAGRAM;
use serde::Serialize;

use crate::options::Options;
use crate::report::{self, Report};
use crate::sampling::{interleave, median};

const KEY: [u8; 16] = [1; 16];
const NONCE: [u8; 12] = [2; 12];
const HEADER: [u8; 13] = [3; 13];
const CALLS: usize = 500;

type Tag = [u8; 16];
type Payload = [u8; DATAGRAM - HEADER.len() - size_of::<Tag>()];

trait Library {
    fn seal(&mut self, plain: &Payload, out: &mut Payload) -> Tag;
    /// Returns whether the tag is right.
    fn open(&mut self, sealed: &Payload, tag: &Tag, out: &mut Payload) -> bool;
}

/// Nanoseconds a packet.
#[derive(Serialize)]
struct Row {
    library: &'static str,
    /// Its Rust interface works only in place, so the times include a copy.
    copies: bool,
    seal_ns: f64,
    open_ns: f64,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    use aws_lc_rs::aead as aws;
    let aws = aws::LessSafeKey::new(aws::UnboundKey::new(&aws::AES_128_GCM, &KEY)?);
    let ring = ring::aead::UnboundKey::new(&ring::aead::AES_128_GCM, &KEY).expect("the key fits");
    let boring =
        boring::aead::AeadCtx::new_default_tag(&boring::aead::Algorithm::aes_128_gcm(), &KEY)?;
    let mut libraries: [(_, _, Box<dyn Library>); _] = [
        ("aws-lc-rs", false, Box::new(aws)),
        ("ring", true, Box::new(ring::aead::LessSafeKey::new(ring))),
        ("BoringSSL", true, Box::new(boring)),
        ("graviola", true, Box::new(graviola::aead::AesGcm::new(&KEY))),
        ("RustCrypto", false, Box::new(aes_gcm::Aes128Gcm::new(&KEY.into()))),
    ];
    let (plain, mut sealed) = ([4; _], [0; _]);
    let tag = libraries[0].2.seal(&plain, &mut sealed);
    let samples = interleave(&mut libraries, options.rounds(400), |(name, _, library)| {
        let seal = time(&sealed, |out| library.seal(black_box(&plain), out) == tag);
        let open = time(&plain, |out| library.open(black_box(&sealed), &tag, out));
        seal.zip(open).ok_or(anyhow!("{name} gave another result"))
    })?;
    let row = |(&(library, copies, _), own): (&(_, _, _), Vec<(f64, f64)>)| Row {
        library,
        copies,
        seal_ns: median(own.iter().map(|it| it.0)),
        open_ns: median(own.iter().map(|it| it.1)),
    };
    let rows: Vec<_> = libraries.iter().zip(samples).map(row).collect();
    report.add("ciphers", &rows, table(&rows))
}

/// `None` unless each call succeeds and the output is `wanted`.
fn time(wanted: &Payload, mut call: impl FnMut(&mut Payload) -> bool) -> Option<f64> {
    let (mut out, start) = ([0; _], Instant::now());
    let is_right = (0..CALLS).all(|_| call(black_box(&mut out)));
    let each = start.elapsed().as_nanos() as f64 / CALLS as f64;
    (is_right && out == *wanted).then_some(each)
}

fn table(rows: &[Row]) -> String {
    report::table(
        &format!("AES-128-GCM on {} bytes, from one buffer to another, ns", size_of::<Payload>()),
        ["Library", "With a copy", "Seal", "Open"],
        rows.iter().map(|row| {
            let copies = if row.copies { "yes" } else { "no" };
            [
                row.library.into(),
                copies.into(),
                format!("{:.0}", row.seal_ns),
                format!("{:.0}", row.open_ns),
            ]
        }),
    )
}

impl Library for aws_lc_rs::aead::LessSafeKey {
    fn seal(&mut self, plain: &Payload, out: &mut Payload) -> Tag {
        use aws_lc_rs::aead::{Aad, Nonce};
        let (nonce, mut tag) = (Nonce::assume_unique_for_key(NONCE), Tag::default());
        _ = self.seal_out_of_place_scatter(nonce, Aad::from(HEADER), plain, out, &[], &mut tag);
        tag
    }

    fn open(&mut self, sealed: &Payload, tag: &Tag, out: &mut Payload) -> bool {
        use aws_lc_rs::aead::{Aad, Nonce};
        let nonce = Nonce::assume_unique_for_key(NONCE);
        self.open_separate_gather(nonce, Aad::from(HEADER), sealed, tag, out).is_ok()
    }
}

impl Library for ring::aead::LessSafeKey {
    fn seal(&mut self, plain: &Payload, out: &mut Payload) -> Tag {
        use ring::aead::{Aad, Nonce};
        *out = *plain;
        let tag = self.seal_in_place_separate_tag(
            Nonce::assume_unique_for_key(NONCE),
            Aad::from(HEADER),
            out,
        );
        tag.ok().and_then(|tag| tag.as_ref().try_into().ok()).unwrap_or_default()
    }

    fn open(&mut self, sealed: &Payload, tag: &Tag, out: &mut Payload) -> bool {
        use ring::aead::{Aad, Nonce};
        *out = *sealed;
        let nonce = Nonce::assume_unique_for_key(NONCE);
        self.open_in_place_separate_tag(nonce, Aad::from(HEADER), (*tag).into(), out, 0..).is_ok()
    }
}

impl Library for boring::aead::AeadCtx {
    fn seal(&mut self, plain: &Payload, out: &mut Payload) -> Tag {
        let mut tag = Tag::default();
        *out = *plain;
        _ = self.seal_scatter_mut(&NONCE, out, &mut tag, None, &HEADER);
        tag
    }

    fn open(&mut self, sealed: &Payload, tag: &Tag, out: &mut Payload) -> bool {
        *out = *sealed;
        self.open_gather_mut(&NONCE, out, tag, &HEADER).is_ok()
    }
}

impl Library for graviola::aead::AesGcm {
    fn seal(&mut self, plain: &Payload, out: &mut Payload) -> Tag {
        let mut tag = Tag::default();
        *out = *plain;
        self.encrypt(&NONCE, &HEADER, out, &mut tag);
        tag
    }

    fn open(&mut self, sealed: &Payload, tag: &Tag, out: &mut Payload) -> bool {
        *out = *sealed;
        self.decrypt(&NONCE, &HEADER, out, tag).is_ok()
    }
}

impl Library for aes_gcm::Aes128Gcm {
    fn seal(&mut self, plain: &Payload, out: &mut Payload) -> Tag {
        let buffers = InOutBuf::new(plain, out).expect("their lengths are equal");
        self.encrypt_inout_detached(&NONCE.into(), &HEADER, buffers).unwrap_or_default().into()
    }

    fn open(&mut self, sealed: &Payload, tag: &Tag, out: &mut Payload) -> bool {
        let buffers = InOutBuf::new(sealed, out).expect("their lengths are equal");
        self.decrypt_inout_detached(&NONCE.into(), &HEADER, buffers, tag.into()).is_ok()
    }
}
