//! Many URLs at once, into a folder.

use std::fs;
use std::os::unix::fs::symlink;

use crate::requests::Mirror;
use crate::setup::{Home, fails, pattern, succeeds};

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
    fails(home.run(&get), 5, &["404"]);
    assert!(home.read("big") == data && home.stats()["bytes"] == 40_000 && home.leftovers() == 0);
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
