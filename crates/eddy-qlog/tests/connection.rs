//! Logs real connections, and reads the files back with Cloudflare's `qlog` crate.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use eddy_core::observe::ObserverFactory;
use eddy_core::{ConnectionId, Side, Stats, TransportConfig, VarInt, Version};
use eddy_qlog::{Qlog, Qvis};
use eddy_sim::http3::{Answer, Get, Http3};
use eddy_sim::transfer::{Download, Serve};
use eddy_sim::{Link, Simulation};
use qlog::events::quic::QuicFrame;
use qlog::events::{Event, EventData};
use qlog::reader::{self, QlogSeqReader};
use serde_json::Value;

const SIZE: u64 = 3_000_000;
/// Tries to end its string and its record, and to start another.
const REASON: &str = "bye\"}}\n\x1e{\"time\":0,\"name\":\"forged\"}\x1b[2J";
/// What the crate's documentation names as beyond the schema.
const EXTENSIONS: [&str; 7] = [
    "path_id",
    "encoded_ack_delay",
    "name",
    "sequence_number",
    "ack_eliciting_threshold",
    "max_ack_delay_us",
    "reordering_threshold",
];

/// A download over a bad link, with key updates and a new address halfway. Returns the counters
/// of the client and the server.
fn download(qlog: Qlog, version: Version, halfway: impl FnOnce()) -> [Stats; 2] {
    let address = |text: &str| text.parse::<SocketAddr>().unwrap();
    let (from, to) = (address("192.0.2.1:1024"), address("192.0.2.2:443"));
    let mut link = Link::new(100_000_000, Duration::from_millis(10));
    (link.loss, link.corrupt) = (0.005, 0.005);
    let mut transport = TransportConfig::default();
    transport.observer = Some(Arc::new(qlog));
    transport.key_update_interval = Some(500);
    transport.congestion = Arc::new(eddy_core::congestion::Algorithm::Bbr);

    let mut sim = Simulation::new(1);
    let access = sim.network().add_duplex(link);
    sim.add_host(from, access);
    let host = sim.add_host(to, Default::default());
    let (mut client, mut server) = (sim.tls().client(), sim.tls().server());
    (client.versions, client.transport) = (vec![version], Arc::new(transport));
    (client.first_version, server.transport) = (version, client.transport.clone());
    sim.listen(host, server, Serve::default);
    let node = sim.connect(from, to, client, Download::new([SIZE]));

    let limit = Duration::from_secs(60);
    sim.run_until(limit, |sim| sim.application::<Download>(node).received() > SIZE / 2).unwrap();
    sim.network().rebind(from, address("192.0.2.1:2048"));
    halfway();
    sim.run_until(limit, |sim| sim.application::<Download>(node).is_done()).unwrap();
    sim.act(node, |cx| cx.connection.close(cx.now(), VarInt::from_u32(7), REASON.as_bytes()));
    sim.run_for(Duration::from_secs(5)).unwrap();
    [node, sim.accepted(host)[0]].map(|node| sim.connection(node).stats())
}

