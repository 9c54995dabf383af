//! A file that shrinks while it is served never looks whole.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use eddy_http::{FileBody, RequestBody, ServeFiles};
use http::{Request, Response};
use http_body_util::BodyExt;
use tempfile::TempDir;
use tower::ServiceExt;

use super::visitor::{VERSIONS, serving, text};
use crate::setup::{get, run_alone};

/// A service for one folder, and the path of the file that `/` gives.
fn site() -> (TempDir, ServeFiles, PathBuf) {
    let folder = TempDir::new().unwrap();
    let (files, path) = (ServeFiles::new(&folder).unwrap(), folder.path().join("index.html"));
    (folder, files, path)
}

fn shrink(path: &Path, length: u64) {
    File::options().write(true).open(path).unwrap().set_len(length).unwrap();
}

fn get_range(range: Option<&str>) -> Request<String> {
    let mut request = get();
    request.headers_mut().extend(range.map(|it| (http::header::RANGE, it.parse().unwrap())));
    request
}

#[test]
fn a_file_that_shrinks_after_its_first_chunk_breaks_the_response_off() {
    run_alone(async {
        // To before what has been read, into the last chunk, and beyond the end of the range.
        for length in [0, 850_000, 999_999] {
            let (_folder, files, path) = site();
            let shrinking = path.clone();
            let target = serving(ServiceExt::<Request<RequestBody>>::map_response(
                files,
                move |response: Response<FileBody>| {
                    response.map(|body| body.inspect_frame(move |_| shrink(&shrinking, length)))
                },
            ));
            for version in VERSIONS {
                for range in [None, Some("bytes=7-"), Some("bytes=7-899999")] {
                    fs::write(&path, "x".repeat(1_000_000)).unwrap();
                    let outcome = text(target.send(version, get_range(range)).await).await;
                    assert!(outcome.is_err(), "{version:?} {range:?} {length}");
                    assert_eq!(path.metadata().unwrap().len(), length, "no chunk was sent");
                }
            }
        }
    });
}

#[test]
fn a_small_file_that_shrinks_after_its_head_is_sent_as_it_was() {
    run_alone(async {
        let (_folder, files, path) = site();
        let shrinking = path.clone();
        let target =
            serving(ServiceExt::<Request<RequestBody>>::map_response(files, move |response| {
                shrink(&shrinking, 4);
                response
            }));
        for version in VERSIONS {
            for (range, expected) in [(None, "0123456789"), (Some("bytes=2-"), "23456789")] {
                fs::write(&path, "0123456789").unwrap();
                let outcome = text(target.send(version, get_range(range)).await).await;
                assert_eq!(outcome.unwrap(), expected, "{version:?}");
            }
        }
    });
}

/// The quick path has the old length, and must not announce it or fill up to it.
#[test]
fn a_small_file_that_has_shrunk_since_it_was_served_is_sent_as_it_is_now() {
    run_alone(async {
        let (_folder, files, path) = site();
        let target = serving(files);
        for version in VERSIONS {
            fs::write(&path, "0123456789").unwrap();
            for expected in ["0123456789", "0123456789", "0123", "0123", ""] {
                if path.metadata().unwrap().len() > expected.len() as u64 {
                    shrink(&path, expected.len() as u64);
                }
                let response = target.send(version, get()).await.unwrap();
                assert_eq!(response.headers()["content-length"], expected.len().to_string());
                assert_eq!(text(Ok(response)).await.unwrap(), expected, "{version:?}");
            }
        }
    });
}
