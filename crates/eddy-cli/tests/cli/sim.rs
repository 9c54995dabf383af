//! `eddy sim`.

use eddy_sim::quic::congestion::Algorithm;
use serde_json::Value;

use crate::setup::{Home, fails, succeeds};

fn json(home: &Home, arguments: &str) -> Value {
    serde_json::from_slice(&succeeds(home.run(&format!("sim --stats-json - {arguments}")))).unwrap()
}

#[test]
fn a_run_gives_a_summary_json_and_a_plot() {
    let home = Home::new();
    let run =
        "sim --preset usa --size 200kB --flows 2 --cc bbr --stats-json run.json --plot run.svg";
    let summary = String::from_utf8(succeeds(home.run(run))).unwrap();
    for phrase in ["RTT 50 ms", "random loss 2 %", "2: bbr, reverso", "200 kB", "complete", "Jain"]
    {
        assert!(summary.contains(phrase), "{summary}");
    }
    let results: Value = serde_json::from_slice(&home.read("run.json")).unwrap();
    let samples = results["flows"][1]["samples"].as_array().unwrap();
    assert_eq!(samples.last().unwrap()["bytes"], 200_000);
    let plot = String::from_utf8(home.read("run.svg")).unwrap();
    // Each flow's colour is in the legend and in three panels.
    assert_eq!(["#0072B2", "#D55E00"].map(|colour| plot.matches(colour).count()), [4, 4]);
}

#[test]
fn flags_override_the_file_and_a_seed_repeats_the_run() {
    let home = Home::new();
    home.write(
        "net.toml",
        "[link]\nrtt = '10ms'\nloss = '5%'\n[[flow]]\nsize = '300kB'\ncc = 'bbr'",
    );
    let runs = [1, 1, 2]
        .map(|seed| json(&home, &format!("net.toml --cc newreno --zero-rtt --seed {seed}")));
    assert!(runs[0] == runs[1] && runs[0]["flows"] != runs[2]["flows"]);
    let flow = &runs[0]["flows"][0];
    assert!(flow["cc"] == "newreno" && flow["bytes"] == 300_000 && flow["zero_rtt"] == true);
}

#[test]
fn a_trace_a_policer_and_cross_traffic_show_in_the_results() {
    let home = Home::new();
    home.write("link.trace", "1\r\n");
    let flags = "--trace link.trace --policer 2Mbit --cross-traffic 1Mbit --size 300kB";
    let summary = String::from_utf8(succeeds(home.run(&format!("sim {flags}")))).unwrap();
    for phrase in ["12 Mbit/s on average", "policed", "packets of cross traffic"] {
        assert!(summary.contains(phrase), "{summary}");
    }
    let results = json(&home, flags);
    assert_eq!(results["flows"][0]["cc"], Algorithm::default().to_string());
    for key in ["policed", "mean_queue_delay_ms", "cross_packets"] {
        assert!(results["down"][key].as_f64().unwrap() > 0.0, "{key}");
    }
}

#[test]
fn bad_settings_are_named() {
    let home = Home::new();
    home.write("net.toml", "[link]\n\nloss = 5");
    fails(home.run("sim net.toml"), 2, &["net.toml:3: ", "loss: expected a percentage"]);
    fails(home.run("sim --burst-loss 5"), 2, &["--burst-loss: expected a percentage"]);
    fails(home.run("sim --trace net.toml"), 2, &["--trace: net.toml:1: expected whole milli"]);
    fails(home.run("sim missing.toml"), 1, &["cannot read missing.toml"]);
    fails(home.run("sim /dev/zero"), 2, &["over 1 MiB"]);
}

#[test]
fn a_dead_connection_fails_the_command_and_names_the_seed() {
    let output = Home::new().run("sim --outage 0.2s..1h --seed 9");
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(6));
    assert!(message.contains("flow 1 failed") && message.contains("--seed 9 replays"), "{message}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("lost in outages"));
}

#[test]
fn seeds_give_percentiles_of_the_runs_that_each_seed_gives_alone() {
    let (home, flags) = (Home::new(), "--preset india --workload search");
    let mut alone = [5, 6].map(|seed| {
        json(&home, &format!("{flags} --seed {seed}"))["flows"][0]["latency_ms"].as_f64().unwrap()
    });
    alone.sort_by(f64::total_cmp);
    let latency = &json(&home, &format!("{flags} --seed 5 --seeds 2 --plot cdf.svg"))["series"][0]
        ["latency_ms"];
    assert!(
        alone[0] < alone[1]
            && (latency["p50"].as_f64().unwrap() - alone[0].midpoint(alone[1])).abs() < 1e-6
    );
    assert!(String::from_utf8(home.read("cdf.svg")).unwrap().contains("Share of runs"));
}

