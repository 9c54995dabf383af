//! The trace files of the Mahimahi emulator.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use super::file::{FileError, decode};
use super::units::{self, BadSetting, Parsed};
use crate::link::Trace;

/// Over three minutes of 1 Gbit/s.
const MAX_FILE: u64 = 128 << 20;
const MAX_MILLIS: u64 = 24 * 3600 * 1000;

impl Trace {
    /// Reads Mahimahi's format: on each line a whole number of milliseconds from the start, at which
    /// 1500 bytes can be sent. The numbers never fall, and the last is the trace's length.
    ///
    /// # Errors
    /// At the first line that is neither that nor blank, or if the trace has no length.
    pub fn from_mahimahi(file: &[u8]) -> Result<Self, FileError> {
        let text = decode(file);
        let (mut times, mut last) = (Vec::new(), (1, 0));
        for (line, text) in (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty()) {
            let refuse = |cause| FileError { line, cause };
            let millis = units::whole(text, 0..=MAX_MILLIS).map_err(|_| {
                let what = "whole milliseconds from the start of the trace, up to 24 hours";
                refuse(units::expected(what, text).0)
            })?;
            if millis < last.1 {
                return Err(refuse(format!("the time goes back from {} to {millis} ms", last.1)));
            }
            last = (line, millis);
            times.push(millis as u32);
        }
        Self::new(times.into_iter().map(|millis| Duration::from_millis(millis.into()))).ok_or_else(
            || FileError { line: last.0, cause: "the trace has no time after 0".into() },
        )
    }
}

pub(super) fn load(path: &Path) -> Parsed<Trace> {
    let (mut bytes, name) = (Vec::new(), path.display());
    let read = File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|error| BadSetting(format!("cannot read {name}: {error}")))? as u64 > MAX_FILE {
        return Err(BadSetting(format!("{name} is over {} MiB", MAX_FILE >> 20)));
    }
    Trace::from_mahimahi(&bytes)
        .map_err(|FileError { line, cause }| BadSetting(format!("{name}:{line}: {cause}")))
}
