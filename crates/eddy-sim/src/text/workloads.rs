//! The names of workloads.

use std::time::Duration;

use super::units::{self, Parsed, expected};
use crate::workload::Workload;

const MAX_OBJECTS: u64 = 10_000;
const MAX_BITRATE: u64 = 10_000_000_000;

/// A workload, and the size that it has unless one is given.
pub(super) fn parse(text: &str) -> Parsed<(Workload, Option<u64>)> {
    let (kind, details) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
    let objects = details.trim().strip_prefix("of");
    Ok(match (&*kind.to_ascii_lowercase(), details.trim(), objects) {
        ("download", "", _) => (Workload::Download, None),
        ("search", "", _) => (Workload::Download, Some(Workload::SEARCH_SIZE)),
        ("page", "", _) => (Workload::PAGE, Some(Workload::PAGE_SIZE)),
        ("page", _, Some(count)) => {
            let objects = units::whole(count, 1..=MAX_OBJECTS)? as u32;
            (Workload::Page { objects }, Some(Workload::PAGE_SIZE))
        }
        ("video", details, _) => (video(details)?, None),
        _ => {
            return Err(expected(
                "download, search, page, 'page of 80', video or 'video 3Mbit for 1min'",
                text,
            ));
        }
    })
}

fn video(details: &str) -> Parsed<Workload> {
    let (mut video, (rate, time)) =
        (Workload::VIDEO, details.split_once("for").unwrap_or((details, "")));
    if let Workload::Video { bitrate, length } = &mut video {
        if !rate.trim().is_empty() {
            *bitrate = Some(units::rate(rate)?)
                .filter(|&it| it <= MAX_BITRATE)
                .ok_or_else(|| expected("up to 10Gbit", rate))?;
        }
        if details.contains("for") {
            *length = Some(units::time(time)?)
                .filter(|&it| it >= Duration::from_secs(1))
                .ok_or_else(|| expected("1s or more", time))?;
        }
    }
    Ok(video)
}
