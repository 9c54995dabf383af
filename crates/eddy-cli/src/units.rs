//! Times and sizes, which every command reads alike.

use std::time::Duration;

use bytesize::ByteSize;

/// The units of time that `eddy sim` has too, in seconds.
const TIME_UNITS: [(&str, f64); 5] =
    [("", 1.0), ("s", 1.0), ("ms", 1e-3), ("min", 60.0), ("h", 3600.0)];

/// A client's time-out or deadline.
pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = time(text).filter(|time| (0.1..=86_400.0).contains(&time.as_secs_f64()));
    seconds.ok_or("expected a number of seconds from 0.1 to 86400, or a time such as 500ms or 2min")
}

/// The same, or 0.
pub(crate) fn seconds_or_none(text: &str) -> Result<Duration, &'static str> {
    if is_off(text) || time(text) == Some(Duration::ZERO) {
        Ok(Duration::ZERO)
    } else {
        seconds(text)
    }
}

/// A server's time-out, which 0 turns off.
pub(crate) fn seconds_or_never(text: &str) -> Result<Duration, &'static str> {
    match time(text) {
        _ if is_off(text) => Ok(Duration::MAX),
        Some(Duration::ZERO) => Ok(Duration::MAX),
        other => other.ok_or("expected a number of seconds, or a time such as 500ms or 2min"),
    }
}

fn time(text: &str) -> Option<Duration> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let (_, factor) = TIME_UNITS.into_iter().find(|&(unit, _)| unit == &text[number.len()..])?;
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * factor).ok()
}

pub(crate) fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse().map(|ByteSize(bytes)| bytes);
    size.or(Err("expected a size, such as 4096, 100MB or 1GiB"))
}

/// A server's limit, which 0 turns off, as in nginx.
pub(crate) fn size_or_unlimited(text: &str) -> Result<u64, &'static str> {
    if is_off(text) || size(text)? == 0 { Ok(u64::MAX) } else { size(text) }
}

fn is_off(text: &str) -> bool {
    ["off", "none"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_and_servers_read_the_same_times() {
        for parse in [seconds, seconds_or_never] {
            for text in ["90", "90s", "90 s", "90000ms", "1.5min", "0.025h"] {
                assert_eq!(parse(text), Ok(Duration::from_secs(90)), "{text}");
            }
            for text in ["", "s", "1m", "-1", "1,5", "NaN", "inf", "1e99", "1é"] {
                assert!(parse(text).is_err(), "{text}");
            }
        }
        assert_eq!((seconds("0").ok(), seconds_or_never("0")), (None, Ok(Duration::MAX)));
    }
}
