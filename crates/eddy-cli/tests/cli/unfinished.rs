//! Which of the bytes on disk `--continue` keeps, and what is stored beside them.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown};
use std::process::Output;

use crate::resume::{REST, Script, V1};
use crate::setup::{Home, Server, pattern, succeeds};

/// `eddy serve` with a file of 6 MiB.
struct Site {
    home: Home,
    server: Server,
    data: Vec<u8>,
}

impl Site {
    fn new() -> Self {
        let (home, data) = (Home::new(), pattern(6 << 20));
        home.write("www/big", &data);
        Self { server: home.serve(""), home, data }
    }

    /// Leaves 2 or 4 MiB of a download, by the shell's size of a block.
    fn interrupt(&self, path: &str) -> u64 {
        let script =
            format!("ulimit -f 4096; exec \"$0\" get -k -o out '{}{path}'", self.server.url);
        let mut shell = self.home.command("sh");
        let output = shell.args(["-c", &script, env!("CARGO_BIN_EXE_eddy")]).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        self.home.path("out.eddy-part").metadata().unwrap().len()
    }

    /// Continues to the right result. Returns how many bytes were kept, and what the client said.
    fn resume(&self, path: &str) -> (u64, String) {
        let get = format!("get -k {}{path} -o out -c --stats-json stats.json", self.server.url);
        let Output { status, stderr, .. } = self.home.run(&get);
        let notes = String::from_utf8(stderr).unwrap();
        assert!(status.success() && self.home.leftovers() == 0, "{notes}");
        assert!(self.home.read("out") == self.data);
        (self.data.len() as u64 - self.home.stats()["bytes"].as_u64().unwrap(), notes)
    }

    fn open(&self, name: &str) -> File {
        File::options().write(true).open(self.home.path(name)).unwrap()
    }
}

#[test]
fn bytes_that_another_program_has_left_are_kept_only_up_to_the_first_wrong_block() {
    let site = Site::new();
    for length in [3 << 20, site.data.len()] {
        // A hole as from a download in segments, or another version with the same ends.
        let mut foreign = site.data[..length].to_vec();
        foreign[1 << 20..2 << 20].fill(0);
        _ = fs::remove_file(site.home.path("out"));
        site.home.write("out", foreign);
        assert_eq!(site.resume("big").0, 1 << 20);
    }
}

#[test]
fn a_finished_download_is_kept_only_as_far_as_both_ends_are_unchanged() {
    let mut site = Site::new();
    assert_eq!(site.resume("big"), (0, String::new()));
    assert_eq!(site.resume("big").0, 6 << 20);

    site.open("out").write_all_at(b"changed", 3 << 20).unwrap();
    assert_eq!(site.resume("big").0, 3 << 20);

    site.data[3 << 20] ^= 1;
    site.home.write("www/big", &site.data);
    assert_eq!(site.resume("big").0, 3 << 20);
}

#[test]
fn what_a_power_cut_has_damaged_is_fetched_again() {
    let site = Site::new();
    let zero = |at: u64| site.open("out.eddy-part").write_all_at(&[0; 4096], at).unwrap();
    let damages: [&dyn Fn(u64); 3] =
        [&|length| zero(length - 4096), &|_| zero(1_900_000), &|length| {
            site.open("out.eddy-part").set_len(length + 4096).unwrap();
        }];
    for damage in damages {
        damage(site.interrupt("big"));
        let (kept, notes) = site.resume("big");
        assert!(kept > 0 && notes.contains("not known to be right"), "{kept}: {notes}");
    }
    for record in [&b""[..], &[0; 300], br#"{"format":3}"#] {
        let held = site.interrupt("big");
        site.home.write("out.eddy-source", record);
        zero(1 << 20);
        assert_eq!(site.resume("big").0, held.min(1 << 20));
    }
}

#[test]
fn a_token_is_not_stored_and_hashes_prove_the_bytes_of_another_query() {
    let site = Site::new();
    let held = site.interrupt("big?token=hunter2");
    let record = site.home.path("out.eddy-source");
    assert_eq!(record.metadata().unwrap().mode() & 0o777, 0o600);
    assert!(!fs::read_to_string(record).unwrap().contains("hunter2"));
    assert_eq!(site.resume("big?token=hunter2"), (held, String::new()));

    let held = site.interrupt("big?token=old");
    assert_eq!(site.resume("big?token=new"), (held, String::new()));
}

