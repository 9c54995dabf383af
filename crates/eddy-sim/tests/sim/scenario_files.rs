//! Scenario files, good and bad.

use std::path::Path;

use eddy_sim::quic::congestion::Algorithm;
use eddy_sim::text::{Description, PRESETS, SETTINGS};
use eddy_sim::{CoDel, CrossTraffic, Policer, Rebind, Scenario, Trace};

use crate::pair::{MBIT, ms};

const EXAMPLE: &str = include_str!("../../scenarios/competing.toml");
const TRACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/steps.trace");

fn scenario(file: impl AsRef<[u8]>) -> Scenario {
    Description::from_toml(file.as_ref()).unwrap().scenario()
}

#[test]
fn the_example_says_what_it_seems_to() {
    let Scenario { seed, down, up, flows, rebinds, duration, .. } = scenario(EXAMPLE);
    assert_eq!((seed, duration, rebinds), (1, ms(30_000), vec![Rebind::Port(ms(12_000))]));
    assert_eq!(
        (down.rate, down.delay, down.queue, down.loss),
        (Some(50 * MBIT), ms(20), 500_000, 0.0)
    );
    assert_eq!((up.rate, up.delay, up.queue, up.loss), (Some(10 * MBIT), ms(20), 100_000, 0.005));
    assert_eq!(
        [down.outages, up.outages].concat(),
        [ms(20_000)..ms(20_500), ms(20_000)..ms(20_500)]
    );
    assert_eq!((flows[0].size, flows[1].start, flows[1].zero_rtt), (u64::MAX, ms(5000), true));
    let algorithms = Description::from_toml(EXAMPLE.as_bytes()).unwrap().algorithms();
    assert_eq!(algorithms, [Algorithm::Cubic, Algorithm::Bbr]);
}

#[test]
fn settings_of_several_parts_say_what_they_seem_to() {
    let Scenario { down, up, .. } = scenario(include_str!("../../scenarios/changing.toml"));
    assert_eq!(down.rate_changes, [(ms(10_000), 5 * MBIT), (ms(15_000), 50 * MBIT)].into());
    assert_eq!((down.codel, up.codel), (Some(CoDel::default()), None));
    assert_eq!(up.policer, Some(Policer::new(2 * MBIT, 50_000)));
    let mut source = CrossTraffic::on_off(20 * MBIT, ms(1000), ms(2000));
    source.during = ms(20_000)..ms(30_000);
    assert_eq!(down.cross_traffic, [source]);

    let link = scenario("[link]\naqm = 'CoDel noecn target 1 ms'\npolicer = '8Mbit'").down;
    assert_eq!(
        link.codel.map(|it| (it.target, it.interval, it.ecn)),
        Some((ms(1), ms(100), false))
    );
    assert_eq!(link.policer, Some(Policer::new(8 * MBIT, 100_000)));
}

#[test]
fn a_refused_source_of_cross_traffic_changes_neither_direction() {
    let file = format!("[up]\ncross_traffic = {:?}", ["1Mbit"; 16]);
    let mut description = Description::from_toml(file.as_bytes()).unwrap();
    let error = description.set("cross_traffic", "1Mbit").unwrap_err();
    assert!(error.to_string().contains("at most 16"), "{error}");
    assert_eq!(description.scenario().down.cross_traffic, []);
}

#[test]
fn a_trace_is_found_beside_its_scenario_and_sizes_the_queue() {
    let file = b"[link]\ntrace = 'steps.trace'\nqueue = '1s'\n[up]\nrate = '1Mbit'";
    let description = Description::from_toml_in(file, Path::new(TRACE).parent().unwrap());
    let Scenario { down, up, .. } = description.unwrap().scenario();
    assert_eq!((down.trace.map(|it| it.mean_rate()), down.queue), (Some(7_200_000), 900_000));
    assert_eq!((up.trace, up.rate), (None, Some(MBIT)));
}

