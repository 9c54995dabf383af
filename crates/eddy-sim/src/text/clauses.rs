//! Settings of several parts, written as `tc` has them: `10Mbit burst 100kB`.

use std::time::Duration;

use super::units::{self, Parsed, expected};
use crate::link::{CoDel, CrossTraffic, Policer};

/// A policer's bucket holds what its rate brings in this time, unless its size is given.
const USUAL_BURST_TIME: Duration = Duration::from_millis(100);
const MIN_USUAL_BURST: u64 = 24_000;
const MAX_BURST: u64 = 1_000_000_000;

/// The text before the first of `keywords`, and the text after each. `None` if one comes twice.
fn split<const N: usize>(text: &str, keywords: [&str; N]) -> Option<(String, [Option<String>; N])> {
    let (mut head, mut clauses) = (String::new(), [const { None::<String> }; N]);
    let mut current = None;
    for word in text.split_whitespace() {
        if let Some(index) = keywords.iter().position(|it| it.eq_ignore_ascii_case(word)) {
            clauses[index].replace(String::new()).is_none().then_some(())?;
            current = Some(index);
            continue;
        }
        let part = current.and_then(|index| clauses[index].as_mut()).unwrap_or(&mut head);
        part.extend([if part.is_empty() { "" } else { " " }, word]);
    }
    Some((head, clauses))
}

fn time_or(text: Option<String>, usual: Duration) -> Parsed<Duration> {
    text.map_or(Ok(usual), |text| units::time(&text))
}

fn period_or(text: Option<String>, usual: Duration) -> Parsed<Duration> {
    match time_or(text.clone(), usual)? {
        Duration::ZERO if text.is_some() => Err(expected("a time above zero", "0")),
        time => Ok(time),
    }
}

pub(super) fn rate_change(text: &str) -> Parsed<(Duration, u64)> {
    let Some((rate, [Some(at)])) = split(text, ["at"]) else {
        return Err(expected("a rate and a time, such as \"10Mbit at 5s\"", text));
    };
    Ok((units::time(&at)?, units::rate(&rate)?))
}

pub(super) fn policer(text: &str) -> Parsed<Option<Policer>> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let form = || expected("none, a rate, or one such as \"10Mbit burst 100kB\"", text);
    let (rate, [burst]) = split(text, ["burst"]).ok_or_else(form)?;
    let rate = units::rate(&rate).map_err(|_| form())?;
    let usual = ((rate as f64 / 8.0 * USUAL_BURST_TIME.as_secs_f64()) as u64).max(MIN_USUAL_BURST);
    let burst = burst.map_or(Ok(usual), |burst| units::size(&burst, 1500..=MAX_BURST))?;
    Ok(Some(Policer::new(rate, burst)))
}

pub(super) fn aqm(text: &str) -> Parsed<Option<CoDel>> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let form = || expected("none or codel, with any of target TIME, interval TIME and noecn", text);
    let (name, [target, interval, noecn]) =
        split(text, ["target", "interval", "noecn"]).ok_or_else(form)?;
    if !name.eq_ignore_ascii_case("codel") || noecn.as_ref().is_some_and(|it| !it.is_empty()) {
        return Err(form());
    }
    let usual = CoDel::default();
    Ok(Some(CoDel {
        target: period_or(target, usual.target)?,
        interval: period_or(interval, usual.interval)?,
        ecn: noecn.is_none(),
    }))
}

pub(super) fn cross_traffic(text: &str) -> Parsed<CrossTraffic> {
    let form = || expected("a rate, or one such as \"20Mbit on 1s off 2s during 5s..9s\"", text);
    let (rate, [on, off, during]) = split(text, ["on", "off", "during"]).ok_or_else(form)?;
    if on.is_some() != off.is_some() {
        return Err(expected("both of on and off, or neither", text));
    }
    let usual = CrossTraffic::constant(units::rate(&rate).map_err(|_| form())?);
    Ok(CrossTraffic {
        rate: usual.rate,
        on: period_or(on, usual.on)?,
        off: time_or(off, usual.off)?,
        during: during.map_or(Ok(usual.during), |text| units::period(&text))?,
    })
}
