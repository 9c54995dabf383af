//! The points of a unit cube from which the networks are made.

use super::wsp;

const FACTORS: usize = 20;
const POINTS: usize = 95;

/// An experimental design. The default spreads points of Eddy's own with the WSP algorithm.
#[derive(Clone, Debug, Default)]
pub struct Design {
    /// The authors' values: all points of the first factor, then of the second, and so on.
    matrix: Option<Vec<f64>>,
}

/// A file that is not the authors' design.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "expected the paper's wsp_20_col, whose third line has 1900 numbers from 0 to 1 between commas"
)]
#[non_exhaustive]
pub struct BadDesign;

impl Design {
    /// The paper's own 95 points, from the file `wsp_20_col` of the repository p-quic/pquic-ns3.
    ///
    /// # Errors
    /// If the file has another form.
    pub fn of_paper(file: &[u8]) -> Result<Self, BadDesign> {
        let text = encoding_rs::UTF_8.decode(file).0;
        let number = |text: &str| text.trim().parse().ok().filter(|it| (0.0..=1.0).contains(it));
        let matrix = text.lines().nth(2).and_then(|line| line.split(',').map(number).collect());
        let matrix = matrix.filter(|all: &Vec<f64>| all.len() == FACTORS * POINTS);
        matrix.is_some().then_some(Self { matrix }).ok_or(BadDesign)
    }

    /// The most networks that a set can have.
    pub fn max_points(&self) -> usize {
        if self.matrix.is_some() { POINTS } else { wsp::MAX_POINTS }
    }

    /// So many points, for the factors that have these numbers in the authors' design.
    pub(super) fn points<const N: usize>(
        &self,
        factors: [usize; N],
        count: usize,
    ) -> Vec<[f64; N]> {
        let Some(matrix) = &self.matrix else { return wsp::points(count) };
        (0..count.min(POINTS))
            .map(|point| factors.map(|factor| matrix[factor * POINTS + point]))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_third_line_has_one_factor_after_another() {
        let line: Vec<_> = (0..1900).map(|index| (f64::from(index) / 1e4).to_string()).collect();
        let file = format!("0.5, 0.5\r\n1.2\r\n{}\r\n0.5", line.join(", "));
        let points = Design::of_paper(file.as_bytes()).unwrap().points([1, 3], 1000);
        assert_eq!((points.len(), points[2]), (95, [0.0097, 0.0287]));
        for wrong in ["", &file.replace("0.0002", "NaN"), &file.replace("0.0002, ", "")] {
            assert_eq!(Design::of_paper(wrong.as_bytes()).err(), Some(BadDesign));
        }
    }
}
