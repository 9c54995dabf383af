//! The links that can be asked for.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use eddy_sim::text::Description;
use harness::emulated::Shape;

/// The simulator's presets that have nothing but a rate, a delay and random loss.
pub const COUNTRIES: [&str; 3] = ["south-korea", "usa", "india"];

#[derive(Clone, Copy, PartialEq)]
pub struct LinkSpec {
    pub country: Option<&'static str>,
    pub mbit_per_s: f64,
    rtt_ms: f64,
    /// In each direction.
    loss_percent: f64,
    /// In bandwidth-delay products.
    queue: f64,
}

impl LinkSpec {
    fn of_country(name: &'static str) -> Result<Self> {
        let mut description = Description::default();
        description.set("preset", name)?;
        let link = description.scenario().down;
        Ok(Self {
            country: Some(name),
            mbit_per_s: link.rate.context("the preset has no rate")? as f64 / 1e6,
            rtt_ms: link.delay.as_micros() as f64 / 500.0,
            loss_percent: 100.0 * link.loss,
            queue: 1.0,
        })
    }

    pub fn is_lossy(&self) -> bool {
        self.loss_percent > 0.0
    }

    pub fn bytes_in(&self, time: Duration) -> f64 {
        self.mbit_per_s * 1e6 / 8.0 * time.as_secs_f64()
    }

    pub fn shape(&self) -> Shape {
        let rtt = Duration::from_secs_f64(self.rtt_ms / 1e3);
        Shape {
            rate: self.mbit_per_s * 1e6,
            delay: rtt / 2,
            queue: self.queue * self.bytes_in(rtt),
            loss: self.loss_percent / 100.0,
        }
    }
}

impl FromStr for LinkSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(country) = COUNTRIES.into_iter().find(|&name| name == text) {
            return Self::of_country(country);
        }
        let (rate, rtt, loss, queue) = match text.split('/').collect::<Vec<_>>()[..] {
            [rate, rtt, loss] => (rate, rtt, loss, "1"),
            [rate, rtt, loss, queue] => (rate, rtt, loss, queue),
            _ => bail!("expected {}, or MBIT/RTT_MS/LOSS_PERCENT[/QUEUE]", COUNTRIES.join(", ")),
        };
        Ok(Self {
            country: None,
            mbit_per_s: number("rate", rate, 0.1..=2000.0)?,
            rtt_ms: number("round trip", rtt, 1.0..=2000.0)?,
            loss_percent: number("loss", loss, 0.0..=50.0)?,
            queue: number("queue", queue, 0.01..=100.0)?,
        })
    }
}

fn number(what: &str, text: &str, range: RangeInclusive<f64>) -> Result<f64> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.with_context(|| format!("the {what} must be from {} to {}", range.start(), range.end()))
}

impl fmt::Display for LinkSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(country) = self.country {
            return f.write_str(country);
        }
        write!(f, "{} Mbit/s, {} ms, {} %", self.mbit_per_s, self.rtt_ms, self.loss_percent)?;
        if self.queue != 1.0 {
            write!(f, ", queue {}", self.queue)?;
        }
        Ok(())
    }
}
