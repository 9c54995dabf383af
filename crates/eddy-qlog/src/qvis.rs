//! Turns Eddy's files into qlog 0.3, which is the last version that qvis reads.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use serde_json::{Map, Value, json};

/// No packet takes that much.
const MAX_RECORD: u64 = 16 << 20;

/// Writes one JSON file with a trace for each log, so that qvis can show both ends of a connection.
///
/// ```no_run
/// use std::{fs::File, io::BufReader};
///
/// let mut qvis = eddy_qlog::Qvis::new(File::create("both.qlog")?);
/// for name in ["client.sqlog", "server.sqlog"] {
///     qvis.add(name, BufReader::new(File::open(name)?))?;
/// }
/// qvis.finish()?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Qvis<W> {
    output: W,
    traces: usize,
}

const START: &str = r#"{"qlog_version":"0.3","qlog_format":"JSON","traces":["#;

impl<W: Write> Qvis<W> {
    /// Nothing is written until the first log has been recognised.
    pub fn new(output: W) -> Self {
        Self { output, traces: 0 }
    }

    /// Adds a log under a `title`. It may end within a record, as that of a running program does.
    ///
    /// # Errors
    /// With `InvalidData` if it is not one of Eddy's logs, and if reading or writing fails.
    pub fn add(&mut self, title: &str, mut log: impl BufRead) -> io::Result<()> {
        let first = next_record(&mut log, 1)?.filter(|it| it["file_schema"].is_string());
        let first = first.ok_or_else(|| invalid(1))?;
        let trace = &first["trace"];
        let common = json!({
            "group_id": trace["common_fields"]["group_id"],
            "time_format": "relative",
            "reference_time": 0,
        });
        let (before, title, end) =
            (if self.traces == 0 { START } else { "," }, json!(title), &trace["vantage_point"]);
        write!(self.output, r#"{before}{{"title":{title},"vantage_point":{end},"#)?;
        write!(self.output, r#""common_fields":{common},"events":["#)?;
        for line in 2.. {
            let Some(event) = next_record(&mut log, line)? else { break };
            let event = downgrade(event).ok_or_else(|| invalid(line))?;
            write!(self.output, "{}\n{event}", if line == 2 { "" } else { "," })?;
        }
        self.traces += 1;
        self.output.write_all(b"]}")
    }

    /// Ends the file, and flushes it.
    ///
    /// # Errors
    /// If writing fails.
    pub fn finish(mut self) -> io::Result<()> {
        writeln!(self.output, "{}]}}", if self.traces == 0 { START } else { "" })?;
        self.output.flush()
    }
}

fn invalid(line: u64) -> io::Error {
    io::Error::new(
        ErrorKind::InvalidData,
        format!("line {line} is no record of Eddy's .sqlog files"),
    )
}

fn next_record(log: &mut impl BufRead, line: u64) -> io::Result<Option<Value>> {
    let mut record = Vec::new();
    log.take(MAX_RECORD).read_until(b'\n', &mut record)?;
    if !record.ends_with(b"\n") && (record.len() as u64) < MAX_RECORD {
        return Ok(None);
    }
    let text = record.strip_prefix(b"\x1e").and_then(|text| serde_json::from_slice(text).ok());
    text.map(Some).ok_or_else(|| invalid(line))
}

fn old_name(name: &str) -> Option<String> {
    let (category, event) = match name.split_once(':')? {
        ("http3", event) => ("http", event),
        ("loglevel", event) => ("generic", event),
        (_, "recovery_metrics_updated") => ("recovery", "metrics_updated"),
        (_, event @ ("packet_lost" | "congestion_state_updated")) => ("recovery", event),
        (_, event @ "key_updated") => ("security", event),
        (
            _,
            event @ ("connection_started" | "connection_closed" | "mtu_updated" | "tuple_assigned"),
        ) => ("connectivity", event),
        (_, event) => ("transport", event),
    };
    Some(format!("{category}:{event}"))
}

fn rename(fields: &mut Map<String, Value>, from: &str, to: &str) {
    if let Some(value) = fields.remove(from) {
        fields.insert(to.into(), value);
    }
}

/// A frame's length, under the key that 0.3 has for it.
fn old_length(frame: &Value) -> Option<(String, Value)> {
    let key = if frame["frame_type"] == "padding" { "payload_length" } else { "length" };
    Some((key.into(), frame.get("raw")?.get("payload_length")?.clone()))
}

fn downgrade(mut event: Value) -> Option<Value> {
    *event.get_mut("name")? = old_name(event["name"].as_str()?)?.into();
    let data = event.get_mut("data")?.as_object_mut()?;
    rename(data, "initiator", "owner");
    data.extend(data.get("frame").and_then(old_length));
    for frame in data.get_mut("frames").and_then(Value::as_array_mut).into_iter().flatten() {
        let (length, frame) = (old_length(frame), frame.as_object_mut()?);
        frame.extend(length);
        rename(frame, "frame_type_bytes", "raw_frame_type");
        if let Some(Value::String(space)) = frame.get_mut("error_space") {
            space.push_str("_error");
        }
    }
    for (end, prefix) in [("local", "src"), ("remote", "dst")] {
        let Some(Value::Object(address)) = data.remove(end) else { continue };
        for (key, value) in address {
            data.insert(format!("{prefix}_{}", key.split('_').next()?), value);
        }
    }
    Some(event)
}
