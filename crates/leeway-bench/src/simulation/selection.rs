//! The flags that choose which cases are played, and how many are listed.

use super::Case;

/// Which cases to play.
#[derive(Debug, clap::Args)]
pub struct Selection {
    /// The seed of the first case.
    #[arg(long, default_value_t = 20_000)]
    seed: u64,
    /// How many seeds to draw cases from.
    #[arg(long, default_value_t = 400)]
    cases: usize,
    /// Keep only the cases whose description holds this text.
    #[arg(long, default_value = "")]
    only: String,
    /// Keep only the cases with at most this many calls.
    #[arg(long)]
    most_calls: Option<usize>,
    /// List this many of the worst cases, by each measure.
    #[arg(long, default_value_t = 0)]
    worst: usize,
}

impl Selection {
    /// The chosen cases, of those that `draw` makes from the seeds.
    pub fn cases<C: ToString>(&self, draw: fn(u64) -> C, job: fn(&C) -> &Case) -> Vec<C> {
        let drawn = (self.seed..).take(self.cases).map(draw);
        drawn
            .filter(|case| case.to_string().contains(&self.only))
            .filter(|case| self.most_calls.is_none_or(|most| job(case).calls() <= most))
            .collect()
    }

    /// Prints a `line` for each of the results with the least `merit`.
    pub fn print_worst<R>(&self, results: &mut [R], merit: fn(&R) -> f64, line: fn(&R) -> String) {
        results.sort_by(|one, other| merit(one).total_cmp(&merit(other)));
        let lines: Vec<_> = results.iter().take(self.worst).map(line).collect();
        if !lines.is_empty() {
            println!("\n{}", lines.join("\n"));
        }
    }
}