fn files(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The reader ignores fields that it does not know, so a misspelt one would pass unnoticed.
fn assert_nothing_ignored(written: &Value, read: &Value, record: &str) {
    match written {
        Value::Object(fields) => {
            for (key, value) in fields {
                match read.get(key) {
                    Some(kept) => assert_nothing_ignored(value, kept, record),
                    None => assert!(EXTENSIONS.contains(&&**key), "{key} is ignored in {record}"),
                }
            }
        }
        Value::Array(items) => (items.iter().zip(read.as_array().unwrap()))
            .for_each(|(item, kept)| assert_nothing_ignored(item, kept, record)),
        _ => {}
    }
}

struct Log {
    group_id: String,
    events: Vec<Event>,
    names: Vec<String>,
}

impl Log {
    /// The reader skips what it cannot parse, so its events are matched with the file's records.
    fn read(dir: &Path, side: &str) -> Self {
        let ending = format!("-{side}.sqlog");
        let path = files(dir).into_iter().find(|it| it.to_string_lossy().ends_with(&ending));
        let text = fs::read_to_string(path.as_ref().unwrap()).unwrap();
        let mut reader = QlogSeqReader::with_file(path.unwrap()).unwrap();
        let group_id = reader.qlog.trace.common_fields.clone().unwrap().group_id.unwrap();
        let (mut events, mut names) = (Vec::new(), Vec::new());
        assert_eq!(text.lines().count(), text.matches('\x1e').count());
        for line in text.lines().skip(1) {
            let written: Value = serde_json::from_str(line.strip_prefix('\x1e').unwrap()).unwrap();
            let Some(reader::Event::Qlog(event)) = reader.next() else { panic!("unread: {line}") };
            let read = serde_json::to_value(&event).unwrap();
            assert_eq!((&read["time"], &read["name"]), (&written["time"], &written["name"]));
            assert_nothing_ignored(&written, &read, line);
            names.push(written["name"].as_str().unwrap().replace("quic:", ""));
            events.push(event);
        }
        assert!(events.is_sorted_by(|a, b| a.time <= b.time));
        Self { group_id, events, names }
    }

    fn count(&self, name: &str) -> u64 {
        self.names.iter().filter(|found| *found == name).count() as u64
    }

    /// The packets sent, but for those that loss recovery, and so the statistics, leave out.
    fn tracked_packets(&self) -> u64 {
        use QuicFrame::{ConnectionClose, PathChallenge, PathResponse};
        let is_untracked = |frame: &QuicFrame| {
            matches!(frame, ConnectionClose { .. } | PathChallenge { .. } | PathResponse { .. })
        };
        let is_tracked = |event: &&Event| match &event.data {
            EventData::QuicPacketSent(packet) => !packet.frames.iter().flatten().any(is_untracked),
            _ => false,
        };
        self.events.iter().filter(is_tracked).count() as u64
    }

    /// The stream bytes sent and received.
    fn stream_bytes(&self) -> [u64; 2] {
        let mut totals = [0; 2];
        for event in &self.events {
            let (total, frames) = match &event.data {
                EventData::QuicPacketSent(packet) => (&mut totals[0], &packet.frames),
                EventData::QuicPacketReceived(packet) => (&mut totals[1], &packet.frames),
                _ => continue,
            };
            for frame in frames.as_ref().unwrap() {
                if let QuicFrame::Stream { raw: Some(raw), .. } = frame {
                    *total += raw.payload_length.unwrap();
                }
            }
        }
        totals
    }

    fn find<T>(&self, pick: impl Fn(&EventData) -> Option<T>) -> Option<T> {
        self.events.iter().find_map(|event| pick(&event.data))
    }
}

/// Each end logs what the other does, and no token.
fn check_parameters(logs: [&Log; 2]) {
    let [client, server] = logs.map(|log| {
        let sets = log.events.iter().filter_map(|event| match &event.data {
            EventData::QuicParametersSet(it) => Some(serde_json::to_value(it).unwrap()),
            _ => None,
        });
        let split =
            |mut set: Value| (set.as_object_mut().unwrap().remove("initiator").unwrap(), set);
        sets.map(split).unzip::<_, _, Vec<_>, Vec<_>>()
    });
    assert_eq!([client.0, server.0], [["local", "remote"], ["remote", "local"]]);
    assert_eq!(client.1, server.1);
    assert_eq!(client.1[1]["initial_max_data"], 8 << 20);
    assert!(client.1[1]["stateless_reset_token"].is_null());
}

fn check_old_form(dir: &Path, logs: [&Log; 2]) {
    use qlog_03::events::quic::QuicFrame::Stream;
    use qlog_03::events::{Event, EventData::*};
    let (mut output, mut paths) = (Vec::new(), files(dir));
    paths.sort_by_key(|path| path.to_string_lossy().ends_with("server.sqlog"));
    let mut qvis = Qvis::new(&mut output);
    paths.iter().for_each(|path| qvis.add("\"", &fs::read(path).unwrap()[..]).unwrap());
    qvis.finish().unwrap();
    let file: Value = serde_json::from_slice(&output).unwrap();
    assert_eq!(file["qlog_version"], "0.3");
    for (index, log) in logs.into_iter().enumerate() {
        let (events, mut bytes) = (file["traces"][index]["events"].as_array().unwrap(), [0; 2]);
        assert_eq!(events.len(), log.events.len());
        let is_shown = |it: &&Value| {
            ["transport:pa", "recovery:"]
                .iter()
                .any(|name| it["name"].as_str().unwrap().starts_with(name))
                && it["name"] != "transport:packet_dropped"
        };
        for event in events.iter().filter(is_shown) {
            let read: Event =
                serde_json::from_value(event.clone()).unwrap_or_else(|e| panic!("{e}: {event}"));
            let (total, frames) = match read.data {
                PacketSent(packet) => (&mut bytes[0], packet.frames.unwrap().to_vec()),
                PacketReceived(packet) => (&mut bytes[1], packet.frames.unwrap()),
                _ => continue,
            };
            *total += frames
                .iter()
                .map(|it| if let Stream { length, .. } = it { *length } else { 0 })
                .sum::<u64>();
        }
        assert_eq!(bytes, log.stream_bytes());
    }
}

#[test]
fn only_a_log_is_turned_into_the_old_form_and_its_last_record_may_be_cut() {
    let add =
        |log: &str| Qvis::new(Vec::new()).add("", log.as_bytes()).map_err(|it| it.to_string());
    let start = "\x1e{\"file_schema\":\"\"}\n";
    assert_eq!(add(&format!("{start}\x1e{{\"time\":")), Ok(()));
    for wrong in ["", "{}\n", "\x1e[]\n", "text\n"] {
        assert!(add(wrong).unwrap_err().starts_with("line 1 "), "{wrong}");
    }
    for wrong in ["7", "{}", r#"{"name":"a:b","data":{"frames":[1]}}"#] {
        assert!(
            add(&format!("{start}\x1e{wrong}\n")).unwrap_err().starts_with("line 2 "),
            "{wrong}"
        );
    }
}

#[test]
fn http3_is_logged_without_the_paths_of_its_requests() {
    let (dir, mut sim) = (tempfile::tempdir().unwrap(), Simulation::new(1));
    let [from, to] = ["192.0.2.1:1024", "192.0.2.2:443"].map(|text| text.parse().unwrap());
    let [_, host] = [from, to].map(|address| sim.add_host(address, Default::default()));
    let (mut client, mut server) = (sim.tls().client(), sim.tls().server());
    Arc::make_mut(&mut client.transport).observer = Some(Arc::new(Qlog::new(&dir).unwrap()));
    server.transport = client.transport.clone();
    sim.listen(host, server, || Http3::new(Answer::default(), Default::default()));
    let node = sim.connect(from, to, client, Http3::new(Get::new([123_456]), Default::default()));
    let is_done = |sim: &Simulation| sim.application::<Http3<Get>>(node).handler.is_done();
    sim.run_until(Duration::from_secs(9), is_done).unwrap();
    drop(sim);
    for (side, request, response) in
        [("client", "created", "parsed"), ("server", "parsed", "created")]
    {
        let log = Log::read(dir.path(), side);
        let frames = |verb: &str| -> Vec<Value> {
            let events = log.events.iter().map(|it| serde_json::to_value(it).unwrap());
            events
                .filter(|it| it["name"] == format!("http3:frame_{verb}"))
                .map(|it| it["data"]["frame"].clone())
                .collect()
        };
        let (request, response) = (&frames(request)[0]["headers"], frames(response));
        assert_eq!(
            [&request[0]["value"], &request[3]["name"], &request[3]["value"]],
            ["GET", ":path", "[redacted]"]
        );
        assert_eq!(response[0]["headers"][0]["value"], "200");
        let content = response[1..].iter().map(|it| it["raw"]["payload_length"].as_u64().unwrap());
        assert_eq!((content.sum::<u64>(), log.count("http3:parameters_set")), (123_456, 2));
    }
}

fn check_logs(version: Version) {
    let dir = tempfile::tempdir().unwrap();
    let stats = download(Qlog::new(dir.path()).unwrap(), version, || {});
    assert_eq!(files(dir.path()).len(), 2);
    let [client, server] = ["client", "server"].map(|side| Log::read(dir.path(), side));
    assert_eq!(client.group_id, server.group_id);
    for (log, stats) in [&client, &server].into_iter().zip(&stats) {
        assert_eq!(log.tracked_packets(), stats.paths[0].packets.sent);
        assert_eq!(log.count("packet_lost"), stats.paths[0].packets.lost);
        assert_eq!(log.count("key_updated"), 2 * stats.key_updates);
        assert_eq!(log.stream_bytes(), [stats.stream_bytes_sent, stats.stream_bytes_received]);
        for name in ["connection_started", "alpn_information", "connection_closed"] {
            assert_eq!(log.count(name), 1, "{name}");
        }
        let chosen = log.find(|data| match data {
            EventData::QuicVersionInformation(it) => it.chosen_version.clone(),
            _ => None,
        });
        assert_eq!(u32::from_str_radix(&chosen.unwrap(), 16), Ok(version.number()));
    }
    assert!(client.count("packet_dropped") > 0);
    check_parameters([&client, &server]);
    let states = server.events.iter().filter_map(|event| match &event.data {
        EventData::QuicCongestionStateUpdated(it) => Some(&*it.new),
        _ => None,
    });
    assert_eq!(states.take(2).collect::<Vec<_>>(), ["startup", "drain"]);
    check_old_form(dir.path(), [&client, &server]);
    for name in
        ["packet_lost", "recovery_metrics_updated", "mtu_updated", "key_updated", "tuple_assigned"]
    {
        assert!(server.count(name) > 0, "{name}");
    }
    let close = server.find(|data| match data {
        EventData::QuicConnectionClosed(it) => it.error_code.zip(it.reason.clone()),
        _ => None,
    });
    assert_eq!(close, Some((7, REASON.to_owned())));
}

#[test]
fn every_record_is_read_under_v1() {
    check_logs(Version::V1);
}

#[test]
fn every_record_is_read_under_reverso() {
    check_logs(Version::Reverso);
}

/// The warnings that `tracing` gets during `work`.
fn warnings_of(work: impl FnOnce()) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(file.reopen().unwrap());
    tracing::subscriber::with_default(subscriber.finish(), work);
    fs::read_to_string(file).unwrap()
}

