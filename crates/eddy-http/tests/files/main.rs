//! The file service, called directly.
#![cfg(unix)]

#[cfg(target_os = "linux")]
mod kept_open;
mod privacy;
mod substitutes;
mod versions;

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use eddy_http::{FileBody, ServeFiles};
use http::{Request, Response, response};
use http_body_util::BodyExt;
use tempfile::TempDir;
use tower::ServiceExt;

/// A served folder, beside a file that must stay out of reach.
struct Folder {
    root: PathBuf,
    service: ServeFiles,
    _parent: TempDir,
}

impl Folder {
    fn new() -> Self {
        let parent = TempDir::new().unwrap();
        let root = parent.path().join("root");
        for (name, text) in [
            ("../root-secret/key", "secret"),
            ("digits.txt", "0123456789"),
            ("empty", ""),
            ("sub/index.html", "<p>"),
            ("a b+ä.css", "css"),
            (".env", "secret"),
            (".git/config", "secret"),
        ] {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), text).unwrap();
        }
        Self { service: ServeFiles::new(&root).unwrap(), root, _parent: parent }
    }

    async fn call(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> Response<FileBody> {
        let request = Request::builder().method(method).uri(path);
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        self.service.clone().oneshot(request.body(()).unwrap()).await.unwrap()
    }

    async fn get(&self, path: &str, headers: &[(&str, &str)]) -> (response::Parts, Bytes) {
        let (head, body) = self.call("GET", path, headers).await.into_parts();
        (head, body.collect().await.unwrap().to_bytes())
    }

    /// The status and the body.
    async fn summary(&self, path: &str, headers: &[(&str, &str)]) -> String {
        let (head, body) = self.get(path, headers).await;
        format!("{} {}", head.status.as_u16(), String::from_utf8_lossy(&body))
    }
}

#[tokio::test]
async fn types_indexes_and_methods() {
    let folder = Folder::new();
    assert_eq!(
        folder.get("/a%20b+%C3%A4.css?v=1", &[]).await.0.headers["content-type"],
        "text/css"
    );
    assert_eq!(folder.summary("/sub/", &[]).await, "200 <p>");
    for path in ["/sub", "//sub", "///sub"] {
        assert_eq!(folder.get(path, &[]).await.0.headers["location"], "/sub/");
    }
    assert_eq!(folder.call("PUT", "/digits.txt", &[]).await.status(), 405);

    let head = folder.call("HEAD", "/digits.txt", &[]).await;
    assert_eq!(head.headers()["content-length"], "10");
    assert_eq!(head.collect().await.unwrap().to_bytes(), "");

    fs::create_dir(folder.root.join("index.html")).unwrap();
    for path in ["/", "/missing", "/digits.txt/", "/digits.txt/x", &format!("/{}", "n".repeat(300))]
    {
        assert_eq!(folder.summary(path, &[]).await, "404 ", "{path}");
    }
}

#[tokio::test]
async fn ranges() {
    let folder = Folder::new();
    for (range, expected) in [
        ("bytes=2-4", "206 234"),
        ("bytes=8-", "206 89"),
        ("Bytes=8-", "206 89"),
        ("bytes=4-2", "416 "),
        ("bytes=8-99", "206 89"),
        ("bytes=-3", "206 789"),
        ("bytes=-99", "200 0123456789"),
        ("bytes=10-", "416 "),
        ("bytes=0-1,4-5", "200 0123456789"),
        ("lines=1-2", "200 0123456789"),
    ] {
        assert_eq!(folder.summary("/digits.txt", &[("range", range)]).await, expected, "{range}");
    }
    assert_eq!(folder.summary("/empty", &[("range", "bytes=0-")]).await, "200 ");
}

#[tokio::test]
async fn conditions() {
    let folder = Folder::new();
    let headers = folder.get("/digits.txt", &[]).await.0.headers;
    let [etag, date] = ["etag", "last-modified"].map(|name| headers[name].to_str().unwrap());
    let list = format!("\"other\", W/{etag}");
    for (condition, expected) in [
        (("if-none-match", etag), "304 "),
        (("if-none-match", &list), "304 "),
        (("if-none-match", "*"), "304 "),
        (("if-match", etag), "206 89"),
        (("if-match", &list), "412 "),
        (("if-unmodified-since", "Sun, 06 Nov 1994 08:49:37 GMT"), "412 "),
        (("if-modified-since", "Fri, 31 Dec 9999 23:59:59 GMT"), "206 89"),
        (("if-modified-since", date), "304 "),
        (("if-match", "\"other\""), "412 "),
        (("if-range", etag), "206 89"),
        (("if-range", date), "206 89"),
        (("if-range", "\"other\""), "200 0123456789"),
    ] {
        let summary = folder.summary("/digits.txt", &[condition, ("range", "bytes=8-")]).await;
        assert_eq!(summary, expected, "{condition:?}");
    }
}

