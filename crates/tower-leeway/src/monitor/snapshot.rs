//! Everything that a monitor knows, as plain data.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Figures;
use crate::failover::Health;
use crate::rate::QuotaStatus;
use crate::reading::Unit;

/// The figures so far, and each quota and breaker as it stands. It holds no credential.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Snapshot {
    /// The sum over all providers.
    pub total: Figures,
    /// The figures by provider's name, or else by host.
    ///
    /// Hosts after the first 256 are counted together as `other`. A call that has no host and that
    /// no provider answered is counted under `none`.
    pub providers: BTreeMap<String, Figures>,
    /// The quotas that pacing layers have met.
    pub quotas: Vec<QuotaState>,
    /// The breakers of failover layers.
    pub breakers: Vec<Health>,
    /// The link to other processes, if there is one.
    #[cfg(feature = "redis")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<crate::fleet::FleetStatus>,
}

impl Snapshot {
    pub(super) fn of(providers: BTreeMap<String, Figures>) -> Self {
        let mut total = Figures::default();
        providers.values().for_each(|figures| total.add(figures));
        Self {
            total,
            providers,
            ..Self::default()
        }
    }
}

/// The limits on one credential, model and resource at a provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QuotaState {
    /// The provider's name, or else its host.
    pub provider: String,
    /// The model, under [`Profile::Llm`](crate::Profile::Llm).
    pub model: Option<String>,
    /// The provider's name for the group of routes, such as GitHub's `search`.
    pub resource: Option<String>,
    /// The calls waiting for room.
    pub waiting: usize,
    /// The calls sent and not yet answered.
    pub in_flight: usize,
    /// The time left of a pause after a rejection.
    pub paused_seconds: Option<f64>,
    /// Whether that pause is for spent credit.
    pub credit_spent: bool,
    /// The measured rate of a limit that the provider does not report.
    pub unreported_per_second: Option<f64>,
    /// The limits that it does report.
    pub levels: Vec<Level>,
}

impl QuotaState {
    pub(crate) fn of(status: QuotaStatus) -> Self {
        let limits = status.limits;
        let levels = limits.levels.iter().map(|level| Level {
            unit: level.unit,
            limit: level.limit,
            remaining: level.remaining,
            per_second: level.per_second,
            resets_in_seconds: level.resets_in.as_secs_f64(),
        });
        Self {
            provider: status.provider.map_or(status.host, |name| name.to_string()),
            model: status.model,
            resource: status.resource,
            waiting: status.waiting,
            in_flight: limits.in_flight,
            paused_seconds: limits.paused_for.map(|pause| pause.as_secs_f64()),
            credit_spent: limits.credit_spent,
            unreported_per_second: limits.unreported_rate,
            levels: levels.collect(),
        }
    }
}

/// One reported limit, as it is believed to stand now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Level {
    /// What it counts.
    pub unit: Unit,
    /// Its size, if the provider states it.
    pub limit: Option<u64>,
    /// What is left, after the calls in flight.
    pub remaining: u64,
    /// What can be spent each second in the long run.
    pub per_second: f64,
    /// The time until it is whole again.
    pub resets_in_seconds: f64,
}
