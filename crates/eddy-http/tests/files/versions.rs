//! Validators, and files that change.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http_body_util::BodyExt;

use crate::Folder;

const LARGE: usize = 1_000_000;

/// Writes a release that differs from others only in the middle, with the date that Nix gives.
fn release(path: &Path, length: usize, mark: u8) {
    let mut content = vec![b'x'; length];
    content[length / 2] = mark;
    fs::write(path, content).unwrap();
    File::open(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(1)).unwrap();
}

#[tokio::test]
async fn no_validator_of_one_release_passes_for_another_of_the_same_size_and_date() {
    let folder = Folder::new();
    let (path, next) = (folder.root.join("file"), folder.root.join("next"));
    for (length, is_renamed) in [(10, false), (10, true), (LARGE, false), (LARGE, true)] {
        release(&path, length, b'1');
        let old = folder.get("/file", &[]).await.0.headers;
        release(if is_renamed { &next } else { &path }, length, b'2');
        _ = fs::rename(&next, &path);
        let [tag, date] = ["etag", "last-modified"].map(|name| old[name].to_str().unwrap());
        for (fields, status) in [
            (&[("if-none-match", tag)][..], 200),
            (&[("if-modified-since", date)], 200),
            (&[("if-range", tag), ("range", "bytes=1-")], 200),
            (&[("if-range", date), ("range", "bytes=1-")], 200),
            (&[("if-match", tag)], 412),
            (&[("if-unmodified-since", date)], 412),
        ] {
            assert_eq!(folder.get("/file", fields).await.0.status, status, "{length} {fields:?}");
        }
        let new = folder.get("/file", &[]).await.0.headers["etag"].clone();
        let unchanged = [("if-none-match", new.to_str().unwrap())];
        assert_eq!(folder.get("/file", &unchanged).await.0.status, 304);
    }
}

type Change = fn(&Path, &Path) -> std::io::Result<()>;

#[tokio::test]
async fn no_byte_is_sent_of_a_release_that_is_copied_over_the_file() {
    let folder = Folder::new();
    let (path, other) = (folder.root.join("file"), folder.root.join("other"));
    let sequels: [Change; 4] = [
        |_, _| Ok(()),
        |path, other| fs::hard_link(path, other),
        |path, other| fs::rename(path, other),
        |path, _| fs::remove_file(path),
    ];
    for sequel in sequels.into_iter().take(if cfg!(target_os = "linux") { 4 } else { 3 }) {
        _ = fs::remove_file(&other);
        release(&path, LARGE, b'1');
        let mut body = folder.call("GET", "/file", &[]).await.into_body();
        body.frame().await.unwrap().unwrap();
        release(&path, LARGE, b'2');
        sequel(&path, &other).unwrap();
        body.frame().await.unwrap().unwrap_err();
    }
}

#[tokio::test]
async fn a_release_with_an_old_date_is_revalidated_by_the_date_that_it_is_sent_with() {
    let folder = Folder::new();
    release(&folder.root.join("file"), 10, b'1');
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let date = folder.get("/file", &[]).await.0.headers["last-modified"].clone();
    let condition = [("if-modified-since", date.to_str().unwrap())];
    assert_eq!(folder.summary("/file", &condition).await, "304 ");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_file_that_is_replaced_moved_or_linked_is_sent_whole() {
    let folder = Folder::new();
    let (path, other) = (folder.root.join("file"), folder.root.join("other"));
    let changes: [Change; 5] = [
        |path, _| fs::set_permissions(path, fs::metadata(path)?.permissions()),
        |path, other| fs::rename(other, path),
        |path, other| fs::rename(path, other),
        |path, other| fs::remove_file(other).and_then(|()| fs::hard_link(path, other)),
        |path, other| fs::remove_file(other).and_then(|()| fs::remove_file(path)),
    ];
    for change in changes {
        release(&other, LARGE, b'2');
        release(&path, LARGE, b'1');
        let response = folder.call("GET", "/file", &[]).await;
        change(&path, &other).unwrap();
        assert_eq!(response.collect().await.unwrap().to_bytes()[LARGE / 2], b'1');
    }
}

#[tokio::test]
async fn no_date_lies_in_the_future() {
    let (folder, tomorrow) = (Folder::new(), SystemTime::now() + Duration::from_secs(86_400));
    File::open(folder.root.join("digits.txt")).unwrap().set_modified(tomorrow).unwrap();
    let headers = folder.get("/digits.txt", &[]).await.0.headers;
    let date = headers["last-modified"].to_str().unwrap();
    assert!(httpdate::parse_http_date(date).unwrap() <= SystemTime::now());
    assert_eq!(folder.summary("/digits.txt", &[("if-modified-since", date)]).await, "304 ");
}

#[tokio::test]
async fn a_sparse_file_is_sent_as_it_reads_until_a_hole_is_filled() {
    use std::os::unix::fs::FileExt;

    let folder = Folder::new();
    let path = folder.root.join("sparse");
    let file = File::create(&path).unwrap();
    file.set_len(9_000_001).unwrap();
    for offset in [700_000, 800_000, 4_194_303, 4_456_448, 7_000_000] {
        file.write_all_at(b"data", offset).unwrap();
    }
    let content = fs::read(&path).unwrap();
    for (first, last) in
        [(0, 9_000_000), (700_001, 4_194_304), (1_000_000, 2_000_000), (7_000_002, 9_000_000)]
    {
        let range = format!("bytes={first}-{last}");
        assert!(
            folder.get("/sparse", &[("range", &range)]).await.1 == content[first..=last],
            "{range}"
        );
    }
    for change in
        [&(|| file.write_all_at(b"new", 8_900_000)) as &dyn Fn() -> _, &|| file.set_len(8_000_000)]
    {
        let mut body =
            folder.call("GET", "/sparse", &[("range", "bytes=7500000-")]).await.into_body();
        body.frame().await.unwrap().unwrap();
        change().unwrap();
        body.collect().await.unwrap_err();
    }
}
