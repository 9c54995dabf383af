//! Spreads points over a unit cube with the WSP algorithm (Santiago, Claeys-Bruno and Sergent).

use fastrand::Rng;

pub(super) const MAX_POINTS: usize = 1000;
const CANDIDATES: usize = 4 * MAX_POINTS;

pub(super) fn points<const N: usize>(count: usize) -> Vec<[f64; N]> {
    let (mut rng, count) = (Rng::with_seed(N as u64), count.min(MAX_POINTS));
    let candidates: Vec<_> = (0..CANDIDATES).map(|_| [(); N].map(|()| rng.f64())).collect();
    // The spacing decides how many points remain, so look for the widest that leaves enough.
    let (mut enough, mut too_wide) = (0.0, (N as f64).sqrt());
    for _ in 0..20 {
        let spacing = (enough + too_wide) / 2.0;
        match select(&candidates, spacing).len() >= count {
            true => enough = spacing,
            false => too_wide = spacing,
        }
    }
    let mut points = select(&candidates, enough);
    points.truncate(count);
    points
}

/// From the centre on: keeps the nearest candidate, and drops all within `spacing` of it.
fn select<const N: usize>(candidates: &[[f64; N]], spacing: f64) -> Vec<[f64; N]> {
    let (mut left, mut kept) = (candidates.to_vec(), Vec::new());
    let mut here = [0.5; N];
    while let Some(&nearest) =
        left.iter().min_by(|a, b| distance(a, &here).total_cmp(&distance(b, &here)))
    {
        here = nearest;
        kept.push(here);
        left.retain(|candidate| distance(candidate, &here) > spacing);
    }
    kept
}

fn distance<const N: usize>(a: &[f64; N], b: &[f64; N]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum::<f64>().sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_keep_apart_and_leave_no_large_hole() {
        let points = points::<2>(95);
        assert_eq!(points.len(), 95);
        for (index, point) in points.iter().enumerate() {
            assert!(points[..index].iter().all(|other| distance(point, other) > 0.08));
        }
        for corner in [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0], [0.5, 0.5]] {
            assert!(points.iter().any(|point| distance(point, &corner) < 0.15));
        }
    }
}
