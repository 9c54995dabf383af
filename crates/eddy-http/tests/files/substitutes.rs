//! Answers with another file than was asked for: a compressed one, the fallback, or the page for 404.

use std::fs::{self, File};

use crate::Folder;

const ALL: (&str, &str) = ("accept-encoding", "gzip, deflate, br, zstd");

/// What brotli, zstd and gzip make of the ten digits.
const CODED: [(&str, &str, &[u8]); 3] = [
    ("br", "br", b"\x8f\x04\x80\x30\x31\x32\x33\x34\x35\x36\x37\x38\x39\x03"),
    ("zstd", "zst", b"\x28\xb5\x2f\xfd\x04\x58\x51\x00\x00\x30\x31\x32\x33\x34\x35\x36\x37\x38\x39\xe7\x67\x18\xa8"),
    ("gzip", "gz", b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x33\x30\x34\x32\x36\x31\x35\x33\xb7\xb0\x04\x00\xc6\xc7\x84\xa6\x0a\x00\x00\x00"),
];

fn compressed() -> Folder {
    let mut folder = Folder::new();
    folder.service = folder.service.precompressed(true);
    for (_, end, bytes) in CODED {
        fs::write(folder.root.join(format!("digits.txt.{end}")), bytes).unwrap();
    }
    folder
}

#[tokio::test]
async fn each_coding_is_a_representation_of_its_own() {
    let (folder, mut tags) = (compressed(), Vec::new());
    for (coding, _, bytes) in CODED {
        let accept = ("accept-encoding", coding);
        let (head, body) = folder.get("/digits.txt", &[accept]).await;
        assert_eq!(body, bytes);
        let fields = ["content-encoding", "content-type", "vary"].map(|it| &head.headers[it]);
        assert_eq!(fields, [coding, "text/plain; charset=utf-8", "accept-encoding"]);

        let (tag, range) = (head.headers["etag"].to_str().unwrap(), ("range", "bytes=3-"));
        let (known, _) = folder.get("/digits.txt", &[accept, ("if-none-match", tag)]).await;
        assert!(known.status == 304 && known.headers["vary"] == "accept-encoding");
        let (part, rest) = folder.get("/digits.txt", &[accept, range, ("if-range", tag)]).await;
        assert!(part.status == 206 && rest == bytes[3..]);
        let date = ("if-range", head.headers["last-modified"].to_str().unwrap());
        for stale in [("if-range", tag), date, ("if-none-match", tag)] {
            let range = (stale.0 == "if-range").then_some(range);
            let fields: Vec<_> = range.into_iter().chain([stale]).collect();
            assert_eq!(folder.summary("/digits.txt", &fields).await, "200 0123456789");
        }
        assert!(!tags.contains(&tag.to_owned()));
        tags.push(tag.to_owned());
    }
    let (plain, _) = folder.get("/digits.txt", &[]).await;
    assert!(
        plain.headers["vary"] == "accept-encoding"
            && !plain.headers.contains_key("content-encoding")
    );
    for path in ["/empty", "/digits.txt.gz"] {
        let (head, _) = folder.get(path, &[ALL]).await;
        assert!(
            !head.headers.contains_key("vary") && !head.headers.contains_key("content-encoding")
        );
    }
}

#[tokio::test]
async fn a_compressed_file_counts_only_if_it_has_its_originals_content() {
    let folder = compressed();
    let (original, gzip) = (folder.root.join("digits.txt"), CODED[2].2);
    let date = original.metadata().unwrap().modified().unwrap();
    for text in ["0123456789", "012345678", "0123456789a", "9123456789", "", "0123456789"] {
        fs::write(&original, text).unwrap();
        File::open(&original).unwrap().set_modified(date).unwrap();
        let expected = if text == "0123456789" { CODED[0].2 } else { text.as_bytes() };
        assert_eq!(folder.get("/digits.txt", &[ALL]).await.1, expected);
    }
    fs::write(folder.root.join("digits.txt.br"), &CODED[0].2[..9]).unwrap();
    fs::write(folder.root.join("digits.txt.zst"), CODED[1].2.repeat(2)).unwrap();
    assert_eq!(folder.get("/digits.txt", &[ALL]).await.1, gzip);

    let key = eddy_quic::tls::Identity::self_signed(&["a"]).unwrap().key_pem();
    fs::write(folder.root.join("digits.txt"), key).unwrap();
    assert_eq!(folder.summary("/digits.txt", &[ALL]).await, "404 ");
    fs::remove_file(folder.root.join("digits.txt")).unwrap();
    assert_eq!(folder.summary("/digits.txt", &[ALL]).await, "404 ");
}

#[tokio::test]
async fn a_compressed_file_that_some_client_cannot_decode_is_not_sent() {
    let [brotli, zstd, gzip] = CODED.map(|it| it.2);
    for (coding, end, bytes) in [
        ("br", "br", b"\x11\x1e\x12\x00\x020123456789\x03".to_vec()), // --large_window=30
        ("br", "br", [brotli, b"more"].concat()),
        ("zstd", "zst", [&zstd[..5], b"\x69", &zstd[6..]].concat()), // a window of 9 MiB
        ("zstd", "zst", [&zstd[..zstd.len() - 4], b"abcd"].concat()),
        ("gzip", "gz", [&gzip[..gzip.len() - 8], b"abcd\x0a\0\0\0"].concat()),
        ("gzip", "gz", [gzip, b"more"].concat()),
    ] {
        let folder = compressed();
        fs::write(folder.root.join(format!("digits.txt.{end}")), &bytes).unwrap();
        let summary = folder.summary("/digits.txt", &[("accept-encoding", coding)]).await;
        assert_eq!(summary, "200 0123456789", "{bytes:x?}");
    }
    let (folder, window_of_8_mib) = (compressed(), [&zstd[..5], b"\x68", &zstd[6..]].concat());
    fs::write(folder.root.join("digits.txt.zst"), &window_of_8_mib).unwrap();
    assert_eq!(folder.get("/digits.txt", &[("accept-encoding", "zstd")]).await.1, window_of_8_mib);
}

#[tokio::test]
async fn a_page_gets_the_fallback_and_a_missing_script_gets_404() {
    let mut folder = Folder::new();
    folder.service = folder.service.fallback("sub/index.html").not_found_page("digits.txt");
    let html = ("accept", "application/xml, text/html;q=0.9");
    for (path, fields, expected) in [
        ("/orders/7?a.b", &[][..], "200 <p>"),
        ("/", &[], "200 <p>"),
        ("/users/a.b", &[html], "200 <p>"),
        ("/.env", &[html], "200 <p>"),
        ("/empty", &[html], "200 "),
        ("/app.js", &[("accept", "*/*")], "404 0123456789"),
        ("/app.js", &[("range", "bytes=1-2"), ("if-none-match", "*")], "404 0123456789"),
    ] {
        assert_eq!(folder.summary(path, fields).await, expected, "{path}");
    }
    let (head, _) = folder.get("/app.js", &[]).await;
    assert!(head.headers["vary"] == "accept" && !head.headers.contains_key("etag"));
    assert_eq!(folder.call("POST", "/orders", &[]).await.status(), 405);
    fs::remove_file(folder.root.join("digits.txt")).unwrap();
    assert_eq!(folder.summary("/app.js", &[]).await, "404 ");
}
