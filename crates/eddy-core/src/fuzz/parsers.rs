//! Packets, frames, transport parameters and tokens.

use std::net::SocketAddr;

use aws_lc_rs::hmac;

use super::application::Application;
use super::input::Input;
use super::setup;
use crate::connection::pair::ONE_WAY;
use crate::crypto::keys::Secret;
use crate::packet::{numbering, open};
use crate::token::{TokenContext, TokenKey, ValidatedToken};
use crate::wire::cursor::{Backward, Encode, Forward, Prepend, Reader};
use crate::wire::frame::Frame;
use crate::wire::header::{self, Invariant, LongHeader};
use crate::wire::params::TransportParameters;
use crate::*;

/// The bytes as a packet's header, or as its frames in both directions.
pub fn packets(data: &[u8]) {
    frames::<Forward<'_>>(data);
    frames::<Backward<'_>>(data);
    if let Ok(invariant) = Invariant::decode(data) {
        _ = header::decode_versions(invariant.rest);
    }
    if let Ok(long) = LongHeader::decode(data) {
        assert!(long.number_offset <= long.packet_len && long.packet_len <= data.len());
        open::authenticate_initial(&long, data, &long.destination, Side::Client);
    }
    thread_local!(static KEYS: crypto::keys::ReadKeys = Secret::initial(Version::V1, &[], Side::Client).keys());
    for extended in [false, true] {
        let (mut packet, at) = (data.to_vec(), 1 + data.len() % 21);
        let Some(header) = KEYS.with(|it| numbering::unmask(&it.header, &mut packet, at, extended))
        else {
            continue;
        };
        assert!(header.header_len + 16 <= data.len());
        assert!(header.number.is_of(header.number.expand(Input(data).number())));
    }
}

/// Whatever is decoded must mean the same after a trip through either direction.
fn frames<'a, R: Reader<'a>>(data: &'a [u8]) {
    let forwards = |frame: Frame<'_>| {
        let mut encoded = Vec::new();
        frame.encode(&mut encoded);
        encoded
    };
    let mut reader = R::new(data);
    while let Ok(frame) = Frame::decode(&mut reader) {
        let (forward, mut backward) = (forwards(frame), vec![0; frame.encoded_len()]);
        frame.encode(&mut Prepend(&mut backward));
        assert_eq!(forwards(Frame::decode(&mut Forward::new(&forward)).unwrap()), forward);
        assert_eq!(forwards(Frame::decode(&mut Backward::new(&backward)).unwrap()), forward);
    }
}

/// The bytes as either end's transport parameters, and a connection with a peer that sent them.
pub fn parameters(data: &[u8]) {
    let mut input = Input(data);
    let (sender, connects) = (input.pick(&[Side::Client, Side::Server]), input.rarely());
    let configs = connects.then(|| setup::configs(&mut input));
    let Ok(params) = TransportParameters::decode(input.0, sender) else { return };
    assert_eq!(TransportParameters::decode(&params.encode(), sender).as_ref(), Ok(&params));

    let Some(mut pair) = configs.map(setup::start) else { return };
    pair.misstate(sender, |ours| {
        let TransportParameters { initial_source_id, original_destination_id, .. } = *ours;
        *ours = TransportParameters { initial_source_id, original_destination_id, ..params };
    });
    pair.run(6 * ONE_WAY);
    for side in [Side::Client, Side::Server] {
        let connection = pair.connection(side);
        _ = connection.send_datagram(vec![0; connection.max_datagram_size().unwrap_or(0)].into());
        for id in [Dir::Bi, Dir::Uni].map(|dir| connection.open(dir)).into_iter().flatten() {
            Application::default().write(connection, id, 20_000);
        }
    }
    pair.run(20 * ONE_WAY);
    setup::assert_ends_in_silence(&mut pair);
}

/// A token proves something only if it is ours, unchanged, fresh and from the same host.
pub fn tokens(data: &[u8]) {
    // Under a fixed key, libFuzzer learns real tokens from the comparisons below and hands them in.
    let (key, input) = (TokenKey(hmac::Key::new(hmac::HMAC_SHA256, data)), &mut Input(data));
    let mut token_context = || TokenContext {
        address: SocketAddr::from(([192, 0, 2, input.below(2) as u8], input.below(2) as u16)),
        version: input.pick(&Version::ALL),
        time: input.number(),
    };
    let (issued_to, token_context) = (token_context(), token_context());
    let (original, source) = (input.bytes(21), input.bytes(21));
    assert_eq!(key.check(data, token_context, source), ValidatedToken::None);

    let (kind, salt) = (input.below(3), [input.byte(); 16]);
    let issued = match kind {
        0 => key.retry(salt, issued_to, original, source),
        1 => key.new_token(salt, issued_to),
        _ => key.ticket(salt, issued_to.time, original),
    };
    let mut token = issued.clone();
    token.truncate(issued.len().saturating_sub(input.below(128).saturating_sub(64)));
    token.iter_mut().zip(input.bytes(128)).for_each(|(byte, change)| *byte ^= change);
    token.extend(input.0);
    let age = token_context.time.abs_diff(issued_to.time);
    let is_good_ticket = kind == 2 && token == issued && age <= 24 * 3600;
    assert_eq!(
        key.open_ticket(&token, token_context.time).as_deref(),
        is_good_ticket.then_some(original)
    );
    match key.check(&token, token_context, source) {
        ValidatedToken::None => {}
        _ if token != issued || kind == 2 => panic!("a changed token was opened"),
        ValidatedToken::Retry { original_destination } => {
            assert!(
                *original_destination == *original && token_context.address == issued_to.address
            );
            assert!(age <= 15);
        }
        ValidatedToken::Earlier(_) => {
            assert!(token_context.address.ip() == issued_to.address.ip() && age <= 3600)
        }
        ValidatedToken::StaleRetry => {}
    }
}
