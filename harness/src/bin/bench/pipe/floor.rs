//! The floor: one header mask and one out-of-place AES-128-GCM call per packet, and no protocol.

use anyhow::Result;
use aws_lc_rs::aead::quic::{AES_128, HeaderProtectionKey};
use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use harness::data::{PERIOD, pattern};
use harness::setup::DATAGRAM;

use super::link::{Application, Link};

/// The first byte and an 8-byte connection ID come before the packet number.
const NUMBER: usize = 9;
const HEADER: usize = NUMBER + 4;
const TAG: usize = 16;
const PAYLOAD: usize = DATAGRAM - HEADER - TAG;

pub struct Floor {
    key: LessSafeKey,
    header_key: HeaderProtectionKey,
    /// A period of the pattern and a payload more, so that no payload has to wrap around.
    source: Vec<u8>,
    offset: usize,
    next_number: u32,
    datagrams: Vec<[u8; DATAGRAM]>,
    received: Vec<u8>,
}

impl Floor {
    pub fn new(batch: usize) -> Result<Self> {
        Ok(Self {
            key: LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &[1; 16])?),
            header_key: HeaderProtectionKey::new(&AES_128, &[2; 16])?,
            source: Vec::from(pattern((PERIOD + PAYLOAD) as u64)).concat(),
            offset: 0,
            next_number: 0,
            datagrams: vec![[0; DATAGRAM]; batch],
            received: vec![0; batch * PAYLOAD],
        })
    }
}

/// Applies or removes header protection (RFC 9001, section 5.4).
fn toggle_mask(key: &HeaderProtectionKey, datagram: &mut [u8; DATAGRAM]) -> Result<()> {
    let mask = key.new_mask(&datagram[HEADER..HEADER + 16])?;
    datagram[0] ^= mask[0] & 0x1f;
    datagram[NUMBER..HEADER].iter_mut().zip(&mask[1..]).for_each(|(byte, mask)| *byte ^= mask);
    Ok(())
}

fn nonce(header: &[u8]) -> Nonce {
    let mut nonce = [0; 12];
    nonce[8..].copy_from_slice(&header[NUMBER..HEADER]);
    Nonce::assume_unique_for_key(nonce)
}

impl Link for Floor {
    fn send(&mut self, _: usize, _: &Application) -> Result<usize> {
        for datagram in &mut self.datagrams {
            datagram[NUMBER..HEADER].copy_from_slice(&self.next_number.to_be_bytes());
            let (header, rest) = datagram.split_at_mut(HEADER);
            let (body, tag) = rest.split_at_mut(PAYLOAD);
            let data = &self.source[self.offset..][..PAYLOAD];
            self.key.seal_out_of_place_scatter(
                nonce(header),
                Aad::from(&*header),
                data,
                body,
                &[],
                tag,
            )?;
            toggle_mask(&self.header_key, datagram)?;
            self.next_number = self.next_number.wrapping_add(1);
            self.offset = (self.offset + PAYLOAD) % PERIOD;
        }
        Ok(self.datagrams.len())
    }

    fn receive(&mut self, application: &mut Application) -> Result<()> {
        for (datagram, out) in self.datagrams.iter_mut().zip(self.received.chunks_mut(PAYLOAD)) {
            toggle_mask(&self.header_key, datagram)?;
            let (header, rest) = datagram.split_at(HEADER);
            let (body, tag) = rest.split_at(PAYLOAD);
            self.key.open_separate_gather(nonce(header), Aad::from(header), body, tag, out)?;
        }
        application.deliver([&self.received[..]]);
        Ok(())
    }

    fn acknowledge(&mut self) -> Result<()> {
        Ok(())
    }

    fn handle_acks(&mut self) -> Result<()> {
        Ok(())
    }
}
