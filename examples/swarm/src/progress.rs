//! Shows a run as it goes, and the scores at the end.

use std::fmt;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::agents::CALLS;

/// How often a line is printed where there is no terminal to draw a bar on.
const LINE_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Score {
    pub(crate) name: &'static str,
    pub(crate) completed: usize,
    pub(crate) failed: usize,
    pub(crate) rejected: usize,
    pub(crate) time: Duration,
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            completed,
            failed,
            rejected,
            time,
            ..
        } = self;
        write!(
            f,
            "{completed:3} done {failed:3} lost {rejected:4} 429s {:5.1} s",
            time.as_secs_f64()
        )
    }
}

pub(crate) struct Progress {
    bar: ProgressBar,
    next_line: Duration,
}

impl Progress {
    pub(crate) fn new(name: &'static str) -> Self {
        let style = ProgressStyle::with_template("{prefix:12.bold} {bar:28.cyan/dim} {msg}");
        let bar = ProgressBar::with_draw_target(Some(CALLS as u64), ProgressDrawTarget::stdout())
            .with_style(style.expect("a valid template"))
            .with_prefix(name);
        Self {
            bar,
            next_line: LINE_INTERVAL,
        }
    }

    pub(crate) fn show(&mut self, score: &Score) {
        self.bar.set_position(score.completed as u64);
        self.bar.set_message(score.to_string());
        if self.bar.is_hidden() && score.time >= self.next_line {
            println!("{:12} {score}", score.name);
            self.next_line += LINE_INTERVAL;
        }
    }

    pub(crate) fn finish(mut self, score: Score) -> Score {
        self.next_line = Duration::ZERO;
        self.show(&score);
        self.bar.abandon();
        println!();
        score
    }
}

pub(crate) fn print_table(scores: [Score; 2]) {
    let row = |label: &str, cell: fn(&Score) -> String| {
        let [left, right] = scores.each_ref().map(cell);
        println!("{label:16}{left:>14}{right:>16}");
    };
    println!();
    row("", |score| score.name.to_owned());
    row("calls completed", |score| {
        format!("{} of {CALLS}", score.completed)
    });
    row("429 responses", |score| score.rejected.to_string());
    row("time", |score| format!("{:.1} s", score.time.as_secs_f64()));
}
