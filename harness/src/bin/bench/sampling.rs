//! Interleaved sampling and medians.

use anyhow::Result;

/// Samples every entrant once a round, each round starting one further on. Returns each one's
/// samples in the order of the rounds.
pub fn interleave<E, S>(
    entrants: &mut [E],
    rounds: usize,
    mut sample: impl FnMut(&mut E) -> Result<S>,
) -> Result<Vec<Vec<S>>> {
    let mut samples: Vec<_> = entrants.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for turn in 0..entrants.len() {
            let index = (round + turn) % entrants.len();
            samples[index].push(sample(&mut entrants[index])?);
        }
    }
    Ok(samples)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// The least value that `percent` of the values do not exceed.
pub fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}

/// The median of the ratios within each round, which a change in the machine's speed between
/// rounds does not move.
pub fn median_ratio<S>(samples: &[S], reference: &[S], value: impl Fn(&S) -> f64) -> f64 {
    median(samples.iter().zip(reference).map(|(sample, other)| value(sample) / value(other)))
}
