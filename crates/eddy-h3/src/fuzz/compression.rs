//! QPACK's two halves, against arbitrary bytes and against each other.

use std::collections::VecDeque;

use super::input::Input;
use crate::Config;
use crate::qpack::{Decoder, Encoder, FieldRef};

/// Names and values that have a meaning, or a place in the static table.
const FIELDS: [(&str, &str); 15] = [
    (":method", "GET"),
    (":method", "CONNECT"),
    (":method", "OPTIONS"),
    (":scheme", "https"),
    (":authority", "a.test:443"),
    (":path", "/"),
    (":protocol", "webtransport"),
    (":status", "200"),
    (":status", "103"),
    ("content-length", "5"),
    ("cookie", "crumb=of-more-than-twenty-bytes"),
    ("host", "a.test:443"),
    ("priority", "u=1, i"),
    ("te", "trailers"),
    ("x-custom", "value"),
];

pub(super) fn config(input: &mut Input<'_>) -> Config {
    Config {
        max_field_section_size: input.pick(&[64 << 10, 300]),
        qpack_table_capacity: input.pick(&[4096, 220, 0]),
        qpack_blocked_streams: input.pick(&[2, 0, 100]),
        webtransport: input.flag(),
        ..Config::default()
    }
}

pub(super) fn fields<'a>(input: &mut Input<'a>) -> Vec<FieldRef<'a>> {
    let count = input.below(8);
    let field = |_| {
        let ((name, value), form) = (input.pick(&FIELDS), input.byte());
        let name = if form & 0x07 == 0x07 { input.bytes(16) } else { name.as_bytes() };
        let value = if form & 0x18 == 0x18 { input.bytes(80) } else { value.as_bytes() };
        FieldRef { name, value, sensitive: form >= 0xf0 }
    };
    (0..count).map(field).collect()
}

/// No section decodes to more than the limit, and whatever is encoded is decoded as it was.
pub fn qpack(data: &[u8]) {
    let input = &mut Input(data);
    let config = config(input);
    let (mut encoder, decoder) = (Encoder::new(&config), Decoder::new(&config));
    let (capacity, blocked) = (config.qpack_table_capacity, config.qpack_blocked_streams);
    encoder.set_peer_limits(capacity.into(), blocked.into());
    let mut ends = Ends { encoder, decoder, max_size: config.max_field_section_size.into() };
    match input.flag() {
        true => ends.with_each_other(input),
        false => while !input.is_empty() && ends.with_a_stranger(input).is_ok() {},
    }
}

struct Ends {
    encoder: Encoder,
    decoder: Decoder,
    max_size: u64,
}

impl Ends {
    fn with_a_stranger(&mut self, input: &mut Input<'_>) -> Result<(), crate::Error> {
        let stream = 4 * input.below(4) as u64;
        match input.below(6) {
            0 => self.decoder.read_encoder_stream(input.bytes(256))?,
            1 => self.encoder.read_decoder_stream(input.bytes(16))?,
            2 => self.encoder.encode(stream, fields(input), self.max_size, &mut Vec::new())?,
            3 => self.decoder.cancel(stream)?,
            _ => {
                let fields = self.decoder.decode(stream, input.bytes(256))?.unwrap_or_default();
                let size: usize = fields.iter().map(|it| it.name.len() + it.value.len() + 32).sum();
                assert!(size as u64 <= self.max_size);
            }
        }
        while self.decoder.poll_unblocked().is_some() {}
        self.decoder.take_instructions(&mut Vec::new());
        Ok(())
    }

    /// The sections and both streams of instructions overtake each other in any way.
    fn with_each_other(&mut self, input: &mut Input<'_>) {
        let (mut forth, mut back, mut sections) = (Vec::new(), Vec::new(), VecDeque::new());
        let part = |pipe: &mut Vec<u8>, len: usize| pipe.drain(..len.min(pipe.len())).collect();
        for stream in (0..).step_by(4).take(input.0.len()) {
            let (action, index) = (input.below(8), input.below(256));
            match action {
                0..3 => {
                    let (fields, mut section) = (fields(input), Vec::new());
                    let encoded = fields.iter().copied();
                    if self.encoder.encode(stream, encoded, self.max_size, &mut section).is_ok() {
                        sections.push_back((stream, fields, section));
                    }
                }
                3 => {
                    let bytes: Vec<u8> = part(&mut forth, index);
                    self.decoder.read_encoder_stream(&bytes).unwrap();
                }
                4 => self.encoder.read_decoder_stream(&part(&mut back, index)).unwrap(),
                _ => match sections.remove(index % sections.len().max(1)) {
                    Some((stream, ..)) if index >= 0xf0 => self.decoder.cancel(stream).unwrap(),
                    Some(it) if !self.decodes(it.0, &it.1, &it.2) => sections.push_back(it),
                    _ => {}
                },
            }
            self.encoder.take_instructions(&mut forth);
            self.decoder.take_instructions(&mut back);
            if input.is_empty() {
                break;
            }
        }
        self.decoder.read_encoder_stream(&forth).unwrap();
        assert!(sections.iter().all(|it| self.decodes(it.0, &it.1, &it.2)));
    }

    /// `false` if the section is blocked.
    fn decodes(&mut self, stream: u64, fields: &[FieldRef<'_>], section: &[u8]) -> bool {
        let Some(decoded) = self.decoder.decode(stream, section).unwrap() else { return false };
        let decoded = decoded.iter().map(|it| (&it.name[..], &it.value[..], it.sensitive));
        assert!(decoded.eq(fields.iter().map(|it| (it.name, it.value, it.sensitive))));
        true
    }
}