#[tokio::test]
async fn nothing_outside_the_folder_is_reachable() {
    let mut folder = Folder::new();
    folder.service = folder.service.dot_files(true);
    let outside = folder.root.with_file_name("root-secret");
    symlink(&outside, folder.root.join("folder-link")).unwrap();
    symlink("../root-secret/key", folder.root.join("index.html")).unwrap();
    symlink("loop", folder.root.join("loop")).unwrap();
    let _socket = UnixListener::bind(folder.root.join("socket")).unwrap();
    for path in [
        "/../root-secret/key",
        "/sub/../../root-secret/key",
        "/%2e%2e/root-secret/key",
        "/..%2froot-secret%2fkey",
        "/%252e%252e/root-secret/key",
        "/..%5croot-secret%5ckey",
        "/%c0%ae%c0%ae/root-secret/key",
        "/digits.txt%00",
        &format!("/{}/key", outside.display()),
        &format!("/%2f{}/key", outside.display()),
        "/folder-link",
        "/folder-link/key",
        "/",
        "/index.html",
        "/loop",
        "/socket",
    ] {
        assert_eq!(folder.summary(path, &[]).await, "404 ", "{path}");
    }
}

#[tokio::test]
async fn links_within_the_folder_work() {
    let folder = Folder::new();
    symlink("../digits.txt", folder.root.join("sub/relative")).unwrap();
    symlink(folder.root.join("sub"), folder.root.join("absolute")).unwrap();
    assert_eq!(folder.summary("/absolute/relative", &[]).await, "200 0123456789");
}

#[tokio::test]
async fn dot_files_and_hidden_paths_are_not_found_under_any_name() {
    let mut folder = Folder::new();
    symlink(".env", folder.root.join("env")).unwrap();
    symlink("sub", folder.root.join("alias")).unwrap();
    folder.service.hide(folder.root.join("later")).unwrap();
    std::fs::write(folder.root.join("later"), "").unwrap();
    assert!(!folder.service.serves("later"));
    folder.service.hide(folder.root.join("sub")).unwrap();
    for path in ["/.env", "/%2eenv", "/.git", "/.git/config", "/env", "/sub/", "/alias/index.html"]
    {
        assert_eq!(folder.summary(path, &[]).await, "404 ", "{path}");
    }
    folder.service = folder.service.dot_files(true);
    assert_eq!(folder.summary("/.git/config", &[]).await, "200 secret");
    assert_eq!(folder.summary("/sub/", &[]).await, "404 ");
}

#[tokio::test]
async fn a_large_file_is_read_through_reused_buffers() {
    let folder = Folder::new();
    let data: Vec<u8> = (0..3_000_000u32).map(|index| (index % 251) as u8).collect();
    fs::write(folder.root.join("large"), &data).unwrap();
    // Dropping the file from the cache sends the first reads to the disk.
    #[cfg(target_os = "linux")]
    {
        let file = fs::File::open(folder.root.join("large")).unwrap();
        file.sync_all().unwrap();
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    }
    assert!(folder.get("/large", &[]).await.1 == data);
    assert!(folder.get("/large", &[("range", "bytes=7-")]).await.1 == data[7..]);
}

#[tokio::test]
async fn a_file_with_a_date_that_http_cannot_express_is_served() {
    let (folder, far) = (Folder::new(), Duration::from_secs(1 << 38));
    for time in [UNIX_EPOCH - Duration::from_secs(1), UNIX_EPOCH + far] {
        fs::File::open(folder.root.join("digits.txt")).unwrap().set_modified(time).unwrap();
        assert_eq!(folder.summary("/digits.txt", &[]).await, "200 0123456789");
    }
}

