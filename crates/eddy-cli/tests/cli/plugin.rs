//! `eddy plugin`, and `--plugin` on the other commands.

#[path = "../../../eddy-plugin/tests/host/assembler.rs"]
pub(crate) mod assembler;

use std::io::{BufRead, BufReader};

use rustix::process::Signal;

use crate::setup::{Home, fails, succeeds};
use assembler::assemble;

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

#[test]
fn inspect_lists_what_a_plugin_hooks_and_needs() {
    let home = Home::new();
    let report = text(succeeds(home.run("plugin inspect ack-logger")));
    for line in ["Defines   init", "After     process_frame_2", "read: ", "files: ", "write_file"] {
        assert!(report.contains(line), "{report}");
    }
    assert!(!report.contains("send: ") && !report.contains("write: "), "{report}");
    home.write("typo.wasm", assemble(&[("proces_frame_2", "(i64.const 0)")]));
    let report = text(succeeds(home.run("plugin inspect typo.wasm")));
    assert!(report.contains("proces_frame_2 (custom"), "{report}");
}

#[test]
fn what_cannot_be_loaded_is_named() {
    let home = Home::new();
    home.write("a.wasm", assemble(&[("update_rtt", "(i64.const 0)")]));
    home.write("b.wasm", home.read("a.wasm"));
    for command in
        ["plugin inspect", "sim --plugin", "serve www --plugin", "get localhost:9 --plugin"]
    {
        let run = |plugin: &str| home.run(&format!("{command} {plugin}"));
        fails(run("www/hello.txt"), 1, &["www/hello.txt is not a Core QUIC plugin"]);
        fails(run("padding"), 1, &["padding is neither a file nor", "privacy-padding"]);
        fails(run("www"), 1, &["cannot read www"]);
    }
    let sim = |flags: &str| home.run(&format!("sim --plugin a.wasm {flags}"));
    fails(sim("--plugin b.wasm"), 1, &["a.wasm and b.wasm both define update_rtt"]);
    fails(sim("--plugin-deny a.wasm=receive"), 1, &["a.wasm defines update_rtt, but lacks"]);
    fails(sim("--plugin-deny b.wasm=send"), 2, &["names b.wasm, but no --plugin does"]);
    fails(sim("--plugin-control 1=true"), 2, &["no plugin defines plugin_control_1"]);
}

#[test]
fn a_simulation_takes_plugins_controls_and_a_ceiling() {
    let home = Home::new();
    let seconds = |flags: &str| {
        let command = "sim --json --rate 50Mbit --rtt 500ms --size 1MB --plugin bdp-frame";
        let results = succeeds(home.run(&format!("{command} {flags}")));
        let results: serde_json::Value = serde_json::from_slice(&results).unwrap();
        results["flows"][0]["seconds"].as_f64().unwrap()
    };
    let resume = "--plugin-control bd00=3000000,500000";
    let (resumed, capped) =
        (seconds(resume), seconds(&format!("{resume} --plugin-max-window 30000")));
    assert!(resumed + 1.0 < capped, "{resumed} and {capped}");
}

#[test]
fn a_server_logs_to_its_folder_and_reloads_its_plugins() {
    let home = Home::new();
    home.write("mine.wasm", assemble(&[("init", "(call $print <'first>) (i64.const 0)")]));
    let mut server = home.serve("--plugin ack-logger --plugin mine.wasm --plugin-dir logs");
    let mut log = BufReader::new(server.process.0.stderr.take().unwrap()).lines();
    let mut expect = |phrase| assert!(log.any(|line| line.unwrap().contains(phrase)));
    let get = |flags: &str| home.run(&format!("get -k {}hello.txt {flags}", server.url));

    let output = get("--plugin mine.wasm");
    assert!(text(output.stderr.clone()).contains("eddy: mine.wasm: first\n"));
    assert_eq!(succeeds(output), b"hello");
    expect("mine.wasm: first");
    let file = std::fs::read_dir(home.path("logs")).unwrap().next().unwrap().unwrap();
    assert!(std::fs::read_to_string(file.path()).unwrap().contains("space=initial"));

    home.write("mine.wasm", "half a file");
    server.process.signal(Signal::HUP);
    expect("keeping the running configuration: mine.wasm");
    assert_eq!(succeeds(get("")), b"hello");

    home.write("mine.wasm", assemble(&[("init", "(call $print <'second>) (i64.const 0)")]));
    server.process.signal(Signal::HUP);
    expect("reloaded the configuration");
    assert_eq!(succeeds(get("")), b"hello");
    expect("mine.wasm: second");
}

#[test]
fn a_scenario_gives_each_flow_and_end_its_own_plugins() {
    let home = Home::new();
    let body = "(call $print <'here>) (i64.const 0)";
    ["a", "b"]
        .iter()
        .for_each(|name| home.write(&format!("www/{name}.wasm"), assemble(&[("init", body)])));
    let flows =
        "[[flow]]\nplugin = 'a.wasm'\n[[flow]]\nserver_plugin = ['b.wasm', 'newreno']\n[[flow]]";
    home.write("www/net.toml", flows);
    let run = home.run("sim www/net.toml --size 9kB --plugin-max-window 1MB");
    let printed = text(run.stderr.clone());
    assert_eq!(
        ["a.wasm: here", "b.wasm: here"].map(|it| printed.matches(it).count()),
        [2, 1],
        "{printed}"
    );
    succeeds(run);
}

#[test]
fn a_simulations_qlog_has_the_plugins_frames_and_those_after_them() {
    for version in ["v1", "reverso"] {
        let home = Home::new();
        let mut sim =
            home.eddy(&format!("sim --size 300kB --plugin dummy-frame --quic-version {version}"));
        succeeds(sim.env("QLOGDIR", home.path("logs")).output().unwrap());
        let logs = std::fs::read_dir(home.path("logs")).unwrap().map(|it| it.unwrap().path());
        let file = succeeds(home.eddy("qlog").args(logs).output().unwrap());
        let file: serde_json::Value = serde_json::from_slice(&file).unwrap();
        let frames = |side: &str, name: &str| -> Vec<_> {
            let mut traces = file["traces"].as_array().unwrap().iter();
            let events = &traces.find(|it| it["vantage_point"]["type"] == side).unwrap()["events"];
            let packets = events.as_array().unwrap().iter().filter(|it| it["name"] == name);
            packets.flat_map(|it| it["data"]["frames"].as_array().unwrap()).collect()
        };
        for frames in [
            frames("server", "transport:packet_sent"),
            frames("client", "transport:packet_received"),
        ] {
            assert!(
                frames.iter().filter(|it| it["raw_frame_type"] == 0xd0d0).count() >= 3,
                "{version}"
            );
            let data = frames.iter().filter(|it| it["frame_type"] == "stream");
            assert_eq!(
                data.map(|it| it["length"].as_u64().unwrap()).sum::<u64>(),
                300_000,
                "{version}"
            );
        }
    }
    fails(Home::new().run("qlog www/hello.txt"), 1, &["hello.txt", "line 1 is no record"]);
}
