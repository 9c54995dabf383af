//! The order of syncs and renames, as strace shows it.

use crate::requests::Mirror;
use crate::setup::{Home, pattern, succeeds};

/// The calls that `eddy` makes with these arguments, each with the paths of its descriptors.
fn trace(home: &Home, arguments: &str) -> Vec<String> {
    let mut strace = home.command("strace");
    strace.args(["-fyqq", "-o", "trace", "-e", "trace=/sync|rename", env!("CARGO_BIN_EXE_eddy")]);
    succeeds(strace.args(arguments.split(' ')).output().expect("this test needs strace"));
    String::from_utf8(home.read("trace")).unwrap().lines().map(String::from).collect()
}

/// Checks that a file was synced, then renamed to `path`, and that its folder was synced then.
#[track_caller]
fn assert_durable(calls: &[String], path: &str) {
    let is_rename = |call: &String| call.contains("rename") && call.contains(&format!("{path}\""));
    let (before, after) = calls.split_at(calls.iter().position(is_rename).expect(path));
    let old_name = after[0].split('"').nth(1).unwrap().rsplit('/').next().unwrap();
    let syncs = |calls: &[String], name: &str| {
        calls.iter().any(|call| call.contains(" fsync(") && call.contains(&format!("/{name}>")))
    };
    assert!(
        syncs(before, old_name) && syncs(after, path.rsplit_once('/').unwrap().0),
        "{calls:#?}"
    );
}

#[test]
fn every_file_is_synced_before_it_gets_its_name_and_its_folder_after() {
    let Mirror { home, url, .. } = &Mirror::new();
    let others = "--stats-json www/stats --alt-svc www/known -D www/heads --http2";
    let calls = trace(home, &format!("get -k {url} --create-dirs -o a/b/out {others}"));
    for path in ["a/b/out", "www/stats", "www/known"] {
        assert_durable(&calls, path);
    }
    for name in ["/a>", "/heads>"] {
        assert!(calls.iter().any(|call| call.contains(name)), "{calls:#?}");
    }
    assert_durable(&trace(home, &format!("get -k {url}x --output-dir c")), "c/x");
    assert_durable(&trace(home, &format!("get -k {url}named?y -J --output-dir c")), "c/y");
}

#[test]
fn write_back_starts_during_a_download() {
    let home = Home::new();
    home.write("www/big", pattern(12 << 20));
    let server = home.serve("");
    let calls = trace(&home, &format!("get -k {}big -o out --http1.1", server.url));
    assert!(calls[0].contains("fdatasync(") && calls[0].contains("out.eddy-part>"), "{calls:#?}");
}

#[test]
fn a_copy_syncs_each_file_or_all_at_once_before_it_gives_them_their_names() {
    let home = Home::new();
    let calls = trace(&home, "cp -r www/. one");
    assert!(
        calls[0].contains("fsync(")
            && calls[0].contains("/.hello.txt.eddy-part>")
            && calls[1].contains("rename"),
        "{calls:#?}"
    );
    (0..100).for_each(|index| home.write(&format!("www/{index}"), "x"));
    let calls = trace(&home, "cp -r www/. many");
    let is_rename = |call: &String| call.contains("rename");
    let (first, folder) =
        (calls.iter().position(is_rename).unwrap(), calls.iter().rposition(is_rename).unwrap());
    assert!(calls[first - 1].contains("sync") && calls[folder].contains("\"many\""), "{calls:#?}");
    // The new folder is synced before its own rename, and its parent after that.
    assert!(calls[folder - 1].contains("sync") && calls[folder + 1].contains("sync"), "{calls:#?}");
}