#[tokio::test]
async fn a_listing_shows_what_can_be_requested_and_keeps_names_as_text() {
    let mut folder = Folder::new();
    assert_eq!(folder.summary("/", &[]).await, "404 ");
    folder.service = folder.service.listing(true);
    let odd = "<img src=x>\"'&\n\u{202e}#?%";
    fs::create_dir(folder.root.join(odd)).unwrap();
    fs::write(folder.root.join(odd).join("javascript:alert(1)"), "inside").unwrap();
    symlink("../root-secret", folder.root.join("outside")).unwrap();
    let _socket = UnixListener::bind(folder.root.join("socket")).unwrap();
    folder.service.hide(folder.root.join("empty")).unwrap();

    let links = |page: &str| -> Vec<String> {
        page.split(r#"href=""#).skip(1).map(|rest| rest.split('"').next().unwrap().into()).collect()
    };
    let page = folder.summary("/", &[]).await;
    let link = "%3Cimg%20src%3Dx%3E%22%27%26%0A%E2%80%AE%23%3F%25/";
    assert_eq!(links(&page), [link, "sub/", "a%20b%2B%C3%A4.css", "digits.txt"]);
    let inner = folder.summary(&format!("/{link}"), &[]).await;
    assert_eq!(links(&inner), ["../", "javascript%3Aalert%281%29"]);
    for page in [page, inner] {
        assert!(page.contains("&#60;img src=x&#62;&#34;&#39;&#38;\u{fffd}\u{fffd}#?%/"), "{page}");
        assert!(!page.contains("<img"), "{page}");
    }
    assert_eq!(
        folder.summary(&format!("/{link}javascript%3Aalert%281%29"), &[]).await,
        "200 inside"
    );
    assert_eq!(folder.summary("/sub/", &[]).await, "200 <p>");
    for path in ["/../", "/%2e%2e/", "/outside/", "/.git/", "/digits.txt/", "/absent/", "//etc/"] {
        assert_eq!(folder.summary(path, &[]).await, "404 ", "{path}");
    }
    let head = folder.call("HEAD", "/", &[]).await;
    assert_eq!(head.headers()["content-type"], "text/html; charset=utf-8");
    assert_eq!(head.collect().await.unwrap().to_bytes(), "");
}

#[tokio::test]
async fn a_hidden_path_stays_hidden_when_its_link_changes() {
    let folder = Folder::new();
    let live = folder.root.join("live");
    for version in ["v1", "v2"] {
        fs::create_dir(folder.root.join(version)).unwrap();
        fs::write(folder.root.join(version).join("key"), "secret").unwrap();
    }
    symlink("v1", &live).unwrap();
    folder.service.hide(live.join("key")).unwrap();
    fs::remove_file(&live).unwrap();
    symlink("v2", &live).unwrap();
    for path in ["/live/key", "/v1/key", "/v2/key"] {
        assert_eq!(folder.summary(path, &[]).await, "404 ", "{path}");
    }
}

#[tokio::test]
async fn a_file_that_was_served_before_is_checked_and_read_again() {
    let folder = Folder::new();
    let path = folder.root.join("digits.txt");
    let first = folder.get("/digits.txt", &[]).await;
    let second = folder.get("/digits.txt", &[]).await;
    assert_eq!((&first.0.headers, &first.1), (&second.0.headers, &second.1));
    let etag = first.0.headers["etag"].to_str().unwrap();
    assert_eq!(folder.summary("/digits.txt", &[("if-none-match", etag)]).await, "304 ");
    assert_eq!(folder.summary("/digits.txt", &[("range", "bytes=8-")]).await, "206 89");

    let modified = path.metadata().unwrap().modified().unwrap();
    for text in ["9876543210", "98765432100", "9"] {
        fs::write(&path, text).unwrap();
        fs::File::open(&path).unwrap().set_modified(modified).unwrap();
        assert_eq!(folder.summary("/digits.txt", &[]).await, format!("200 {text}"));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_pipe_in_the_place_of_a_served_file_loses_nothing() {
    use std::io::{Read, Write};

    use rustix::fs::{CWD, Mode, mkfifoat};

    let folder = Folder::new();
    let path = folder.root.join("digits.txt");
    assert_eq!(folder.summary("/digits.txt", &[]).await, "200 0123456789");
    fs::remove_file(&path).unwrap();
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    let mut pipe = fs::File::options().read(true).write(true).open(&path).unwrap();
    pipe.write_all(b"more than ten bytes").unwrap();
    assert_eq!(folder.summary("/digits.txt", &[]).await, "404 ");
    let mut left = [0; 64];
    let length = pipe.read(&mut left).unwrap();
    assert_eq!(&left[..length], b"more than ten bytes");
}

#[tokio::test]
async fn a_file_that_was_served_before_can_go_out_of_reach() {
    let changes: [fn(&mut Folder); 5] = [
        |folder| folder.service.hide(folder.root.join(".git")).unwrap(),
        |folder| folder.service = folder.service.clone().dot_files(false),
        |folder| fs::remove_file(folder.root.join(".git/config")).unwrap(),
        |folder| {
            fs::rename(folder.root.join(".git"), folder.root.join("../moved")).unwrap();
            symlink("../moved", folder.root.join(".git")).unwrap();
        },
        |folder| {
            fs::remove_file(folder.root.join(".git/config")).unwrap();
            UnixListener::bind(folder.root.join(".git/config")).unwrap();
        },
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut folder = Folder::new();
        folder.service = folder.service.clone().dot_files(true);
        for _ in 0..2 {
            assert_eq!(folder.summary("/.git/config", &[]).await, "200 secret");
        }
        change(&mut folder);
        assert_eq!(folder.summary("/.git/config", &[]).await, "404 ", "change {index}");
    }
}

#[tokio::test]
async fn text_is_declared_as_utf_8_where_it_is_that() {
    let folder = Folder::new();
    let cut_inside_a_character = format!("a{}", "ä".repeat(40_000));
    for (name, content, expected) in [
        ("a.txt", "grüß".as_bytes(), "text/plain; charset=utf-8"),
        ("a.md", "grüß".as_bytes(), "text/markdown; charset=utf-8"),
        ("long.txt", cut_inside_a_character.as_bytes(), "text/plain; charset=utf-8"),
        ("a.html", "grüß".as_bytes(), "text/html; charset=utf-8"),
        ("latin.html", b"<meta charset=latin1>gr\xfc\xdf ", "text/html"),
        ("wide.txt", b"\xff\xfea\0", "text/plain"),
        ("a.png", b"", "image/png"),
    ] {
        fs::write(folder.root.join(name), content).unwrap();
        assert_eq!(folder.get(&format!("/{name}"), &[]).await.0.headers["content-type"], expected);
    }
}
