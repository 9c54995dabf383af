//! What arrives, and where. These copies stay on one machine.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};

use super::tree::{BIG, assert_same, describe, random};
use super::{counts, leaves_out, wait_for_bytes, with_tree};
use crate::setup::{Home, Process, fails, succeeds};

const BLOCK: u64 = 256 << 10;

#[test]
fn a_rerun_sends_only_what_differs_whatever_the_size_and_date_say() {
    let home = with_tree();
    let copy = || counts(&home, &mut home.eddy("cp -r data/ out/"));
    assert_eq!(copy().0, 52);
    assert_same(&home.path("data"), &home.path("out/data"));
    assert_eq!(copy(), (0, 0));

    for (name, offset, expected) in
        [("data/big", 1_000_000, BLOCK), ("out/data/big", 5, BLOCK), ("data/sparse", 100, 4096)]
    {
        let file = File::options().write(true).open(home.path(name)).unwrap();
        let date = file.metadata().unwrap().modified().unwrap();
        file.write_all_at(b"changed", offset).and_then(|()| file.set_modified(date)).unwrap();
        assert_eq!(copy(), (1, expected), "{name}");
    }
    fs::set_permissions(home.path("data/big"), Permissions::from_mode(0o600)).unwrap();
    assert_eq!(copy(), (0, 0));
    assert_same(&home.path("data"), &home.path("out/data"));

    home.write("data/big", &home.read("data/big")[..1_000_000]);
    home.write("out/data/mine", "kept");
    assert_eq!(copy(), (1, 0));
    assert_eq!(
        (home.read("out/data/big"), home.read("out/data/mine")),
        (home.read("data/big"), b"kept".into())
    );
}

#[test]
fn any_unfinished_file_and_any_old_one_give_the_right_bytes() {
    let home = Home::new();
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        for name in ["source", "copy", ".copy.eddy-part"].into_iter().take(rng.usize(2..4)) {
            let file = File::create(home.path(name)).unwrap();
            for block in (0..5).filter(|_| rng.u8(..4) > 0).collect::<Vec<_>>() {
                let length = [BLOCK as usize, BLOCK as usize, 5000][rng.usize(..3)];
                file.write_all_at(&random(block + rng.u64(..5) / 4 * 9, length), block * BLOCK)
                    .unwrap();
            }
            file.set_len([5 * BLOCK, rng.u64(..6 * BLOCK)][rng.usize(..2)]).unwrap();
        }
        succeeds(home.run("cp source copy"));
        assert!(home.read("source") == home.read("copy") && home.leftovers() == 0, "seed {seed}");
    }
}

#[test]
fn paths_are_read_as_scp_reads_them() {
    let home = Home::new();
    symlink("hello.txt", home.path("www/link")).unwrap();
    for (arguments, expected) in [
        ("-r www new", "new/hello.txt"),
        ("-r www new", "new/www/hello.txt"),
        ("-r www/ x/y/", "x/y/www/hello.txt"),
        ("-r www/. content", "content/hello.txt"),
        ("-r www/. x", "x/hello.txt"),
        ("www/hello.txt renamed", "renamed"),
        ("www/link x", "x/link"),
        ("www/hello.txt renamed both", "both/renamed"),
    ] {
        assert!(!home.path(expected).exists() || expected == "x/link");
        _ = fs::remove_file(home.path(expected));
        succeeds(home.run(&format!("cp {arguments}")));
        assert!(home.path(expected).symlink_metadata().unwrap().is_file(), "{arguments}");
    }
    fails(home.run("cp missing x"), 1, &["missing", "No such file"]);
    fails(home.run("cp renamed no/such/place"), 1, &["no/such/place"]);
    fails(home.run("cp -r www www/inner"), 2, &["into itself"]);
    fails(home.run("cp www/hello.txt x/hello.txt new"), 2, &["two sources"]);
    fails(home.run("cp a:x b:y"), 2, &["on this machine"]);
    leaves_out(home.run("cp www nowhere"), 1, &["add -r"]);
    assert_eq!((home.path("nowhere").exists(), home.leftovers()), (false, 0));
}

