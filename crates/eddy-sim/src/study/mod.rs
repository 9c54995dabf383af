//! The experiments of De Coninck's "The Packet Number Space Debate in Multipath QUIC" (2022),
//! and the same networks under Eddy's default settings.
//!
//! ```
//! use eddy_sim::study::{Experiment, Study};
//!
//! let mut study = Study::default();
//! (study.experiments, study.points, study.size) = (vec![Experiment::Defaults], 2, 500_000);
//! let results = study.run(|| {})?;
//! assert_eq!(results.to_csv().lines().count(), 1 + study.runs());
//! # Ok::<(), eddy_sim::Failure>(())
//! ```

mod design;
mod experiment;
mod figures;
mod meter;
mod networks;
mod results;
mod trial;
mod variant;
mod wsp;

use crate::failure::Failure;
use crate::series::on_all_cores;
pub use design::{BadDesign, Design};
pub use experiment::{Experiment, UnknownExperiment};
pub use results::Results;
use trial::Trial;

/// What to run. The default is the whole study.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Study {
    /// Default: all.
    pub experiments: Vec<Experiment>,
    /// The number of networks in each set, up to 1000. Default: 95.
    pub points: usize,
    /// Where the networks lie in each set. Default: Eddy's own points.
    pub design: Design,
    /// The size of the download, in bytes. Default: 50 MB.
    pub size: u64,
}

impl Default for Study {
    fn default() -> Self {
        Self {
            experiments: Experiment::ALL.to_vec(),
            points: 95,
            design: Design::default(),
            size: 50_000_000,
        }
    }
}

impl Study {
    /// How many downloads it takes.
    pub fn runs(&self) -> usize {
        self.chosen()
            .map(|it| it.variants().len() * self.points.min(self.design.max_points()))
            .sum()
    }

    /// Runs it on all cores, and calls `on_run` after each download. The results are the same
    /// every time.
    ///
    /// # Errors
    /// If a download fails, as on a wrong byte. One that is cut off after 180 s is in the results.
    pub fn run(&self, on_run: impl Fn() + Sync) -> Result<Results, Failure> {
        let trials = self.trials();
        let measured = on_all_cores(trials.len(), |index| {
            let measures = trials[index].run();
            on_run();
            measures
        });
        let rows = trials.into_iter().zip(measured).map(|(trial, it)| Ok((trial, it?)));
        Ok(Results { rows: rows.collect::<Result<_, _>>()? })
    }

    fn chosen(&self) -> impl Iterator<Item = Experiment> {
        Experiment::ALL.iter().copied().filter(|it| self.experiments.contains(it))
    }

    fn trials(&self) -> Vec<Trial> {
        let mut trials = Vec::new();
        for experiment in self.chosen() {
            let networks = experiment.networks(&self.design, self.points);
            for variant in experiment.variants() {
                trials.extend(networks.iter().cloned().enumerate().map(|(point, network)| Trial {
                    experiment,
                    variant,
                    point,
                    network,
                    size: self.size,
                }));
            }
        }
        trials
    }
}
