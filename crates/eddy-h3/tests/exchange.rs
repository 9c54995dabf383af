//! Well-formed traffic, split anywhere, and arbitrary bytes.

mod common;

use bytes::Bytes;
use common::{GET, connection, frame, headers, read_stream};
use eddy_h3::{Code, Config, Connection, CriticalStream, Event, Part, Role};
use eddy_h3::{MessageReader, MessageWriter, UniReader};
use http::{HeaderMap, Method, Request, Response, request, response};
use proptest::collection::vec;
use proptest::prelude::*;

fn request_head(builder: request::Builder) -> request::Parts {
    builder.body(()).unwrap().into_parts().0
}

fn response_head(status: u16) -> response::Parts {
    Response::builder().status(status).body(()).unwrap().into_parts().0
}

fn read_request(wire: impl Into<Bytes>) -> request::Parts {
    match read_stream(None, [wire.into()]).unwrap().remove(0) {
        Part::Request(head) => head,
        other => panic!("{other:?}"),
    }
}

fn sent(builder: request::Builder) -> request::Parts {
    let head = request_head(builder);
    read_request(MessageWriter::new(0).request(&head, &mut connection(Role::Client)).unwrap())
}

fn split(mut wire: Bytes, sizes: &[usize]) -> Vec<Bytes> {
    let mut sizes = sizes.iter().cycle();
    std::iter::from_fn(|| {
        (!wire.is_empty()).then(|| wire.split_to(wire.len().min(*sizes.next().unwrap())))
    })
    .collect()
}

/// Passes on the control stream a byte at a time.
fn deliver(from: &mut Connection, reader: &mut UniReader, to: &mut Connection) {
    for byte in split(from.poll_transmit(CriticalStream::Control).unwrap(), &[1]) {
        reader.read(byte, to).unwrap();
    }
}

#[test]
fn requests_are_put_into_the_form_that_http3_wants() {
    let head = sent(
        Request::get("https://user:secret@a.test?q")
            .header("connection", "close")
            .header("te", "trailers")
            .header("x", " padded "),
    );
    assert_eq!(head.uri.to_string(), "https://a.test/?q");
    assert_eq!(format!("{:?}", head.headers), r#"{"te": "trailers", "x": "padded"}"#);
    assert_eq!(sent(Request::get("/x").header("host", "b.test")).uri, "https://b.test/x");
    assert_eq!(sent(Request::options("*").header("host", "b.test")).uri.path(), "*");
    assert_eq!(sent(Request::connect("a.test:443")).uri, "a.test:443");
}

#[test]
fn cookies_are_joined() {
    let head = read_request(headers(&[GET, &[("cookie", "a=1"), ("cookie", "b=2")]].concat()));
    assert_eq!(head.headers.get_all("cookie").iter().collect::<Vec<_>>(), ["a=1; b=2"]);
}

#[test]
fn the_writer_refuses_malformed_messages() {
    let mut client = connection(Role::Client);
    let mut writer = MessageWriter::new(0);
    writer.data("early".into()).unwrap_err();
    writer.request(&request_head(Request::get("/no-host")), &mut client).unwrap_err();
    writer.response(&response_head(101), &Method::GET, &mut client).unwrap_err();
    let head = request_head(Request::put("https://a.test/").header("content-length", 2));
    writer.request(&head, &mut client).unwrap();
    writer.data("a".into()).unwrap();
    writer.finish().unwrap_err();
    writer.trailers(&HeaderMap::new(), &mut client).unwrap_err();
    writer.data("bc".into()).unwrap_err();
}

#[test]
fn the_peers_field_limit_is_respected() {
    let mut config = Config::default();
    config.max_field_section_size = 200;
    let mut client = connection(Role::Client);
    deliver(&mut Connection::new(Role::Server, &config), &mut UniReader::default(), &mut client);
    let mut send =
        |uri| MessageWriter::new(0).request(&request_head(Request::get(uri)), &mut client);
    send(format!("https://a.test/{}", "x".repeat(28))).unwrap();
    assert!(send(format!("https://a.test/{}", "x".repeat(29))).unwrap_err().is_fields_too_large());
}

#[test]
fn goaway_admits_requests_in_flight_and_rejects_later_ones() {
    let (mut server, mut client) = (connection(Role::Server), connection(Role::Client));
    let mut control = UniReader::default();
    server.announce_shutdown();
    deliver(&mut server, &mut control, &mut client);
    assert_eq!(client.poll_event(), Some(Event::GoAway((1 << 62) - 4)));

    server.accept_request(4).unwrap();
    server.go_away();
    server.announce_shutdown();
    deliver(&mut server, &mut control, &mut client);
    assert_eq!((client.poll_event(), client.poll_event()), (Some(Event::GoAway(8)), None));
    server.accept_request(0).unwrap();
    assert_eq!(server.accept_request(8).unwrap_err().code, Code::H3_REQUEST_REJECTED);
}

#[test]
fn a_blocked_stream_takes_no_input_until_its_entry_arrives() {
    let mut client = connection(Role::Client);
    let mut reader = MessageReader::response(4, Method::GET);
    let mut wire = Bytes::from([frame(1, &[2, 0, 0x80]), frame(0, b"body")].concat());
    for _ in 0..2 {
        assert!(reader.read(&mut wire, &mut client).unwrap().is_none() && reader.is_blocked());
    }
    let insert_status = Bytes::from_static(b"\x02\x3f\x61\xd9\x03418");
    UniReader::default().read(insert_status, &mut client).unwrap();
    assert_eq!((client.poll_event(), client.poll_event()), (Some(Event::Unblocked(4)), None));

    let mut next = || reader.read(&mut wire, &mut client).unwrap().unwrap();
    assert!(matches!(next(), Part::Response(head) if head.status == 418));
    assert!(matches!(next(), Part::Data(data) if data == "body"));
    assert_eq!(client.poll_transmit(CriticalStream::Decoder).unwrap(), [0x03, 0x84][..]);
}

#[test]
fn by_default_no_stream_may_block() {
    let mut client = Connection::new(Role::Client, &Config::default());
    let mut wire = Bytes::from(frame(1, &[2, 0, 0x80]));
    let error = MessageReader::response(4, Method::GET).read(&mut wire, &mut client).unwrap_err();
    assert_eq!(error.code, Code::QPACK_DECOMPRESSION_FAILED);
}

fn header_map() -> impl Strategy<Value = HeaderMap> {
    vec(("x-[a-z]{1,8}|accept|etag", "([!-~]([ -~]{0,200}[!-~])?)?"), 0..8).prop_map(|fields| {
        fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    })
}

/// Mostly small numbers, which get further into a parser than uniform bytes do.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![0..8u8, any::<u8>()], 0..60)
}

