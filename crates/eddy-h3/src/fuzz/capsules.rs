//! Capsules, and the texts in a request for a tunnel.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::input::Input;
use crate::capsule::{Capsule, CapsuleReader};
use crate::connect_udp::Target;
use crate::webtransport::{agreed_protocol, choose_protocol, offer_protocols, offered_protocols};
use crate::{Error, frame};

const TYPES: [u64; 6] = [0, 0, 0x2843, 0x78ae, 0x190b_4d3e, 0x17];
const TEMPLATE_PARTS: [&str; 9] =
    ["/", "{", "}", "?", "&", ",", "target_host", "target_port", "%3A"];

/// Nothing may panic, where a stream is cut makes no difference, and what is read can be written.
pub fn capsules(data: &[u8]) {
    let input = &mut Input(data);
    match input.below(3) {
        0 => data_stream(input),
        1 => target(input),
        _ => protocols(input),
    }
}

/// Any bytes, or a capsule with any value.
pub(super) fn capsule(input: &mut Input<'_>) -> Vec<u8> {
    let mut wire = Vec::new();
    match input.rarely() {
        true => wire.extend(input.bytes(16)),
        false => frame::put(&mut wire, input.pick(&TYPES), input.bytes(12)),
    }
    wire
}

fn read(is_webtransport: bool, wire: &[u8], piece_len: usize) -> (Vec<Capsule>, Result<(), Error>) {
    let (mut reader, mut capsules) = (CapsuleReader::new(is_webtransport), Vec::new());
    let outcome = wire.chunks(piece_len).map(Bytes::copy_from_slice).try_for_each(|mut piece| {
        while let Some(capsule) = reader.read(&mut piece)? {
            capsules.push(capsule);
        }
        Ok(())
    });
    (capsules, outcome.and_then(|()| reader.finish()))
}

fn data_stream(input: &mut Input<'_>) {
    let is_webtransport = input.flag();
    let wire: Vec<_> =
        std::iter::from_fn(|| (!input.is_empty()).then(|| capsule(input))).flatten().collect();
    let whole = read(is_webtransport, &wire, usize::MAX);
    assert_eq!(whole, read(is_webtransport, &wire, 1));
    let again: Vec<_> = whole.0.iter().flat_map(Capsule::encode).collect();
    assert_eq!(read(is_webtransport, &again, 3), (whole.0, Ok(())));
}

fn target(input: &mut Input<'_>) {
    let (host, port) = (String::from_utf8_lossy(input.bytes(24)), input.below(1 << 16) as u16);
    let mut template = String::from("https://proxy");
    while !input.is_empty() {
        match input.rarely() {
            true => template += &String::from_utf8_lossy(input.bytes(8)),
            false => template += input.pick(&TEMPLATE_PARTS),
        }
    }
    let named = template.parse().ok().and_then(|uri| Target::of_request(&uri));
    for target in named.into_iter().chain(Target::new(&host, port)) {
        _ = target.expand(&template);
        assert_eq!(Target::of_request(&target.expand("https://proxy").unwrap()), Some(target));
    }
}

fn protocols(input: &mut Input<'_>) {
    let [request, response] = ["wt-available-protocols", "wt-protocol"].map(|name| {
        let value = HeaderValue::from_bytes(input.bytes(40)).ok();
        HeaderMap::from_iter(value.map(|value| (HeaderName::from_static(name), value)))
    });
    let offered = offered_protocols(&request);
    assert!(
        agreed_protocol(&request, &response).ok().flatten().is_none_or(|it| offered.contains(&it))
    );
    for name in &offered {
        let (mut request, mut response) = Default::default();
        offer_protocols(&mut request, &[name]).and(choose_protocol(&mut response, name)).unwrap();
        assert_eq!(agreed_protocol(&request, &response), Ok(Some(name.clone())));
    }
}
