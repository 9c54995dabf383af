//! Every violation gives the error code that the RFCs name for it.

mod common;

use bytes::Bytes;
use common::{Fields, GET, connection, frame, headers, read_stream};
use eddy_h3::{Code, Error, MessageReader, Part, Role, UniReader};
use http::Method;

fn request(frames: &[Vec<u8>]) -> Result<Vec<Part>, Error> {
    read_stream(None, [frames.concat().into()])
}

fn response(method: Method, frames: &[Vec<u8>]) -> Result<Vec<Part>, Error> {
    read_stream(Some(method), [frames.concat().into()])
}

fn get_with(extra: Fields<'_>) -> Vec<u8> {
    headers(&[GET, extra].concat())
}

fn uni(role: Role, bytes: &[u8]) -> Result<UniReader, Error> {
    let mut reader = UniReader::default();
    reader.read(Bytes::copy_from_slice(bytes), &mut connection(role)).map(|()| reader)
}

fn control(role: Role, frames: &[Vec<u8>]) -> Result<UniReader, Error> {
    uni(role, &[vec![0], frames.concat()].concat())
}

fn settings() -> Vec<u8> {
    frame(4, &[])
}

#[track_caller]
fn closes<T: std::fmt::Debug>(result: Result<T, Error>, code: Code) {
    let error = result.unwrap_err();
    assert_eq!((error.code, error.closes_connection), (code, true), "{error}");
}

#[track_caller]
fn aborts<T: std::fmt::Debug>(result: Result<T, Error>, code: Code) {
    let error = result.unwrap_err();
    assert_eq!((error.code, error.closes_connection), (code, false), "{error}");
}

#[track_caller]
fn malformed(result: Result<Vec<Part>, Error>) {
    aborts(result, Code::H3_MESSAGE_ERROR);
}

#[test]
fn frames_out_of_order() {
    let (data, trailers) = (frame(0, b"x"), headers(&[("a", "b")]));
    closes(request(std::slice::from_ref(&data)), Code::H3_FRAME_UNEXPECTED);
    closes(request(&[headers(GET), trailers.clone(), data.clone()]), Code::H3_FRAME_UNEXPECTED);
    closes(request(&[headers(GET), trailers.clone(), trailers]), Code::H3_FRAME_UNEXPECTED);
    let interim = headers(&[(":status", "103")]);
    closes(response(Method::GET, &[interim, data]), Code::H3_FRAME_UNEXPECTED);
}

#[test]
fn control_push_and_http2_frames_on_a_request_stream() {
    for kind in [2, 3, 4, 5, 6, 7, 8, 9, 0x0d] {
        closes(request(&[headers(GET), frame(kind, &[0])]), Code::H3_FRAME_UNEXPECTED);
    }
    closes(response(Method::GET, &[frame(5, &[0, 0, 0])]), Code::H3_ID_ERROR);
}

#[test]
fn streams_that_end_early() {
    aborts(request(&[]), Code::H3_REQUEST_INCOMPLETE);
    malformed(response(Method::GET, &[headers(&[(":status", "100")])]));
    for cut in [&[0x40][..], &[0], &[0, 0x40], &[0, 2, b'x'], &[0x21, 1], &[1, 3, 0]] {
        closes(request(&[headers(GET), cut.to_vec()]), Code::H3_FRAME_ERROR);
    }
}

#[test]
fn duplicate_missing_forbidden_and_late_pseudo_headers() {
    for index in 0..GET.len() {
        malformed(request(&[get_with(&[GET[index]])]));
        let others = [&GET[..index], &GET[index + 1..]].concat();
        malformed(request(&[headers(&others)]));
        malformed(request(&[headers(&[&others[..], &[("a", "b"), GET[index]]].concat())]));
    }
    for forbidden in [":status", ":protocol", ":other", ":"] {
        malformed(request(&[get_with(&[(forbidden, "200")])]));
    }
    malformed(request(&[headers(GET), headers(&[(":path", "/")])]));
    malformed(response(Method::GET, &[headers(&[])]));
    malformed(response(Method::GET, &[headers(&[(":status", "200"), (":path", "/")])]));
}

#[test]
fn invalid_pseudo_header_values() {
    let bad: [&[&str]; 4] = [
        &["", "G T"],
        &["", "a/b"],
        &["", "user@a.test", "a b"],
        &["", "x", "*", "/a b", "/a#b", "/\r\n"],
    ];
    for (index, values) in bad.into_iter().enumerate() {
        for value in values {
            let mut fields = GET.to_vec();
            fields[index].1 = value;
            malformed(request(&[headers(&fields)]));
        }
    }
    for status in ["", "20", "2000", "099", "abc", "101"] {
        malformed(response(Method::GET, &[headers(&[(":status", status)])]));
    }
}

#[test]
fn connect_has_only_a_host_and_port() {
    let connect = (":method", "CONNECT");
    request(&[headers(&[connect, (":authority", "a.test:443")])]).unwrap();
    malformed(request(&[headers(&[connect])]));
    malformed(request(&[headers(&[connect, (":authority", "a.test")])]));
    malformed(request(&[headers(&[connect, (":authority", "a.test:443"), (":path", "/")])]));
}