#[test]
fn a_trace_reads_the_same_however_it_is_saved_and_a_bad_one_gets_its_line() {
    let trace = Trace::new([0, 5, 5, 12].map(ms));
    for file in ["0\n5\n5\n12\n", "\u{feff}0\r\n5\r\n\r\n 5\t\r\n12"] {
        assert_eq!(Trace::from_mahimahi(file.as_bytes()).ok(), trace, "{file:?}");
    }
    let cases = [
        ("1\n\n2.5\n", 3, "expected whole milliseconds"),
        ("1700000000000", 1, "up to 24 hours"),
        ("1\n7\n6", 3, "goes back from 7 to 6 ms"),
        ("0\n0\n", 2, "no time after 0"),
        ("", 1, "no time after 0"),
    ];
    for (file, line, cause) in cases {
        let error = Trace::from_mahimahi(file.as_bytes()).unwrap_err();
        assert!(error.line == line && error.cause.contains(cause), "{file:?}: {error}");
    }
}

#[test]
fn it_reads_the_same_as_windows_saves_it() {
    let windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = [b"# Z\xfcrich\n", EXAMPLE.as_bytes()].concat();
    for file in [windows.into_bytes(), utf16, latin1] {
        assert_eq!(format!("{:?}", scenario(file)), format!("{:?}", scenario(EXAMPLE)));
    }
}

#[test]
fn the_particular_overrides_the_general_wherever_it_stands() {
    let scenario = scenario("preset = 'usa'\n[down]\nloss = '5%'\n[link]\nloss = '3%'");
    assert_eq!((scenario.down.loss, scenario.up.loss, scenario.up.delay), (0.05, 0.03, ms(25)));
}

#[test]
fn the_presets_include_the_three_regions() {
    let link = |name| scenario(format!("preset = '{name}'")).down;
    let regions = ["south-korea", "usa", "india"].map(link).map(|it| (2 * it.delay, it.loss));
    assert_eq!(regions, [(ms(38), 0.01), (ms(50), 0.02), (ms(188), 0.08)]);
    for preset in PRESETS {
        let report = scenario(format!("preset = '{}'\n[[flow]]\nsize = '50kB'", preset.name)).run();
        assert!(report.unwrap().flows[0].complete, "{}", preset.name);
    }
}

#[test]
fn every_listed_setting_has_an_effect() {
    let shown = |it: &Description| format!("{:?} {:?}", it.scenario(), it.plugins());
    let usual = shown(&Description::default());
    for setting in SETTINGS {
        let values = ["7ms", "7%", "7Mbit", "7", "7000", "7s..8s", "true", "bbr", "v2", "usa"];
        let values = [&values[..], &["7Mbit at 7s", "codel", TRACE, "page", "redundant"]].concat();
        let mut description = Description::default();
        assert!(
            values.iter().any(|value| description.set(setting.name, value).is_ok()),
            "{setting:?}"
        );
        assert_ne!(shown(&description), usual, "{setting:?}");
    }
}

#[test]
fn a_bad_file_gets_its_line_and_the_cause() {
    let cases = [
        ("seed = 1\n[link\n", 2, "expected `]`"),
        ("[link]\n\nrate = 10Mbit # fast", 3, "needs quotes: \"10Mbit\""),
        ("[link]\nrate = 10", 2, "rate: expected a rate"),
        ("[link]\nloss = 0.01", 2, "loss: expected a percentage"),
        ("[link]\nqueue = 25", 2, "queue: expected a size"),
        ("[link]\nrtt = '1s'\nrtt = '2s'", 3, "duplicate key"),
        ("[link]\nrtt = '1s'\ndelay = '2s'", 3, "delay: rtt has set this already"),
        ("[up]\nbandwidth = '1Mbit'", 2, "unknown setting \"bandwidth\": expected one of rate,"),
        ("[link]\nseed = 1", 2, "seed belongs at the top"),
        ("\nrate = '1Mbit'", 2, "rate belongs under [link]"),
        ("[link]\noutage = [\n'1s..2s',\n'2s..1s']", 4, "outage: expected a period"),
        ("[link]\nmtu = [1500]", 2, "expected one value, found array"),
        ("[[path]]\nrtt = '1s'\nseed = 1", 3, "seed belongs at the top"),
        ("[[path]]\npreset = 'wifi-mobile'", 2, "a preset with one path"),
        ("path = ['usa', '']", 1, "path: expected one of south-korea"),
        ("path = 'usa size=1MB'", 1, "path: expected a link's setting"),
        ("path = 'rtt=1'", 1, "path: rtt: expected a time"),
        ("[[flow]]\nworkload = 'page of 0'", 2, "workload: expected a whole number"),
        ("[[flow]]\nworkload = 'video for'", 2, "workload: expected a time"),
        ("preset = 'mars'", 1, "one of south-korea, usa"),
        ("[[flow]]\n[[flow]]\ncc = 'vegas'", 3, "cubic, newreno, bbr, found \"vegas\""),
        ("[link]\nrate_change = '5s'", 2, "rate_change: expected a rate and a time"),
        ("[link]\nrate_change = '1Mbit at 1s at 2s'", 2, "expected a rate and a time"),
        ("[link]\nrate = '1Mbit'\ntrace = 'x'", 3, "trace: rate has set this already"),
        ("[down]\ntrace = 'no such file'", 2, "trace: cannot read no such file"),
        ("[link]\naqm = 'fq_codel'", 2, "aqm: expected none or codel"),
        ("[link]\naqm = 'codel noecn 5ms'", 2, "aqm: expected none or codel"),
        ("[link]\naqm = 'codel interval 0'", 2, "expected a time above zero"),
        ("[link]\npolicer = '1Mbit burst 10'", 2, "policer: expected 1500 to"),
        ("[link]\ncross_traffic = '1Mbit on 1s'", 2, "both of on and off"),
        ("[[flow]]\nflows = 60\n[[flow]]\nflows = 60", 3, "120 flows"),
        ("flow = []", 1, "there must be a flow"),
        ("", 1, "no settings"),
        ("link = 5", 1, "expected a table"),
    ];
    for (file, line, cause) in cases {
        let error = Description::from_toml(file.as_bytes()).unwrap_err();
        assert!(error.line == line && error.cause.contains(cause), "{file:?}: {error}");
    }
}

