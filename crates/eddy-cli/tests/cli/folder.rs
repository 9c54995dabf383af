//! Many URLs at once, into a folder.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;

use bytes::Bytes;
use eddy_http::RequestBody;
use http::{Request, Response};
use http_body_util::channel::Channel;
use rustix::process::Signal;

use crate::requests::Mirror;
use crate::setup::{Home, Process, fails, pattern, succeeds};

fn names(home: &Home, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(home.path(folder)).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_page_arrives_on_one_connection() {
    let (home, data) = (Home::new(), pattern(200_000));
    (0..150).for_each(|index| home.write(&format!("www/{index}"), &data[index * 1000..]));
    let server = home.serve("");
    let urls: String = (0..150).map(|index| format!("{}{index} ", server.url)).collect();
    for (flag, most) in [("--http3-only", 1), ("--http2", 1), ("--http1.1", 6)] {
        succeeds(
            home.run(&format!(
                "get -k {urls} {flag} --output-dir new/{flag} --stats-json stats.json"
            )),
        );
        assert!(
            (0..150).all(|index| home.read(&format!("new/{flag}/{index}")) == data[index * 1000..])
        );
        assert_eq!(names(&home, &format!("new/{flag}")).len(), 150);
        assert!(home.stats()["paths"].as_array().unwrap().len() <= most);
    }
}

#[test]
fn one_failure_spoils_no_other_file_and_a_second_run_continues() {
    let (home, data) = (Home::new(), pattern(100_000));
    home.write("www/big", &data);
    let server = home.serve("");
    let get =
        format!("get -k {0}absent {0}hello.txt {0}big -cO --stats-json stats.json", server.url);
    fails(home.run(&get), 5, &["absent", "404"]);
    assert!(home.read("hello.txt") == b"hello" && !home.path("absent").exists());
    home.write("big", &data[..60_000]);
    assert_eq!(home.run(&get).status.code(), Some(5));
    assert!(home.read("big") == data && home.leftovers() == 0);
}

#[test]
fn no_name_leads_out_of_the_folder_or_onto_another_download() {
    let Mirror { home, url, .. } = &Mirror::new();
    let get = |flags: &str, paths: &[&str]| {
        let urls = paths.iter().map(|path| format!("{url}{path}"));
        home.eddy(&format!("get -k --output-dir www/out {flags}")).args(urls).output().unwrap()
    };
    succeeds(get("", &["a/x", "b/x", "..%2fy", "c/.."]));
    assert_eq!(names(home, "www/out"), ["..%2fy", "index.html", "x", "x.1"]);

    succeeds(get("-J", &["named?../../z", "named?/x", "named?.profile"]));
    assert_eq!(names(home, "www/out"), ["..%2fy", "index.html", "profile", "x", "x.1", "x.2", "z"]);
    assert!(home.read("www/out/x").starts_with(b"GET /a/x"));

    symlink("../hello.txt", home.path("www/out/link")).unwrap();
    fails(get("", &["link"]), 1, &["link", "not a regular file"]);
    assert_eq!(names(home, "www"), ["hello.txt", "out"]);
    assert_eq!(home.read("www/hello.txt"), b"hello");

    succeeds(get("-o chosen", &["x"]));
    assert!(home.path("www/out/chosen").exists());
}

#[test]
fn a_header_does_not_push_a_url_onto_another_file() {
    let Mirror { home, url, .. } = &Mirror::new();
    home.write("b.1", "mine");
    succeeds(home.run(&format!("get -k -OJ --parallel-max 1 {url}named?b {url}b")));
    assert_eq!(home.read("b.1"), b"mine");
    assert!(home.read("b").starts_with(b"GET /b") && home.read("b.2").starts_with(b"GET /named"));
}

#[test]
fn a_header_name_spares_a_file_that_appears_during_the_download() {
    let (senders, sender) = std::sync::mpsc::channel();
    let Mirror { home, url, .. } =
        &Mirror::serving(tower::service_fn(move |_: Request<RequestBody>| {
            let (sender, body) = Channel::<Bytes>::new(1);
            senders.send(sender).unwrap();
            async {
                Response::builder().header("content-disposition", "inline; filename=b").body(body)
            }
        }));
    let mut child = home.eddy(&format!("get -k -OJ -m 60 {url}a")).spawn().unwrap();
    while home.leftovers() == 0 && child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    home.write("b", "mine");
    drop(sender.try_recv());
    succeeds(child.wait_with_output().unwrap());
    assert!(home.read("b") == b"mine" && home.read("b.1").is_empty() && home.leftovers() == 0);
}

#[test]
fn a_url_does_not_replace_another_output_of_the_run() {
    let Mirror { home, url, .. } = &Mirror::new();
    succeeds(home.run(&format!("get -k -O {url}stats.json --stats-json stats.json")));
    assert!(home.read("stats.json.1").starts_with(b"GET /") && home.stats()["format"] == 1);
}

#[test]
fn a_failure_is_told_at_once_and_not_lost_to_an_interruption() {
    let Mirror { home, url, .. } =
        &Mirror::serving(tower::service_fn(async |request: Request<RequestBody>| {
            if request.uri().path() == "/endless" {
                std::future::pending().await
            }
            Response::builder().status(404).body(String::new())
        }));
    let mut get = home.eddy(&format!("get -k -O -m 60 {url}absent {url}endless"));
    let mut client = Process(get.spawn().unwrap());
    let mut notes = BufReader::new(client.0.stderr.take().unwrap()).lines();
    assert!(notes.next().unwrap().unwrap().contains("absent: HTTP 404"));
    client.signal(Signal::INT);
    assert_eq!(client.0.wait().unwrap().code(), Some(130));
}

#[test]
fn few_descriptors_make_downloads_wait() {
    let home = Home::new();
    let server = home.serve("");
    let urls = format!("{}hello.txt ", server.url).repeat(300);
    let script = format!("ulimit -n 64; exec \"$0\" get -k --output-dir out {urls} 2>/dev/null");
    succeeds(
        home.command("sh").args(["-c", &script, env!("CARGO_BIN_EXE_eddy")]).output().unwrap(),
    );
    assert_eq!((names(&home, "out").len(), home.read("out/hello.txt.299")), (300, b"hello".into()));
}
