//! Request paths, ranges and conditions, against a folder with things that must stay out of reach.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::LazyLock;

use http::{HeaderValue, Method, Request, StatusCode, header, response};
use http_body_util::BodyExt;
use tempfile::TempDir;
use tower_service::Service;

use super::input::Input;
use crate::ServeFiles;
use crate::send::announced_length;

/// In the content of every file that must not be served, and in the name of one that must not be
/// listed.
const SECRET: &str = "forbidden";
const STEPS: [&str; 24] = [
    "/",
    "/",
    "/",
    "/",
    ".",
    "..",
    "%2e",
    "%2f",
    "%5c",
    "%00",
    "\\",
    "?",
    "small",
    "large",
    "sub",
    "inner",
    "outer",
    "outside",
    ".env",
    ".well-known",
    "private",
    "closed",
    "key",
    "index.html",
];
const FIELDS: [&str; 6] =
    ["range", "if-range", "if-match", "if-none-match", "if-modified-since", "if-unmodified-since"];
const WORDS: [&str; 10] = [
    "bytes=",
    "-",
    ",",
    " ",
    "*",
    "W/",
    "\"a\"",
    "18446744073709551615",
    "100000",
    "Sun, 06 Nov 1994 08:49:37 GMT",
];

/// Every file that may be served holds a start of this.
fn content(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

fn site() -> (TempDir, ServeFiles) {
    let parent = TempDir::new().unwrap();
    let root = parent.path().join("root");
    let key = format!("{SECRET}\n-----BEGIN PRIVATE KEY-----\n{}", "A".repeat(64));
    let secret = |name| (name, SECRET.as_bytes().to_vec());
    let open =
        [("small", 300), ("large", 100_000), ("sub/index.html", 9), (".well-known/small", 0)];
    let closed = ["../outside", "../small", ".env", "sub/.forbidden", "private", "closed/small"];
    let files = open.map(|(name, length)| (name, content(length))).into_iter();
    for (name, bytes) in files.chain(closed.map(secret)).chain([("key", key.into())]) {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), bytes).unwrap();
    }
    for name in ["private", "closed"] {
        fs::set_permissions(root.join(name), Permissions::from_mode(0o700)).unwrap();
    }
    for (name, target) in [("inner", "sub"), ("outer", ".."), ("sub/key", "../closed/small")] {
        symlink(target, root.join(name)).unwrap();
    }
    let files = ServeFiles::new(root).unwrap().listing(true);
    (parent, files)
}

fn text(input: &mut Input<'_>, words: &[&str]) -> Vec<u8> {
    let count = input.below(9);
    let word = |_| match input.byte() {
        ..0xc0 => input.pick(words).into(),
        0xc0..0xf0 => input.number().to_string().into(),
        _ => input.bytes(12).to_vec(),
    };
    (0..count).map(word).collect::<Vec<Vec<u8>>>().concat()
}

fn request(input: &mut Input<'_>) -> Option<Request<()>> {
    let method = if input.rarely() { Method::HEAD } else { Method::GET };
    let target = [b"/".to_vec(), text(input, &STEPS)].concat();
    let mut request = Request::builder().method(method).uri(target);
    if input.flag() {
        let [first, last] = [(); 2].map(|()| (!input.rarely()).then(|| input.number().to_string()));
        let range = format!("bytes={}-{}", first.unwrap_or_default(), last.unwrap_or_default());
        request = request.header(header::RANGE, range);
    }
    while input.byte() >= 0xa0 {
        let value = HeaderValue::from_bytes(&text(input, &WORDS)).ok()?;
        request = request.header(input.pick(&FIELDS), value);
    }
    request.body(()).ok()
}

/// No secret leaves, a redirect stays on the site, and content is what its fields announce.
pub fn files(data: &[u8]) {
    static SITE: LazyLock<(TempDir, ServeFiles)> = LazyLock::new(site);
    let Some(request) = request(&mut Input(data)) else { return };
    let (is_get, is_named) =
        (request.method() == Method::GET, request.uri().path().contains("bidden"));
    let (head, body) = super::block_on(async {
        let Ok(response) = SITE.1.clone().call(request).await;
        let (head, body) = response.into_parts();
        (head, body.collect().await.unwrap().to_bytes())
    });
    assert!(is_named || !String::from_utf8_lossy(&body).contains(SECRET));
    assert!(!head.status.is_server_error());
    if let Some(location) = head.headers.get(header::LOCATION) {
        assert!(matches!(location.as_bytes(), [b'/', next, ..] if !b"/\\".contains(next)));
    }
    if is_get && head.status.is_success() {
        check_content(&head, &body);
    }
}

fn check_content(head: &response::Parts, body: &[u8]) {
    assert_eq!(announced_length(&head.headers), Some(body.len() as u64));
    if head.status == StatusCode::PARTIAL_CONTENT {
        let range = head.headers[header::CONTENT_RANGE].to_str().unwrap();
        let numbers: Vec<usize> = range.split([' ', '-', '/']).flat_map(str::parse).collect();
        assert!(body == &content(numbers[2])[numbers[0]..=numbers[1]]);
    } else if head.headers.contains_key(header::ACCEPT_RANGES) {
        assert!([0, 9, 300, 100_000].contains(&body.len()) && body == content(body.len()));
    }
}