#[test]
fn no_damage_to_a_file_panics() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut file = EXAMPLE.as_bytes().to_vec();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..file.len());
            file[at] = rng.u8(..);
        }
        match Description::from_toml(&file) {
            Ok(description) => assert!(!description.scenario().flows.is_empty()),
            Err(error) => assert!(error.line <= file.split(|&byte| byte == b'\n').count()),
        }
    }
}

#[test]
fn a_path_is_the_same_as_a_table_and_in_words() {
    let table = "[[path]]\nrtt = '80 ms'\npreset = 'mobile'\nrate_change = '1Mbit at 5s'";
    let words = "path = 'mobile rtt=80 ms rate-change=1Mbit at 5s'";
    let [table, words] = [table, words].map(|file| scenario(file).more_paths);
    assert_eq!(format!("{table:?}"), format!("{words:?}"));
    assert_eq!((table[0].up.delay, table[0].up.rate), (ms(40), Some(30_000_000)));
}

#[test]
fn wifi_and_mobile_together_beat_wifi_under_a_scheduler_that_uses_both() {
    let time = |file: &str| {
        scenario(format!("{file}\nsize = '50MB'")).run().unwrap().flows[0].latency.unwrap()
    };
    let alone = time("preset = 'wifi'\n[[flow]]");
    assert!(time("preset = 'wifi+mobile'\n[[flow]]") < alone.mul_f64(0.85));
    assert!(
        time("preset = 'wifi+mobile'\n[[flow]]\nscheduler = 'redundant'") > alone.mul_f64(0.85)
    );
}

#[test]
fn a_video_outlasts_one_of_two_paths_and_stalls_on_a_link_below_its_bitrate() {
    let report = scenario(include_str!("../../scenarios/commute.toml")).run().unwrap();
    let flow = &report.flows[0];
    assert_eq!((flow.complete, flow.received, flow.rebuffer_rate), (true, 30_000_000, Some(0.0)));
    assert!(report.more_paths[0][0].datagrams > 10_000 && flow.latency < Some(ms(1000)));

    let slow =
        scenario("[link]\nrate = '1Mbit'\n[[flow]]\nworkload = 'video 2Mbit'").run().unwrap();
    assert!((0.45..0.55).contains(&slow.flows[0].rebuffer_rate.unwrap()));
}

#[test]
fn a_page_takes_a_round_trip_more_than_its_document_and_a_returning_client_one_less() {
    let round_trips = |flow: &str| {
        let report =
            scenario(format!("[link]\nrtt = '1s'\n[[flow]]\nsize = '4kB'\n{flow}")).run().unwrap();
        assert_eq!(report.flows[0].received, 4000);
        report.flows[0].latency.unwrap().as_secs()
    };
    let flows =
        ["workload = 'search'", "workload = 'search'\nzero_rtt = true", "workload = 'page of 9'"];
    assert_eq!(flows.map(round_trips), [2, 1, 3]);
}
