//! curl's Alt-Svc file: <https://curl.se/docs/alt-svc.html>.
//!
//! The format has no place for broken targets, so those are comments, which curl skips.

use std::fmt;
use std::time::SystemTime;

use time::{Date, UtcDateTime};

use super::{AltSvcState, Alternative, Broken, Origin};

const BROKEN: &str = "broken-quic";

pub(super) enum Line {
    Alternative(Origin, Alternative),
    Broken(Origin, Broken),
    /// A blank line, a comment, or an entry for a protocol that neither curl nor Eddy speaks.
    Other,
}

pub(super) fn parse(line: &str) -> Option<Line> {
    let fields: Vec<_> = line.split_whitespace().take(10).collect();
    Some(match fields[..] {
        ["#", BROKEN, host, port, to_host, to_port, day, clock, doublings] => {
            let (target, until) = (origin(to_host, to_port)?, moment(day, clock)?);
            Line::Broken(
                origin(host, port)?,
                Broken { target, until, doublings: doublings.parse().ok()? },
            )
        }
        [] => Line::Other,
        [first, ..] if first.starts_with('#') => Line::Other,
        [source, host, port, protocol, to_host, to_port, day, clock, persist, _priority] => {
            let (from, target) = (origin(host, port)?, origin(to_host, to_port)?);
            let (expires, persist) = (moment(day, clock)?, persist != "0");
            let Some((source, protocol)) = alpn(source).zip(alpn(protocol)) else {
                return Some(Line::Other);
            };
            Line::Alternative(from, Alternative { source, protocol, target, expires, persist })
        }
        _ => return None,
    })
}

pub(super) fn write(
    out: &mut impl fmt::Write,
    origin: &Origin,
    known: &AltSvcState,
    now: SystemTime,
) -> fmt::Result {
    let place = |origin: &Origin| format!("{} {}", origin.host, origin.port);
    for entry in known.alternatives.iter().filter(|entry| entry.expires > now) {
        let Alternative { source, protocol, target, expires, persist } = entry;
        let (from, to, persist) = (place(origin), place(target), u8::from(*persist));
        writeln!(out, "{source} {from} {protocol} {to} {} {persist} 0", stamp(*expires))?;
    }
    // A pause that is over stays for a while, so that the next can be longer.
    let is_recent = |entry: &&Broken| entry.until + super::FIRST_PAUSE * 12 > now;
    for Broken { target, until, doublings } in known.broken.iter().filter(is_recent) {
        writeln!(
            out,
            "# {BROKEN} {} {} {} {doublings}",
            place(origin),
            place(target),
            stamp(*until)
        )?;
    }
    Ok(())
}

fn alpn(name: &str) -> Option<&'static str> {
    let name = if name == "http/1.1" { "h1" } else { name };
    ["h1", "h2", "h3"].into_iter().find(|known| known.eq_ignore_ascii_case(name))
}

fn origin(host: &str, port: &str) -> Option<Origin> {
    // Older versions of curl write an IPv6 address without brackets.
    let is_bare = host.contains(':') && !host.starts_with('[');
    Origin::new(&if is_bare { format!("[{host}]") } else { host.into() }, port.parse().ok()?)
}

/// Reads the two halves of `"YYYYMMDD HH:MM:SS"`, which is in UTC.
fn moment(day: &str, clock: &str) -> Option<SystemTime> {
    let day = day.strip_prefix('"').filter(|day| day.len() == 8)?;
    let month = day.get(4..6)?.parse::<u8>().ok()?.try_into().ok()?;
    let date =
        Date::from_calendar_date(day.get(..4)?.parse().ok()?, month, day.get(6..)?.parse().ok()?);
    let mut clock = clock.strip_suffix('"')?.splitn(3, ':').map(|part| part.parse().ok());
    let time = date.ok()?.with_hms(clock.next()??, clock.next()??, clock.next()??).ok()?;
    Some(time.as_utc().max(UtcDateTime::UNIX_EPOCH).into())
}

fn stamp(moment: SystemTime) -> String {
    let moment = UtcDateTime::from(moment);
    let ((year, month, day), (hour, minute, second)) = (moment.to_calendar_date(), moment.as_hms());
    format!("\"{year:04}{:02}{day:02} {hour:02}:{minute:02}:{second:02}\"", u8::from(month))
}
