//! Logs real connections, and reads the files back with Cloudflare's `qlog` crate.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use eddy_core::observe::ObserverFactory;
use eddy_core::{ConnectionId, Side, Stats, TransportConfig, VarInt, Version};
use eddy_qlog::Qlog;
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