#[test]
fn forbidden_fields() {
    for name in ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"] {
        malformed(request(&[get_with(&[(name, "x")])]));
        malformed(request(&[headers(GET), headers(&[(name, "x")])]));
    }
    let names = ["Upper", "", "a b", "a:b", "a\"b"].map(|name| (name, "x"));
    let values = ["a\rb", "a\nb", "a\0b"].map(|value| ("a", value));
    for field in [&names[..], &values, &[("te", "gzip"), ("host", "b.test")]].concat() {
        malformed(request(&[get_with(&[field])]));
    }
    request(&[get_with(&[("te", "trailers"), ("host", "a.test")])]).unwrap();
    malformed(response(Method::GET, &[headers(&[(":status", "200"), ("te", "trailers")])]));
}

#[test]
fn content_length_must_match_the_data() {
    let head = || get_with(&[("content-length", "3")]);
    request(&[head(), frame(0, b"a"), frame(0, b""), frame(0, b"bc")]).unwrap();
    malformed(request(&[head(), frame(0, b"ab")]));
    malformed(request(&[head(), frame(0, b"ab"), headers(&[])]));
    malformed(request(&[head(), frame(0, b"ab"), frame(0, b"cd")]));
    for length in ["", "+0", "-1", "0x0", "0, 0", "99999999999999999999"] {
        malformed(request(&[get_with(&[("content-length", length)])]));
    }
    malformed(request(&[get_with(&[("content-length", "1"), ("content-length", "0")])]));
}

#[test]
fn some_responses_have_no_content() {
    for (method, status) in [(Method::HEAD, "200"), (Method::GET, "204"), (Method::GET, "304")] {
        let head = || headers(&[(":status", status), ("content-length", "1")]);
        response(method.clone(), &[head()]).unwrap();
        malformed(response(method, &[head(), frame(0, b"x")]));
    }
}

#[test]
fn an_oversized_headers_frame_is_refused_before_it_arrives() {
    assert!(request(&[vec![1, 0x80, 1, 0, 1]]).unwrap_err().is_fields_too_large());
}

#[test]
fn the_control_stream_starts_with_settings() {
    for kind in [0, 1, 7, 0x21] {
        closes(control(Role::Server, &[frame(kind, &[0])]), Code::H3_MISSING_SETTINGS);
    }
}

#[test]
fn frames_that_the_control_stream_cannot_carry() {
    for kind in [0, 1, 2, 4, 5, 6, 8, 9] {
        closes(control(Role::Server, &[settings(), frame(kind, &[])]), Code::H3_FRAME_UNEXPECTED);
    }
    closes(control(Role::Client, &[settings(), frame(0x0d, &[0])]), Code::H3_FRAME_UNEXPECTED);
    control(Role::Server, &[settings(), frame(0x21, &[0; 9000]), frame(0x0d, &[3])]).unwrap();
}

#[test]
fn bad_settings() {
    for payload in [&[6, 1, 6, 1][..], &[0, 0], &[2, 0], &[3, 0], &[4, 0], &[5, 0]] {
        closes(control(Role::Server, &[frame(4, payload)]), Code::H3_SETTINGS_ERROR);
    }
    closes(control(Role::Server, &[frame(4, &[6])]), Code::H3_FRAME_ERROR);
    closes(control(Role::Server, &[frame(4, &[0x21; 4098])]), Code::H3_EXCESSIVE_LOAD);
}

#[test]
fn bad_ids() {
    let after_settings = |role, a, b| control(role, &[settings(), a, b]);
    closes(after_settings(Role::Client, frame(7, &[1]), vec![]), Code::H3_ID_ERROR);
    closes(after_settings(Role::Client, frame(7, &[4]), frame(7, &[8])), Code::H3_ID_ERROR);
    closes(after_settings(Role::Server, frame(0x0d, &[2]), frame(0x0d, &[1])), Code::H3_ID_ERROR);
    closes(after_settings(Role::Server, frame(3, &[0]), vec![]), Code::H3_ID_ERROR);
    for payload in [&[][..], &[0, 0], &[0x40], &[0; 9]] {
        closes(after_settings(Role::Client, frame(7, payload), vec![]), Code::H3_FRAME_ERROR);
    }
}

#[test]
fn misplaced_priority_updates() {
    let update =
        |push: u8, payload: &[u8]| [&[0x80, 0x0f, 0x07][..], &frame(push, payload)].concat();
    let to_server = |frame| control(Role::Server, &[settings(), frame]);
    to_server(update(0, b"\x04u=1")).unwrap();
    to_server(update(0, b"\x04not a dictionary")).unwrap();
    to_server(update(0, &[0; 5000])).unwrap();
    closes(to_server(update(0, b"")), Code::H3_FRAME_ERROR);
    closes(to_server(update(0, b"\x02u=1")), Code::H3_ID_ERROR);
    closes(to_server(update(1, b"\x00u=1")), Code::H3_ID_ERROR);
    closes(control(Role::Client, &[settings(), update(0, b"\x00")]), Code::H3_FRAME_UNEXPECTED);
    closes(request(&[update(0, b"\x00")]), Code::H3_FRAME_UNEXPECTED);
}

