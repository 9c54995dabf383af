//! Answers with another file than was asked for: a compressed one, the fallback, or the page for 404.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::Folder;

const ALL: (&str, &str) = ("accept-encoding", "gzip, deflate, br, zstd");

fn compressed() -> Folder {
    let mut folder = Folder::new();
    folder.service = folder.service.precompressed(true);
    for (end, text) in [("br", "as br"), ("zst", "as zstd"), ("gz", "as gzip")] {
        fs::write(folder.root.join(format!("digits.txt.{end}")), text).unwrap();
    }
    folder
}

#[tokio::test]
async fn each_coding_is_a_representation_of_its_own() {
    let (folder, mut tags) = (compressed(), Vec::new());
    for coding in ["br", "zstd", "gzip"] {
        let accept = ("accept-encoding", coding);
        let (head, body) = folder.get("/digits.txt", &[accept]).await;
        assert_eq!(body, format!("as {coding}"));
        let fields = ["content-encoding", "content-type", "vary"].map(|it| &head.headers[it]);
        assert_eq!(fields, [coding, "text/plain; charset=utf-8", "accept-encoding"]);

        let (tag, range) = (head.headers["etag"].to_str().unwrap(), ("range", "bytes=3-"));
        let (known, _) = folder.get("/digits.txt", &[accept, ("if-none-match", tag)]).await;
        assert!(known.status == 304 && known.headers["vary"] == "accept-encoding");
        let part = folder.summary("/digits.txt", &[accept, range, ("if-range", tag)]).await;
        assert_eq!(part, format!("206 {coding}"));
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
async fn a_compressed_file_counts_only_if_it_is_fresh_and_its_original_is_served() {
    let folder = compressed();
    let old = File::options().write(true).open(folder.root.join("digits.txt.br")).unwrap();
    old.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    fs::remove_file(folder.root.join("digits.txt.zst")).unwrap();
    std::os::unix::fs::symlink("../root-secret/key", folder.root.join("digits.txt.zst")).unwrap();
    assert_eq!(folder.summary("/digits.txt", &[ALL]).await, "200 as gzip");

    let key = eddy_quic::tls::Identity::self_signed(&["a"]).unwrap().key_pem();
    fs::write(folder.root.join("digits.txt"), key).unwrap();
    assert_eq!(folder.summary("/digits.txt", &[ALL]).await, "404 ");
    fs::remove_file(folder.root.join("digits.txt")).unwrap();
    assert_eq!(folder.summary("/digits.txt", &[ALL]).await, "404 ");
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