#[test]
fn what_cannot_be_copied_is_reported_and_nothing_of_another_kind_is_replaced() {
    let home = with_tree();
    let _socket = std::os::unix::net::UnixListener::bind(home.path("data/socket")).unwrap();
    fs::create_dir_all(home.path("out/big")).unwrap();
    symlink("../www", home.path("out/many")).unwrap();
    home.write("out/link", "mine");
    let before = describe(&home.path("www"));
    leaves_out(
        home.run("cp -r data/. missing out"),
        5,
        &["socket", "a folder of that", "a link of that", "a file of that"],
    );
    assert_eq!((home.read("out/link"), describe(&home.path("www"))), (b"mine".into(), before));
    assert_same(&home.path("data/a"), &home.path("out/a"));
}

#[test]
fn a_dry_run_lists_what_would_be_copied_and_changes_nothing() {
    let home = with_tree();
    let list = |arguments| String::from_utf8(succeeds(home.run(arguments))).unwrap();
    let all = list("cp -rn data out/");
    assert!(
        all.contains("data/empty/\n")
            && all.contains("data/new\\nline \\u{1b}[0m\n")
            && all.contains("52 of 52"),
        "{all}"
    );
    assert!(!home.path("out").exists());

    succeeds(home.run("cp -r data out/ --exclude many/ --exclude /data/l*"));
    assert!(!home.path("out/data/many").exists() && !home.path("out/data/link").exists());
    home.write("data/big", random(1, BIG));
    let before = describe(&home.path("out"));
    assert_eq!(list("cp -rnq data out --exclude many --exclude link"), "data/big\n");
    assert_eq!(describe(&home.path("out")), before);
}

#[test]
fn a_new_folder_is_private_and_nameless_until_a_copy_of_its_own_source_ends() {
    for source in ["data", "data/."] {
        let home = with_tree();
        fs::set_permissions(home.path("data"), Permissions::from_mode(0o750)).unwrap();
        let mode = |name: &str| home.path(name).metadata().unwrap().permissions().mode() & 0o777;
        let first =
            Process(home.eddy(&format!("cp -r {source} new --limit-rate 1MB")).spawn().unwrap());
        let temporary = std::iter::repeat_with(|| fs::read_dir(home.path("")).unwrap())
            .take(1_000_000)
            .flatten();
        let mut temporary =
            temporary.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let temporary = temporary.find(|name| name.starts_with(".new.")).unwrap();
        wait_for_bytes(&home, &format!("{temporary}/.big.eddy-part"));
        drop(first);
        assert_eq!((home.path("new").exists(), mode(&temporary)), (false, 0o700));

        succeeds(home.run(&format!("cp -r {} new", source.replace("data", "www"))));
        assert_same(&home.path("www"), &home.path("new"));
        fs::remove_dir_all(home.path("new")).unwrap();

        let sent = |name| counts(&home, &mut home.eddy(&format!("cp -r {source} {name}"))).1;
        assert!(sent("new") < sent("other"));
        assert_same(&home.path("data"), &home.path("new"));
        assert_eq!((home.leftovers(), mode("new")), (0, 0o750));
    }
}

#[test]
fn of_two_sources_with_one_name_the_first_is_copied_on_every_run() {
    let home = Home::new();
    fs::create_dir(home.path("other")).unwrap();
    home.write("other/hello.txt", "other");
    for _ in 0..2 {
        leaves_out(home.run("cp -r www/. other/. out"), 1, &["the same name"]);
        assert_eq!(home.read("out/hello.txt"), b"hello");
    }
    #[cfg(target_os = "linux")]
    leaves_out(home.run("cp /proc/version out"), 1, &["its size is 0"]);
}

#[test]
fn a_tree_of_more_than_one_window_arrives_even_beside_a_refused_one() {
    let home = Home::new();
    // Long paths fill the window with fewer entries.
    let long = vec!["n".repeat(250); 4].join("/");
    for folder in ["data/refused", "data/taken"] {
        fs::create_dir_all(home.path(&format!("{folder}/{long}"))).unwrap();
        (0..4000).for_each(|index| home.write(&format!("{folder}/{long}/{index}"), ""));
    }
    home.write("www/refused", "a file");
    leaves_out(home.run("cp -r data/. www --stats-json stats.json"), 1, &[]);
    assert_eq!(
        (&home.stats()["files"], &home.stats()["files_copied"]),
        (&8000.into(), &4000.into())
    );
    assert_same(&home.path("data/taken"), &home.path("www/taken"));
}
