//! Measuring a limit that no header reports.

use super::Seconds;
use super::ramp::Ceiling;

/// Probing aims at one rejection in this many calls.
const CALLS_PER_REJECTION: f64 = 300.0;
/// Probing aims to spend one part in this many of the time on the pauses that it causes.
const TIME_PER_PAUSE: f64 = 30.0;
/// A pace this many times the measured one shows that the limit is gone.
const OUTGROWN: f64 = 16.0;
/// This many short runs in a row mean that slowing down does not help.
const SHORT_RUNS_TO_GIVE_UP: u8 = 12;
const SHORT_RUN: f64 = 40.0;

/// A moment when the provider had only just got room, and the calls admitted before it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Recovery {
    pub(super) at: Seconds,
    pub(super) admitted: f64,
}

/// Calls admitted over a time that both began and ended with the limit exhausted.
#[derive(Clone, Copy, Debug, Default)]
struct Sample {
    calls: f64,
    time: Seconds,
}

impl Sample {
    fn rate(self) -> f64 {
        self.calls / self.time
    }
}

/// The run of calls that the latest rejection ended.
#[derive(Clone, Copy, Debug, Default)]
struct Run {
    rejected_at: Seconds,
    rejections: f64,
    idle: Seconds,
}

#[derive(Clone, Copy, Debug)]
struct Estimate {
    sample: Sample,
    since: Seconds,
    /// The time after `since` at which the pace passes the measured rate.
    plateau: Seconds,
}

/// The rate of an unreported limit: the calls admitted between two recoveries from it.
///
/// The pace starts a little under that rate, lingers at it, and then climbs ever faster, so a
/// limit that has risen is found and one that has not is seldom touched.
#[derive(Debug, Default)]
pub(super) struct Hidden {
    /// The recovery before the latest rejection, and what was known then.
    baseline: Option<(Recovery, Option<Sample>)>,
    /// The recovery from the latest rejection. It moves if its call is rejected too.
    latest: Option<Recovery>,
    run: Option<Run>,
    /// All calls up to the first rejection, which tell how large a burst may be.
    opening: Sample,
    estimate: Option<Estimate>,
    short_runs: u8,
}

impl Hidden {
    pub(super) fn rate(&self) -> Option<f64> {
        self.estimate.map(|estimate| estimate.sample.rate())
    }

    /// Whether the latest rejection had no reported cause.
    pub(super) fn is_suspected(&self) -> bool {
        self.run.is_some()
    }

    pub(super) fn ceiling(&mut self, now: Seconds) -> Option<Ceiling> {
        let Estimate {
            sample,
            since,
            plateau,
        } = self.estimate?;
        let doubt = (4.0 / sample.calls).clamp(0.02, 0.3);
        let progress = (now - since) / plateau - 1.0;
        let factor = 1.0 + doubt * progress.powi(3) * if progress < 0.0 { 0.5 } else { 1.0 };
        if factor > OUTGROWN {
            *self = Self::default();
            return None;
        }
        Some(Ceiling {
            rate: sample.rate() * factor,
            burst: (self.opening.calls - sample.rate() * self.opening.time) / 2.0,
        })
    }

    /// Notes the rejection that ends a run of admitted calls, `idle` of which went unused.
    pub(super) fn run_ended(&mut self, now: Seconds, admitted: f64, idle: Seconds) {
        match self.latest.take() {
            Some(recovery) => {
                let short = (3.0..SHORT_RUN).contains(&(admitted - recovery.admitted));
                self.short_runs = if short { self.short_runs + 1 } else { 0 };
                self.baseline = Some((recovery, self.estimate.map(|known| known.sample)));
            }
            None => {
                self.opening = Sample {
                    calls: admitted,
                    time: now,
                };
            }
        }
        if self.short_runs >= SHORT_RUNS_TO_GIVE_UP {
            *self = Self::default();
        }
        self.run = Some(Run {
            rejected_at: now,
            rejections: 0.0,
            idle,
        });
    }

    /// Notes a rejection that a reported quota explains: the next recovery is not from this limit.
    pub(super) fn other_limit_hit(&mut self) {
        self.run = None;
    }

    pub(super) fn count_rejection(&mut self) {
        if let Some(run) = &mut self.run {
            run.rejections += 1.0;
        }
    }

    /// Notes the first call after a pause, in the hope that it is admitted.
    pub(super) fn resume(&mut self, recovery: Recovery, patience: Seconds) {
        let Some(run) = self.run else { return };
        self.latest = Some(recovery);
        let Some((previous, known)) = self.baseline else {
            return;
        };
        let pause = recovery.at - run.rejected_at + patience;
        let mut sample = Sample {
            calls: (recovery.admitted - previous.admitted).max(1.0),
            time: (recovery.at - previous.at).max(0.001),
        };
        if run.idle > sample.time / 2.0 {
            // With so little demand the count is only a lower bound.
            let floor = known.map_or(0.5 / pause, Sample::rate);
            sample.time = sample.time.min(sample.calls / floor);
        } else if let Some(known) = known {
            let expected = known.rate() * sample.time;
            let blur = 2.0 + 2.0 * known.rate() * patience + 0.03 * expected;
            if (sample.calls - expected).abs() <= blur {
                sample.calls += 0.75 * known.calls;
                sample.time += 0.75 * known.time;
            }
        }
        let affordable =
            (CALLS_PER_REJECTION * run.rejections / sample.rate()).max(TIME_PER_PAUSE * pause);
        self.estimate = Some(Estimate {
            sample,
            since: recovery.at,
            plateau: (affordable / 2.0).min(sample.time),
        });
    }
}
