//! `--data` and the flags like it.

use std::ffi::OsString;

use bytes::Bytes;

use super::ordered::Ordered;
use crate::client::input::read_whole;
use crate::failure::Failure;

#[derive(Debug, clap::Args)]
pub(super) struct DataArgs {
    /// Send DATA as a form, or @FILE without its line breaks; repeats are joined by &
    #[arg(short, long, group = "content", allow_hyphen_values = true)]
    data: Vec<OsString>,
    /// As --data, but send @FILE as it is
    #[arg(long, value_name = "DATA", group = "content", allow_hyphen_values = true)]
    data_binary: Vec<OsString>,
    /// As --data, but @ means nothing
    #[arg(long, value_name = "DATA", group = "content", allow_hyphen_values = true)]
    data_raw: Vec<OsString>,
    /// Send DATA or @FILE as JSON, and ask for JSON
    #[arg(long, value_name = "DATA", group = "content", allow_hyphen_values = true)]
    json: Vec<OsString>,
}

impl Ordered<DataArgs> {
    pub(super) fn is_json(&self) -> bool {
        !self.flags.json.is_empty()
    }

    /// The pieces in the order of the command line. `None` if there is none.
    pub(super) fn joined(&self) -> Result<Option<Bytes>, Failure> {
        let DataArgs { data, data_binary, data_raw, json } = &self.flags;
        let mut lists =
            [("data", data), ("data_binary", data_binary), ("data_raw", data_raw), ("json", json)]
                .map(|(field, values)| (field, values.iter()));
        let mut joined = None;
        for field in self.fields() {
            let list = lists.iter_mut().find(|(name, _)| *name == field);
            let Some(value) = list.and_then(|(_, values)| values.next()) else { continue };
            let joined: &mut Vec<u8> = joined.get_or_insert_default();
            if !joined.is_empty() && field != "json" {
                joined.push(b'&');
            }
            joined.append(&mut piece(field, value)?);
        }
        Ok(joined.map(Bytes::from))
    }
}

fn piece(field: &str, value: &OsString) -> Result<Vec<u8>, Failure> {
    let text = value.to_string_lossy();
    let Some(path) = text.strip_prefix('@').filter(|_| field != "data_raw") else {
        return Ok(value.as_encoded_bytes().into());
    };
    let mut bytes = read_whole(path.as_ref())?;
    if field == "data" {
        bytes.retain(|byte| !b"\r\n\0".contains(byte));
    }
    Ok(bytes)
}
