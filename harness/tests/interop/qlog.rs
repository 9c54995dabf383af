//! Reads what Eddy has logged about its connections.

use std::fs;
use std::path::Path;

use anyhow::Result;
use eddy_quic::Side;
use serde_json::Value;

/// One connection, as Eddy's end saw it.
pub struct Trace {
    pub eddy: Side,
    pub events: Vec<Value>,
}

impl Trace {
    /// The connections in `folder` whose handshake was completed, the oldest first.
    pub fn read_all(folder: &Path, eddy: Side) -> Result<Vec<Self>> {
        let mut paths =
            fs::read_dir(folder)?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
        paths.sort();
        let mut traces = Vec::new();
        for path in paths {
            let text = fs::read_to_string(path)?;
            let records = text.split('\x1e').skip(1).map(serde_json::from_str);
            traces.push(Self { eddy, events: records.collect::<Result<_, _>>()? });
        }
        traces.retain(|trace| trace.all("version_information").next().is_some());
        Ok(traces)
    }

    /// The data of every event of one name.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &Value> + use<'_> {
        let name = format!("quic:{name}");
        self.events.iter().filter(move |event| event["name"] == name).map(|event| &event["data"])
    }

    /// The data of the first event of that name, or null.
    pub fn first(&self, name: &str) -> &Value {
        self.all(name).next().unwrap_or(&Value::Null)
    }

    /// What followed each event of that name.
    pub fn after_each(&self, name: &str) -> Vec<Self> {
        let name = format!("quic:{name}");
        let parts = self.events.split(|event| event["name"] == name).skip(1);
        parts.map(|events| Self { eddy: self.eddy, events: events.to_vec() }).collect()
    }

    pub fn packets(&self, from: Side) -> impl Iterator<Item = &Value> {
        self.all(if from == self.eddy { "packet_sent" } else { "packet_received" })
    }

    /// One end's frames of one type.
    pub fn frames(&self, from: Side, name: &str) -> Vec<&Value> {
        self.packets(from).flat_map(|packet| frames_of(packet, name)).collect()
    }

    /// The same, from packets of one type.
    pub fn frames_in(&self, from: Side, packet_type: &str, name: &str) -> Vec<&Value> {
        let packets = self.packets(from).filter(|it| it["header"]["packet_type"] == packet_type);
        packets.flat_map(|packet| frames_of(packet, name)).collect()
    }
}

pub fn frames_of<'a>(packet: &'a Value, name: &str) -> Vec<&'a Value> {
    let frames = packet["frames"].as_array().into_iter().flatten();
    frames.filter(|frame| frame["frame_type"] == name || frame["name"] == name).collect()
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a whole number"))
}

/// The bytes that a STREAM or CRYPTO frame carries.
pub fn length(frame: &Value) -> u64 {
    number(&frame["raw"]["payload_length"])
}