#[test]
fn a_lost_folder_gets_one_warning_and_the_download_goes_on() {
    let dir = tempfile::tempdir().unwrap();
    let folder = dir.path().join("new/folder");
    let qlog = Qlog::new(&folder).unwrap();
    let warnings = warnings_of(|| {
        download(qlog.clone(), Version::V1, || fs::remove_dir_all(&folder).unwrap());
        download(qlog, Version::V1, || {});
    });
    assert_eq!(warnings.matches("cannot write qlog").count(), 1, "{warnings}");
}

#[test]
fn a_full_file_ends_with_one_warning_and_the_download_goes_on() {
    for (wanted, limit) in [(100_000, 100_000), (0, 1024)] {
        let dir = tempfile::tempdir().unwrap();
        let qlog = Qlog::new(dir.path()).unwrap().with_max_file_size(wanted);
        let warnings = warnings_of(|| _ = download(qlog, Version::V1, || {}));
        let reason = format!("the qlog file ends at its limit of {limit} bytes");
        assert_eq!((warnings.lines().count(), warnings.matches(&reason).count()), (2, 2));
        for path in files(dir.path()) {
            let size = fs::metadata(&path).unwrap().len();
            assert!(size <= limit && size + 1000 > limit, "{size} of {limit} bytes");
            assert!(warnings.contains(&format!("{path:?}")), "{warnings}");
        }
        for log in ["client", "server"].map(|side| Log::read(dir.path(), side)) {
            let last = EventData::LogLevelWarning { code: None, message: Some(reason.clone()) };
            assert_eq!(log.events.last().unwrap().data, last);
            assert_eq!(log.count("loglevel:warning"), 1);
        }
    }
}

#[test]
fn a_peers_connection_id_neither_names_a_file_nor_replaces_one() {
    let dir = tempfile::tempdir().unwrap();
    let id = ConnectionId::from(*b"../../ab");
    for _ in 0..3 {
        let qlog = Qlog::new(dir.path()).unwrap();
        (0..3).for_each(|_| drop(qlog.observer(Side::Server, id, Instant::now())));
    }
    assert_eq!(files(dir.path()).len(), 9);
    for path in files(dir.path()) {
        assert!(!path.to_string_lossy().contains(&id.to_string()));
        assert_eq!(fs::read_to_string(path).unwrap().matches(&id.to_string()).count(), 1);
    }
}

#[test]
fn a_file_in_the_folders_place_is_an_error_that_names_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = Qlog::new(file.path()).unwrap_err().to_string();
    assert!(error.contains(&format!("{:?}", file.path())), "{error}");
}
