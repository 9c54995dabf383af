//! Several paths on the paper's networks. `eddy sim study multipath` runs all of them.

use eddy_sim::study::{Experiment, Study};

#[test]
fn default_settings_gain_from_two_unequal_paths_without_copying() {
    let mut study = Study::default();
    (study.experiments, study.points) = (vec![Experiment::Defaults], 7);
    let verdict = study.run(|| {}).unwrap().verdict().unwrap();
    assert!(verdict.median_over_ideal <= 1.35, "{verdict:?}");
    assert!(verdict.worst_over_better_path <= 1.1, "{verdict:?}");
    assert!(verdict.median_copied_percent <= 5.0, "{verdict:?}");
}

#[test]
fn every_variant_of_the_study_finishes_and_is_plotted() {
    let mut study = Study::default();
    (study.points, study.size) = (2, 1_000_000);
    let results = study.run(|| {}).unwrap();
    let csv = results.to_csv();
    assert_eq!(csv.lines().filter(|line| line.contains(",true,")).count(), study.runs());
    let plots = results.plots();
    assert_eq!(plots.len(), 13);
    assert!(plots.iter().all(|(_, svg)| svg.contains("<polyline") && !svg.contains("NaN")));
}
