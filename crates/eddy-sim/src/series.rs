//! Many runs: doing them on all cores, and summing them up.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Calls `run` with each index below `count`, on all cores. The results are in that order.
pub fn on_all_cores<T: Send>(count: usize, run: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indices
            .take_while(|&index| index < count)
            .map(|index| (index, run(index)))
            .collect::<Vec<_>>()
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        let join = |it: thread::ScopedJoinHandle<'_, _>| {
            it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        workers.into_iter().flat_map(join).collect()
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// The value below which a `share` of the values lie, interpolated between the two nearest. So the
/// median of an even number is the mean of the middle two. `None` without values.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let rank = share.clamp(0.0, 1.0) * values.len().checked_sub(1)? as f64;
    let (low, high) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    Some(if low == high { low } else { low + (high - low) * rank.fract() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_lie_between_their_neighbours() {
        let all = [0.0, 0.5, 0.75, 1.0].map(|share| quantile([8.0, 1.0, 4.0, 2.0], share).unwrap());
        assert_eq!(all, [1.0, 3.0, 5.0, 8.0]);
        assert_eq!([quantile([], 0.5), quantile([7.0, 1.0, 2.0], 0.5)], [None, Some(2.0)]);
        assert_eq!(quantile([1.0, f64::INFINITY, f64::INFINITY], 0.9), Some(f64::INFINITY));
    }
}