#[test]
fn a_sweep_gives_a_table_a_line_for_each_run_and_a_plot() {
    let home = Home::new();
    let run =
        "sim --size 5kB --flows 2 --seeds 3 --sweep rtt=20ms,200ms --csv runs.csv --plot rtt.svg";
    let text = String::from_utf8(succeeds(home.run(run))).unwrap();
    assert!(text.starts_with("By rtt, seeds 0 to 2\n") && text.contains("200ms, flow 2"), "{text}");
    let csv = String::from_utf8(home.read("runs.csv")).unwrap();
    let lines: Vec<Vec<_>> = csv.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(
        (lines.len(), lines[0][6], &lines[12][..6]),
        (13, "latency_ms", &["1", "rtt", "200ms", "2", "2", "true"][..])
    );
    assert!((400.0..500.0).contains(&lines[12][6].parse::<f64>().unwrap()), "{csv}");
    assert!(String::from_utf8(home.read("rtt.svg")).unwrap().contains("rtt (ms)"));
    fails(home.run("sim --sweep rtt=20ms,7"), 2, &["--sweep: expected a time"]);
    fails(home.run("sim --sweep speed=1"), 2, &["the name of a setting"]);
}

#[test]
fn a_run_that_is_cut_off_counts_as_the_slowest() {
    let run = "sim --preset india --workload search --seeds 10 --duration 1.3s --json";
    let json: serde_json::Value = serde_json::from_slice(&succeeds(Home::new().run(run))).unwrap();
    let (series, latency) = (&json["series"][0], &json["series"][0]["latency_ms"]);
    assert!((1..10).contains(&series["incomplete"].as_u64().unwrap()), "{json}");
    assert!(latency["runs"] == 10 && latency["p1"].is_f64() && latency["p99"].is_null(), "{json}");
}

#[test]
fn a_sweep_of_presets_keeps_the_flags_and_names_its_logs() {
    let home = Home::new();
    let mut sweep = home.eddy("sim --size 5kB --rtt 300ms --sweep preset=lan,wifi --csv -");
    let csv = String::from_utf8(succeeds(sweep.env("QLOGDIR", "logs").output().unwrap())).unwrap();
    let latencies = csv.lines().skip(1).map(|line| line.split(',').nth(6).unwrap().parse::<f64>());
    assert_eq!(latencies.filter(|it| it.as_ref().is_ok_and(|&ms| ms > 600.0)).count(), 2, "{csv}");
    let mut logs = home.path("logs").read_dir().unwrap().map(|it| it.unwrap().file_name());
    assert!(logs.any(|name| name.to_string_lossy().ends_with("-wifi-seed0-flow1-server.sqlog")));
    fails(home.run("sim --preset usa --sweep preset=lan"), 2, &["would replace the links"]);
}

#[cfg(feature = "plugins")]
#[test]
fn a_controller_that_is_a_plugin_is_named_and_so_is_its_failure() {
    let home = Home::new();
    home.write(
        "bad.wasm",
        crate::plugin::assembler::assemble(&[("congestion_on_ack", "unreachable")]),
    );
    let text = |run| String::from_utf8(succeeds(home.run(run))).unwrap();
    assert!(
        text("sim --size 5kB --plugin bad.wasm")
            .contains("1: plugin bad.wasm, reverso (a plugin failed)")
    );
    assert!(text("sim --size 5kB --plugin bad.wasm --csv -").ends_with(",true\n"));
    let sweep = home.run("sim --size 5kB --plugin bad.wasm --sweep cc=bbr");
    assert!(
        String::from_utf8_lossy(&sweep.stderr).contains("cc has no effect")
            && !sweep.status.success()
    );
}

#[test]
fn a_short_study_writes_its_table_and_its_plots() {
    let home = Home::new();
    let table = succeeds(home.run("sim study multipath --only defaults --points 1 --size 1MB"));
    assert!(String::from_utf8(table).unwrap().contains("times the ideal"));
    assert!(
        ["results.csv", "defaults.svg"]
            .iter()
            .all(|it| home.path("multipath-study").join(it).exists())
    );
}
