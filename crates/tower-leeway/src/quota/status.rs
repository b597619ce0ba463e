//! What has been learned, as plain data.

use std::time::Duration;

use tokio::time::Instant;

use super::{Cause, Quota, duration};
use crate::reading::Unit;

/// A quota is near its end when less than this share of it is left.
const NEAR_THE_END: f64 = 0.1;

/// One quota that a provider reports, as it is believed to stand now.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct QuotaLevel {
    /// Tells this quota from the provider's others.
    pub id: u64,
    /// What it counts.
    pub unit: Unit,
    /// Its size, if the provider states it.
    pub limit: Option<u64>,
    /// What is left, after the calls in flight.
    pub remaining: u64,
    /// What can be spent each second in the long run, after what other programs take.
    pub per_second: f64,
    /// The time until it is whole again.
    pub resets_in: Duration,
    /// Whether less than a tenth is left.
    pub near_end: bool,
}

/// All that is known of the limits on one credential, model or resource.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// The quotas that the provider reports.
    pub levels: Vec<QuotaLevel>,
    /// The measured calls a second of a limit that it does not report.
    pub unreported_rate: Option<f64>,
    /// The time left of a pause after a rejection.
    pub paused_for: Option<Duration>,
    /// Whether that pause is for spent credit.
    pub credit_spent: bool,
    /// The calls sent and not yet answered.
    pub in_flight: usize,
}

impl Quota {
    pub(crate) fn limits(&self, now: Instant) -> Limits {
        let now = self.seconds(now);
        let levels = self.meters.iter().map(|meter| {
            let level = meter.level(now, &self.history);
            QuotaLevel {
                id: meter.id,
                unit: meter.unit,
                limit: meter.limit_is_stated.then_some(meter.limit as u64),
                remaining: level as u64,
                per_second: meter.refill(),
                resets_in: duration(meter.resets_at(now, &self.history) - now),
                near_end: level < NEAR_THE_END * meter.limit,
            }
        });
        let paused = self.hold.until > now;
        Limits {
            levels: levels.collect(),
            unreported_rate: self.hidden.rate(),
            paused_for: paused.then(|| duration(self.hold.until - now)),
            credit_spent: paused && self.hold.cause == Cause::CreditSpent,
            in_flight: self.in_flight as usize,
        }
    }
}
