//! An axis with ticks at round numbers.

pub(super) enum Axis {
    /// From `first` steps to `last` steps.
    Linear { step: f64, first: u32, last: u32 },
    /// From one power of ten to another.
    Logarithmic { first: i32, last: i32 },
}

impl Axis {
    /// Runs from zero to `max` in at most `ticks` steps of 1, 2 or 5 times a power of ten.
    pub(super) fn covering(max: f64, ticks: u32) -> Self {
        Self::linear(0.0, max, ticks)
    }

    /// Shows values from `min` to `max`, on a logarithmic scale if they are far apart.
    pub(super) fn spanning(min: f64, max: f64, ticks: u32) -> Self {
        match min > 0.0 && max > 8.0 * min {
            true => Self::Logarithmic {
                first: min.log10().floor() as i32,
                last: max.log10().ceil() as i32,
            },
            false => Self::linear(min, max, ticks),
        }
    }

    fn linear(min: f64, max: f64, ticks: u32) -> Self {
        let span = if (max - min).is_normal() { max - min } else { 1.0 };
        let rough = span / f64::from(ticks);
        let power = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&step| step >= rough);
        let step = step.unwrap_or(10.0 * power);
        let (first, last) = ((min / step) as u32, ((min + span) / step - 1e-9).ceil() as u32);
        Self::Linear { step, first, last }
    }

    /// Where `value` lies, from 0 to 1.
    pub(super) fn position(&self, value: f64) -> f64 {
        let (place, first, last) = match *self {
            Self::Linear { step, first, last } => (value / step, first.into(), last.into()),
            Self::Logarithmic { first, last } => (value.log10(), f64::from(first), f64::from(last)),
        };
        (place - first) / (last - first)
    }

    /// The position and the label of each tick.
    pub(super) fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let ticks: Vec<(f64, f64)> = match *self {
            Self::Linear { step, first, last } => {
                (first..=last).map(|index| (f64::from(index) * step, step)).collect()
            }
            Self::Logarithmic { first, last } => {
                let decade =
                    |power| [1.0, 2.0, 5.0].map(|it| (it * 10f64.powi(power), 10f64.powi(power)));
                (first..last).flat_map(decade).chain([decade(last)[0]]).collect()
            }
        };
        ticks.into_iter().map(|(value, unit)| {
            let decimals = (-unit.log10() - 1e-9).ceil().max(0.0) as usize;
            (self.position(value), format!("{value:.decimals$}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_cover_the_data() {
        let labels =
            |max| Axis::covering(max, 5).ticks().map(|(_, label)| label).collect::<Vec<_>>();
        assert_eq!(labels(96.0), ["0", "20", "40", "60", "80", "100"]);
        assert_eq!(labels(0.3), ["0.0", "0.1", "0.2", "0.3"]);
        assert_eq!(labels(0.0), labels(1.0));
        let labels = |min, max| {
            Axis::spanning(min, max, 5).ticks().map(|(_, label)| label).collect::<Vec<_>>()
        };
        assert_eq!(labels(4.2, 6.1), ["4.0", "4.5", "5.0", "5.5", "6.0", "6.5"]);
        assert_eq!(labels(0.3, 9.0), ["0.1", "0.2", "0.5", "1", "2", "5", "10"]);
    }
}
