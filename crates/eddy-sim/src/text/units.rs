//! Numbers with units. A unit is required wherever people disagree on the default.

use std::fmt::Display;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

/// Why a setting was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadSetting(pub(super) String);

pub(super) type Parsed<T> = Result<T, BadSetting>;

pub(super) fn expected(what: impl Display, found: &str) -> BadSetting {
    let shown: String = found.chars().take(40).collect();
    BadSetting(format!("expected {what}, found {shown:?}"))
}

/// Splits off the number, which has no sign, exponent or comma.
fn split(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && !"._".contains(c)).unwrap_or(text.len());
    Some((text[..end].replace('_', "").parse().ok()?, text[end..].trim_start()))
}

/// `unit` gives the factor of each unit that it knows. Zero needs none.
fn quantity(text: &str, unit: impl Fn(&str) -> Option<f64>) -> Option<f64> {
    match split(text)? {
        (0.0, "") => Some(0.0),
        (number, name) => Some(number * unit(name)?),
    }
}

fn prefix(name: &str) -> Option<f64> {
    Some(match &*name.to_ascii_lowercase() {
        "" => 1.0,
        "k" => 1e3,
        "m" => 1e6,
        "g" => 1e9,
        "t" => 1e12,
        "ki" => 1024.0,
        "mi" => 1024f64.powi(2),
        "gi" => 1024f64.powi(3),
        _ => return None,
    })
}

pub(super) fn time(text: &str) -> Parsed<Duration> {
    let nanos = quantity(text, |unit| match &*unit.to_lowercase() {
        "us" | "µs" | "μs" => Some(1e3),
        "ms" => Some(1e6),
        "s" | "sec" => Some(1e9),
        "min" => Some(60e9),
        "h" => Some(3600e9),
        _ => None,
    });
    let nanos = nanos.filter(|&nanos| nanos <= 24.0 * 3600e9);
    let nanos = nanos.ok_or_else(|| expected("a time of up to 24h, such as 50ms or 1.5s", text))?;
    Ok(Duration::from_nanos(nanos.round() as u64))
}

pub(super) fn period(text: &str) -> Parsed<Range<Duration>> {
    let ends = text.split_once("..").and_then(|(from, to)| Some(time(from).ok()?..time(to).ok()?));
    ends.filter(|it| !it.is_empty()).ok_or_else(|| expected("a period such as 5s..7s", text))
}

/// Bits per second. Only a capital B means bytes.
pub(super) fn rate(text: &str) -> Parsed<u64> {
    let bits = quantity(text, |unit| {
        if let Some(rest) = unit.strip_suffix("B/s").or(unit.strip_suffix("Bps")) {
            return Some(8.0 * prefix(rest)?);
        }
        let unit = unit.to_ascii_lowercase();
        prefix(["bit/s", "bit", "bps", "b/s"].iter().find_map(|end| unit.strip_suffix(end))?)
    });
    let bits = bits.filter(|bits| (1e3..=1e12).contains(bits));
    let bits = bits.ok_or_else(|| expected("a rate from 1kbit to 1Tbit, such as 100Mbit", text))?;
    Ok(bits.round() as u64)
}

pub(super) fn size(text: &str, range: RangeInclusive<u64>) -> Parsed<u64> {
    let bytes = quantity(text, |unit| prefix(unit.strip_suffix(['B', 'b']).unwrap_or(unit)));
    let bytes = bytes.map(|bytes| bytes.round() as u64).filter(|bytes| range.contains(bytes));
    let (low, high) = range.into_inner();
    bytes.ok_or_else(|| {
        expected(format_args!("{low} to {high} bytes (units: kB, MB, GB, KiB, MiB, GiB)"), text)
    })
}

pub(super) fn share(text: &str) -> Parsed<f64> {
    let percent = quantity(text, |unit| (unit == "%").then_some(1.0)).filter(|&it| it <= 100.0);
    Ok(percent.ok_or_else(|| expected("a percentage up to 100, such as 0.5%", text))? / 100.0)
}

/// A number in `range` that is followed by `unit`.
pub(super) fn multiple(text: &str, unit: &str, range: RangeInclusive<f64>) -> Option<f64> {
    quantity(text, |name| name.eq_ignore_ascii_case(unit).then_some(1.0))
        .filter(|it| range.contains(it))
}

pub(super) fn whole(text: &str, range: RangeInclusive<u64>) -> Parsed<u64> {
    let number = text.trim().parse().ok().filter(|number| range.contains(number));
    let (low, high) = range.into_inner();
    number.ok_or_else(|| expected(format_args!("a whole number from {low} to {high}"), text))
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    text.trim().to_ascii_lowercase().parse().map_err(|_| expected("true or false", text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_mean_the_same() {
        for text in ["8Mbit", "8 Mbit/s", "8mbps", "8Mb/s", "1MB/s", "8_000 kbit", "0.008Gbit"] {
            assert_eq!(rate(text), Ok(8_000_000), "{text}");
        }
        for text in ["1.5s", " 1500 ms ", "1500000µs", "1500\u{a0}MS", "0.025min"] {
            assert_eq!(time(text), Ok(Duration::from_millis(1500)), "{text}");
        }
        for text in ["2048", "2KiB", "2.048 kB", "2.048k", "2048 B"] {
            assert_eq!(size(text, 0..=2048), Ok(2048), "{text}");
        }
        assert_eq!(["0", "2.5 %", "100%"].map(share), [Ok(0.0), Ok(0.025), Ok(1.0)]);
    }

    #[test]
    fn what_is_ambiguous_or_absurd_is_refused() {
        assert!(
            ["100", "100M", "0", "0bit", "1,5Mbit", "2Tbit"].map(rate).iter().all(Result::is_err)
        );
        assert!(
            ["50", "-1s", "1m", "25h", "NaNs", "1.2.3s", ""].map(time).iter().all(Result::is_err)
        );
        assert!(["1", "0.01", "101%", "0,5%"].map(share).iter().all(Result::is_err));
        assert!(["7s..5s", "5s", "5..7s"].map(period).iter().all(Result::is_err));
        assert!(size(&"9".repeat(400), 0..=1 << 50).is_err());
    }
}