proptest! {
    #[test]
    fn a_response_survives_any_split_and_is_not_copied(
        fields in header_map(),
        trailers in header_map(),
        chunks in vec(vec(any::<u8>(), 0..300), 0..5),
        sizes in vec(1..100usize, 1..10),
    ) {
        let (mut writer, mut server) = (MessageWriter::new(0), connection(Role::Server));
        let mut head = response_head(200);
        head.headers = fields.clone();
        let mut wire = writer.response(&response_head(103), &Method::GET, &mut server)?.to_vec();
        wire.extend(writer.response(&head, &Method::GET, &mut server)?);
        for chunk in &chunks {
            wire.extend(writer.data(chunk.clone().into())?.concat());
            wire.extend(frame(0x21, chunk));
        }
        wire.extend(writer.trailers(&trailers, &mut server)?);
        writer.finish()?;

        let wire = Bytes::from(wire);
        let parts = read_stream(Some(Method::GET), split(wire.clone(), &sizes))?;
        let [Part::Interim(hint), Part::Response(head), data @ .., Part::Trailers(last)] = &parts[..]
        else {
            panic!("{parts:?}")
        };
        prop_assert_eq!((hint.status.as_u16(), &head.headers, last), (103, &fields, &trailers));
        let mut body = Vec::new();
        for part in data {
            let Part::Data(data) = part else { panic!("{part:?}") };
            prop_assert!(!data.is_empty() && wire.as_ptr_range().contains(&data.as_ptr()));
            body.extend_from_slice(data);
        }
        prop_assert_eq!(body, chunks.concat());
    }

    #[test]
    fn noise_on_a_request_stream_has_one_verdict_however_it_is_split(
        start in prop_oneof![Just(vec![]), Just(headers(GET)), noise().prop_map(|n| frame(1, &n))],
        noise in noise(),
        sizes in vec(1..9usize, 1..5),
    ) {
        let wire = Bytes::from([start, noise].concat());
        prop_assert_eq!(read_stream(None, split(wire.clone(), &sizes)).err(), read_stream(None, [wire]).err());
    }

    #[test]
    fn noise_on_a_unidirectional_stream_has_one_verdict_however_it_is_split(
        start in prop::sample::select(vec![&[][..], &[0], &[0, 4, 0], &[2, 0x3f, 0xe1, 0x1f], &[3]]),
        noise in noise(),
        sizes in vec(1..9usize, 1..5),
    ) {
        let verdict = |sizes: &[usize]| {
            let (mut reader, mut server) = (UniReader::default(), connection(Role::Server));
            let pieces = split([start, &noise].concat().into(), sizes);
            pieces.into_iter().try_for_each(|piece| reader.read(piece, &mut server))
        };
        prop_assert_eq!(verdict(&sizes), verdict(&[usize::MAX]));
    }
}
