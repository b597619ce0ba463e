//! Figures over many cases.

use std::fmt;

use super::Score;

/// One contender's scores over a set of cases.
#[derive(Clone, Debug)]
pub struct Summary {
    /// In rising order, as are the shares rejected.
    pub(super) efficiencies: Vec<f64>,
    pub(super) rejected: Vec<f64>,
    lost: usize,
}

impl Summary {
    /// The heading of a Markdown table whose rows are a name and then a summary.
    pub const HEADING: &str = "\
        | | Cases | Rate, median | Rate, worst 5% | Rejected, median | Rejected, worst 5% | Calls lost |\n\
        |---|--:|--:|--:|--:|--:|--:|";

    /// Sums up `scores`.
    pub fn of(scores: impl Iterator<Item = Score> + Clone) -> Self {
        let sorted = |figure: fn(Score) -> f64| {
            let mut figures: Vec<_> = scores.clone().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures
        };
        Self {
            efficiencies: sorted(|score| score.efficiency),
            rejected: sorted(|score| score.rejected),
            lost: scores.map(|score| score.lost).sum(),
        }
    }
}

/// The value that `share` of the `sorted` figures are below.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let index = (sorted.len().saturating_sub(1) as f64 * share).round() as usize;
    sorted.get(index).copied().unwrap_or(f64::NAN)
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} | {:.1}% | {:.1}% | {:.2}% | {:.1}% | {} |",
            self.efficiencies.len(),
            100.0 * quantile(&self.efficiencies, 0.5),
            100.0 * quantile(&self.efficiencies, 0.05),
            100.0 * quantile(&self.rejected, 0.5),
            100.0 * quantile(&self.rejected, 0.95),
            self.lost,
        )
    }
}
