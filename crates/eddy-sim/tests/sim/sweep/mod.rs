//! Random networks, settings and application behaviour, each decided by a seed.
//!
//! `EDDY_SEEDS=0..10000` or `EDDY_SEEDS=17` chooses other seeds than the usual ones.

mod chaos;
mod dice;
mod halves;
mod http3;
mod ledger;
mod run;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::thread;

const USUAL_SEEDS: Range<u64> = 0..400;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("EDDY_SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("EDDY_SEEDS is a seed or FROM..TO");
    match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn no_wrong_byte_stall_or_panic() {
    let (pending, failed) = (Mutex::new(seeds()), Mutex::new(Vec::new()));
    let coverage = Mutex::new(run::Coverage::new());
    let next = || pending.lock().unwrap().next();
    let work = || {
        for seed in std::iter::from_fn(next) {
            match catch_unwind(|| run::run(seed)) {
                Ok(outcome) => {
                    let mut coverage = coverage.lock().unwrap();
                    for (feature, runs) in outcome.coverage {
                        *coverage.entry(feature).or_default() += runs;
                    }
                }
                Err(_) => failed.lock().unwrap().push(seed),
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let (failed, coverage) = (failed.into_inner().unwrap(), coverage.into_inner().unwrap());
    println!("runs with each feature: {coverage:#?}");
    assert!(failed.is_empty(), "replay each with EDDY_SEEDS=N EDDY_TRACE=1: {failed:?}");
    if seeds().count() >= USUAL_SEEDS.count() {
        assert!(coverage.values().all(|&runs| runs > 0), "a feature never came up");
    }
}

#[test]
fn the_same_seed_gives_the_same_events() {
    let mut digests = Vec::new();
    for seed in 0..40 {
        let digest = run::run(seed).digest;
        assert_eq!(run::run(seed).digest, digest, "seed {seed}");
        assert!(!digests.contains(&digest), "seed {seed} repeats another");
        digests.push(digest);
    }
}
