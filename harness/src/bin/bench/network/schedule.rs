//! Runs trials side by side, within a processor budget.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::program::Site;
use super::trial::{Outcome, Trial};

/// Between the starts of two trials, so that their processes do not all start at once.
pub const STAGGER: Duration = Duration::from_millis(100);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Turns SIGINT and SIGTERM into an error, so that the large files are removed.
pub fn catch_interrupts() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut interrupt, mut terminate) = {
        let _context = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        });
        INTERRUPTED.store(true, Ordering::Relaxed);
    });
    Ok(())
}

/// Trials in their order, each with its outcome unless it failed.
pub struct Results(Vec<(Trial, Option<Outcome>)>);

impl Results {
    /// A figure of each of the trials that are `wanted`. `None` if there is none, or one failed.
    pub fn series(
        &self,
        wanted: impl Fn(&Trial) -> bool,
        figure: impl Fn(&Trial, &Outcome) -> f64,
    ) -> Option<Vec<f64>> {
        let trials = self.0.iter().filter(|(trial, _)| wanted(trial));
        let series = trials.map(|(trial, outcome)| Some(figure(trial, outcome.as_ref()?)));
        series.collect::<Option<Vec<_>>>().filter(|series| !series.is_empty())
    }

    /// What a reader of the table must know about its runs.
    pub fn notes(&self) -> String {
        let ended = || self.0.iter().filter_map(|(trial, it)| Some((trial, it.as_ref()?)));
        let lateness = ended().map(|(_, it)| it.down.mean_lateness()).max().unwrap_or_default();
        let mut notes = format!(
            "\nIn the worst of {} runs the link delivered {lateness:.1?} late on average.\n",
            self.0.len()
        );
        if let count @ 1.. = ended().filter(|(trial, it)| trial.fell_back(it)).count() {
            notes += &format!("`eddy get` fell back to TCP in {count} of them.\n");
        }
        for (trial, outcome) in ended() {
            if let Some(failure) = &outcome.flows[0].failure {
                let text = failure.to_string();
                let cause = text.lines().map(str::trim).rfind(|it| it.contains(": ")).unwrap_or("");
                notes +=
                    &format!("Gave up, and counts with what it had delivered: {trial}: {cause}\n");
            }
        }
        for (trial, _) in self.0.iter().filter(|(_, outcome)| outcome.is_none()) {
            notes += &format!("FAILED, so its figures are missing: {trial}\n");
        }
        notes
    }
}

pub struct Runner {
    site: Site,
    /// The sum of the loads that may run at once. A larger load runs alone.
    budget: f64,
    failures: Vec<String>,
}

impl Runner {
    pub fn new(budget: f64) -> Result<Self> {
        catch_interrupts()?;
        Ok(Self { site: Site::new()?, budget, failures: Vec::new() })
    }

    /// Why trials failed. The others go on, so that one failure does not cost the whole run.
    pub fn failures(&self) -> &[String] {
        &self.failures
    }

    pub fn run(&mut self, trials: Vec<Trial>) -> Result<Results> {
        trials.iter().try_for_each(|trial| self.site.provide(trial.bytes))?;
        let (ended, endings) = mpsc::channel();
        let outcomes: Vec<_> = thread::scope(|scope| {
            let (mut threads, mut load, mut running) = (Vec::new(), 0.0, 0);
            for trial in trials.iter().take_while(|_| check_interrupt().is_ok()) {
                while running > 0 && load + trial.load() > self.budget {
                    load -= endings.recv().unwrap_or(0.0);
                    running -= 1;
                }
                (load, running) = (load + trial.load(), running + 1);
                let (site, ended) = (&self.site, &ended);
                threads.push(scope.spawn(move || {
                    let outcome = run_and_log(trial, site);
                    _ = ended.send(trial.load());
                    outcome
                }));
                thread::sleep(STAGGER);
            }
            threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
        });
        check_interrupt()?;
        let keep = |(trial, outcome): (Trial, Result<Outcome>)| {
            let failed = |error| self.failures.push(format!("{trial}: {error:#}"));
            let outcome = outcome.map_err(failed).ok();
            (trial, outcome)
        };
        Ok(Results(trials.into_iter().zip(outcomes).map(keep).collect()))
    }
}

fn run_and_log(trial: &Trial, site: &Site) -> Result<Outcome> {
    let outcome = catch_unwind(AssertUnwindSafe(|| trial.run(site)));
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("the benchmark panicked")));
    match &outcome {
        Ok(outcome) => eprintln!("{}", trial.describe(outcome)),
        Err(error) => eprintln!("{trial}: {}", error.to_string().lines().next().unwrap_or("")),
    }
    outcome
}
