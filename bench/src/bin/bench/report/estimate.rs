//! Noisy figures.

use serde::Serialize;

/// The median of some samples, and their median distance from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(super) struct Estimate {
    pub(super) median: f64,
    pub(super) spread: f64,
    /// The standard error of the median.
    pub(super) error: f64,
}

/// For normal noise, the standard deviation is 1.483 times the spread, and a median's standard
/// error is 1.253 times a mean's.
const ERROR_PER_SPREAD: f64 = 1.483 * 1.253;

impl Estimate {
    pub(super) fn of(samples: &[f64]) -> Self {
        let middle = median(samples.to_vec());
        let distances = samples.iter().map(|sample| (sample - middle).abs());
        let spread = median(distances.collect());
        Self {
            median: middle,
            spread,
            error: ERROR_PER_SPREAD * spread / (samples.len() as f64).sqrt(),
        }
    }

    /// The ratio of two series, round by round, so that a slow spell of the machine cancels out.
    pub(super) fn of_ratio(above: &[f64], below: &[f64]) -> Self {
        let ratios = above.iter().zip(below).map(|(above, below)| above / below);
        Self::of(&ratios.collect::<Vec<_>>())
    }

    pub(super) fn exact(median: f64) -> Self {
        Self {
            median,
            ..Self::default()
        }
    }

    pub(super) fn times(self, factor: f64) -> Self {
        Self {
            median: self.median * factor,
            spread: self.spread * factor,
            error: self.error * factor,
        }
    }

    /// A ratio as the percentage by which it exceeds 1.
    pub(super) fn extra_percent(self) -> Self {
        let median = self.median - 1.0;
        Self { median, ..self }.times(100.0)
    }

    pub(super) fn show(self, decimals: usize) -> String {
        let Self { median, spread, .. } = self;
        if spread == 0.0 {
            return format!("{median:.decimals$}");
        }
        format!("{median:.decimals$} ± {spread:.decimals$}")
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        count => values[(count - 1) / 2].midpoint(values[count / 2]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_median_nor_spread() {
        let estimate = Estimate::of(&[2.0, 100.0, 1.0, 3.0, 4.0]);
        assert_eq!((estimate.median, estimate.spread), (3.0, 1.0));
    }

    #[test]
    fn a_slow_round_cancels_out_of_a_ratio() {
        let ratio = Estimate::of_ratio(&[1.5, 6.0], &[1.0, 4.0]);
        assert_eq!(ratio.extra_percent(), Estimate::exact(50.0));
    }
}