#[test]
fn critical_streams_open_once_and_never_close() {
    for stream_type in [0, 2, 3] {
        let mut server = connection(Role::Server);
        let mut open = || UniReader::default().read(vec![stream_type].into(), &mut server);
        open().unwrap();
        closes(open(), Code::H3_STREAM_CREATION_ERROR);
        let reader = uni(Role::Server, &[stream_type]).unwrap();
        closes(reader.finish(), Code::H3_CLOSED_CRITICAL_STREAM);
    }
    uni(Role::Server, &[0x40]).unwrap().finish().unwrap();
}

#[test]
fn streams_that_are_not_acceptable() {
    aborts(uni(Role::Server, &[0x21]), Code::H3_STREAM_CREATION_ERROR);
    closes(uni(Role::Server, &[1]), Code::H3_STREAM_CREATION_ERROR);
    closes(uni(Role::Client, &[1]), Code::H3_ID_ERROR);
    closes(connection(Role::Client).accept_request(1), Code::H3_STREAM_CREATION_ERROR);
}

#[test]
fn undecodable_field_sections() {
    for section in [
        &[0, 0, 0xff, 36][..],     // static index 99
        &[0, 0, 0x80],             // a dynamic index with no table
        &[0, 0, 0x10],             // likewise, after the Base
        &[0, 0x80],                // a negative Base
        &[0xff, 2, 0],             // a Required Insert Count beyond the range
        &[1, 0],                   // one that expands to zero
        &[0, 0, 0x51, 0x81, 0xff], // bad Huffman padding
        &[0, 0, 0x51, 2, b'/'],    // a value that is cut off
        &[],
    ] {
        closes(request(&[frame(1, section)]), Code::QPACK_DECOMPRESSION_FAILED);
    }
}

#[test]
fn bad_encoder_instructions() {
    for instructions in [
        &[0x3f, 0xe2, 0x1f][..],      // capacity 4097
        &[0xc0, 0],                   // an insert before any capacity
        &[0x3f, 9, 0xc0, 0],          // 42 bytes into 40
        &[0x3f, 9, 0x5f, 0xff, 0x7f], // a long name, before its bytes arrive
        &[0x3f, 0x61, 0xff, 36, 0],   // static index 99
        &[0x3f, 0x61, 0x80, 0],       // the name of no entry
        &[0x3f, 0x61, 0x00],          // a duplicate of no entry
    ] {
        closes(uni(Role::Server, &[&[2], instructions].concat()), Code::QPACK_ENCODER_STREAM_ERROR);
    }
}

#[test]
fn bad_decoder_instructions() {
    for instruction in [0x00, 0x01, 0x80] {
        closes(uni(Role::Server, &[3, instruction]), Code::QPACK_DECODER_STREAM_ERROR);
    }
    uni(Role::Server, &[3, 0x44, 0x7f, 0x80, 0x01]).unwrap();
}

/// The bounds are those of docs/limits.md.
#[test]
fn a_peer_that_grows_everything_stays_within_the_bound_until_it_is_cut_off() {
    let mut server = connection(Role::Server);
    let [mut control, mut table] = [(); 2].map(|()| UniReader::default());
    let shared = allocation_counter::measure(|| {
        control.read([vec![0], settings()].concat().into(), &mut server).unwrap();
        table.read(Bytes::from_static(b"\x02\x3f\xe1\x1f\x41a\x01b"), &mut server).unwrap();
        let error = (0..30_000u32).try_for_each(|index| {
            let stream = (0x8000_0000 | (4 * index)).to_be_bytes();
            let update = [&b"\x80\x0f\x07\x00\x07"[..], &stream, b"u=1"].concat();
            control.read([update, frame(0x21, &[0; 100])].concat().into(), &mut server)?;
            table.read(Bytes::from_static(b"\x00\x41a\x01b"), &mut server)?;
            MessageReader::request(4 * u64::from(index)).abandon(&mut server)
        });
        closes(error, Code::H3_EXCESSIVE_LOAD);
    });
    assert!(shared.bytes_max < 512 << 10, "{shared:?}");

    // The most fields that a head can have, each with a name of its own, a byte at a time.
    let names: Vec<_> = (0..1800).map(|index| format!("{index:x}")).collect();
    let head = get_with(&names.iter().map(|name| (&name[..], "")).collect::<Vec<_>>());
    let one_request = allocation_counter::measure(|| {
        read_stream(None, head.chunks(1).map(Bytes::copy_from_slice)).unwrap();
    });
    assert!(one_request.bytes_max < 640 << 10, "{one_request:?}");
    println!("{} and {} bytes", shared.bytes_max, one_request.bytes_max);
}