#[test]
fn a_redirect_to_another_file_with_the_same_validator_is_not_spliced() {
    let script = Script::new();
    let client = script.get("-L");
    script.answer(None, 302, &[("location", "/one")], "");
    let (client, body) = script.hold(client);
    drop(body);
    assert_eq!(client.wait_with_output().unwrap().status.code(), Some(6));

    let client = script.get("-Lc");
    script.answer(Some("bytes=4-"), 302, &[("location", "/two")], "");
    script.answer(Some("bytes=4-"), 206, &[V1, REST[0], REST[1]], "efghij");
    script.answer(None, 200, &[V1], "abcdefghij");
    script.expect(client, "abcdefghij");
}

#[test]
fn an_unfinished_download_of_the_first_release_resumes() {
    let date = ("last-modified", "Mon, 01 Jan 2024 00:00:00 GMT");
    for (part, validator, field) in [
        ("0123", r#"{"etag":"\"1\""}"#, V1),
        ("0123\0\0\0", r#"{"etag":"\"1\""}"#, V1),
        ("0123", r#"{"last_modified":"Mon, 01 Jan 2024 00:00:00 GMT"}"#, date),
    ] {
        let script = Script::new();
        let record = format!(r#"{{"url":"{}","length":10,"validator":{validator}}}"#, script.url);
        script.home.write("out.eddy-source", record);
        script.home.write("out.eddy-part", part);
        let client = script.get("-c");
        if field == date {
            script.answer(Some("bytes=0-3"), 206, &[], "0123");
        }
        script.answer(Some("bytes=4-"), 206, &[field, REST[0], REST[1]], "456789");
        script.expect(client, "0123456789");
    }
}

#[test]
fn a_date_alone_does_not_vouch_for_bytes_that_differ() {
    let script = Script::new();
    let nginx = [("last-modified", "Sat, 01 Jan 2000 00:00:00 GMT"), ("etag", "\"386d4380-a\"")];
    let client = script.get("");
    script.answer(None, 200, &[nginx[0], nginx[1], ("content-length", "10")], "0123456789");
    script.expect(client, "0123456789");
    if rustix::fs::getxattr(script.home.path("out"), "user.eddy.source", &mut [0; 64]).is_ok() {
        let client = script.get("-c");
        script.answer(
            Some("bytes=0-0"),
            206,
            &[nginx[0], nginx[1], ("content-range", "bytes 0-0/10")],
            "0",
        );
        script.answer(Some("bytes=0-9"), 206, &nginx, "01234x6789");
        script.answer(None, 200, &nginx, "01234x6789");
        script.expect(client, "01234x6789");
    }
}

#[test]
fn another_virtual_host_or_another_signed_target_is_not_spliced() {
    for (flags, to) in
        [("-H host:b.test", "/dl?v=a&sig=2"), ("", "/dl?v=b&sig=2"), ("", "/dl?v=a&sig=2")]
    {
        let script = Script::new();
        let client = script.get("-L");
        script.answer(None, 302, &[("location", "/dl?v=a&sig=1")], "");
        let (client, body) = script.hold(client);
        drop(body);
        client.wait_with_output().unwrap();
        let client = script.get(&format!("-Lc {flags}"));
        if flags.is_empty() {
            script.answer(Some("bytes=4-"), 302, &[("location", to)], "");
            script.answer(Some("bytes=4-"), 206, &[V1, REST[0], REST[1]], "456789");
        }
        let is_same = flags.is_empty() && to.contains("v=a");
        if !is_same {
            script.answer(None, 200, &[V1], "abcdefghij");
        }
        script.expect(client, if is_same { "0123456789" } else { "abcdefghij" });
    }
}

#[test]
fn a_replaced_file_keeps_its_owner_and_secrets_stay_private() {
    let home = Home::new();
    let server = home.serve("");
    let describe =
        |name| home.path(name).metadata().map(|it| (it.uid(), it.gid(), it.mode())).unwrap();
    let names = ["out", "stats.json", "known"];
    for name in names {
        home.write(name, "");
        fs::set_permissions(home.path(name), PermissionsExt::from_mode(0o640)).unwrap();
        // Only root can give a file away.
        _ = chown(home.path(name), Some(1234), Some(5678));
    }
    let before = names.map(describe);
    let url = format!("-k {}hello.txt?token=hunter2", server.url);
    let mut get =
        home.eddy(&format!("get {url} -o out --stats-json stats.json --alt-svc known --http2"));
    succeeds(get.env("SSLKEYLOGFILE", "keys").output().unwrap());
    assert!(names.map(describe) == before && names.iter().all(|it| !home.read(it).is_empty()));
    assert_eq!(describe("keys").2 & 0o777, 0o600);

    succeeds(home.run(&format!("bench {url} -n 1 --stats-json stats.json")));
    assert!(home.stats()["url"].as_str().unwrap().ends_with("?token=REDACTED"));
}
