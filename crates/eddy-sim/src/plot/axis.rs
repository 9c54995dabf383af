//! An axis from zero, with ticks at round numbers.

pub(super) struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    /// Reaches `max` in at most `ticks` steps of 1, 2 or 5 times a power of ten.
    pub(super) fn covering(max: f64, ticks: u32) -> Self {
        let max = if max.is_normal() { max } else { 1.0 };
        let rough = max / f64::from(ticks);
        let power = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&step| step >= rough);
        let step = step.unwrap_or(10.0 * power);
        Self { step, steps: (max / step - 1e-9).ceil() as u32 }
    }

    /// Where `value` lies, from 0 to 1.
    pub(super) fn position(&self, value: f64) -> f64 {
        value / (self.step * f64::from(self.steps))
    }

    /// The position and the label of each tick.
    pub(super) fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.step.log10() - 1e-9).ceil().max(0.0) as usize;
        let values = (0..=self.steps).map(|index| f64::from(index) * self.step);
        values.map(move |value| (self.position(value), format!("{value:.decimals$}")))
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
    }
}
