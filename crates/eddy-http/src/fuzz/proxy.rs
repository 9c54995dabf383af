//! What an application sends to the proxy.

use eddy_h3::{Config, Connection, MessageWriter, Role};
use http::{Method, Request, Response, StatusCode, Version, header};
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::input::Input;
use crate::server::proxy::forward::relay_from;
use crate::server::{Interim, ProxyBody, complete};

const STATUSES: [&str; 10] = ["200", "200", "200", "100", "101", "103", "204", "304", "404", "999"];
const NAMES: [&str; 9] = [
    "content-length",
    "content-length",
    "Transfer-Encoding",
    "connection",
    "te",
    "upgrade",
    "trailer",
    "alt-svc",
    " folded",
];
const VALUES: [&str; 12] = [
    "0",
    "2",
    "2",
    "2, 2",
    "3",
    "+2",
    "chunked",
    "chunked",
    "gzip, chunked",
    "identity",
    "close",
    "content-length",
];

fn push_fields(wire: &mut Vec<u8>, input: &mut Input<'_>) {
    for _ in 0..input.below(4) {
        let name = if input.rarely() { input.bytes(12) } else { input.pick(&NAMES).as_bytes() };
        let value = if input.rarely() { input.bytes(12) } else { input.pick(&VALUES).as_bytes() };
        wire.extend([name, b": ", value, b"\r\n"].concat());
    }
    wire.extend(b"\r\n");
}

fn wire(input: &mut Input<'_>) -> Vec<u8> {
    let mut wire = Vec::new();
    let mut step = 0;
    while wire.is_empty() || !input.is_empty() {
        match step {
            0 | 1 => {
                let (minor, status) = (u8::from(!input.rarely()), input.pick(&STATUSES));
                wire.extend(format!("HTTP/1.{minor} {status} x\r\n").bytes());
                push_fields(&mut wire, input);
            }
            2 => wire.extend(b"ok"),
            3 => wire.extend(b"2\r\nok\r\n"),
            4 => {
                wire.extend(b"0\r\n");
                push_fields(&mut wire, input);
            }
            _ => wire.extend(input.bytes(40)),
        }
        step = input.below(6);
    }
    wire
}

/// Whatever the application says, HTTP/3 can carry the result, which is the strictest version. A
/// body that ends without an error has the length that its head announced.
pub fn proxy(data: &[u8]) {
    let input = &mut Input(data);
    let method = if input.rarely() { Method::HEAD } else { Method::GET };
    let (capacity, wire) = (1 + input.below(200), wire(input));
    let (mut head, ()) = Request::builder().method(&method).body(()).unwrap().into_parts();
    let interim = Interim::new(true);
    head.extensions.insert(interim.clone());
    let (ours, mut theirs) = tokio::io::duplex(capacity);
    let application = async move {
        let mut request = Vec::new();
        while !request.ends_with(b"\r\n\r\n") {
            request.push(theirs.read_u8().await.unwrap());
        }
        _ = theirs.write_all(&wire).await;
    };
    super::block_on(async {
        let application = tokio::spawn(application);
        let response = relay_from(ours, head).await;
        check(interim.take_queued(), response, &method).await;
        application.abort();
    });
}

async fn check(interim: Vec<Response<()>>, response: Response<ProxyBody>, method: &Method) {
    let (h3, mut writer) =
        (&mut Connection::new(Role::Server, &Config::default()), MessageWriter::new(0));
    for early in interim {
        assert!(!early.headers().contains_key(header::CONTENT_LENGTH));
        writer.response(&early.into_parts().0, method, h3).unwrap();
    }
    let (head, body) = complete(response.map(Some), method, Version::HTTP_3).into_parts();
    assert!(head.status >= StatusCode::OK && !head.headers.contains_key(header::ALT_SVC));
    writer.response(&head, method, h3).unwrap();
    let Ok(body) = body.collect().await else { return };
    let trailers = body.trailers().cloned();
    if let Some(content) = Some(body.to_bytes()).filter(|it| !it.is_empty()) {
        writer.data(content).unwrap();
    }
    if let Some(trailers) = trailers {
        writer.trailers(&trailers, h3).unwrap();
    }
    writer.finish().unwrap();
}
