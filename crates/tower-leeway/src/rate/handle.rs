//! Looking at what the layer has learned.

use std::fmt;
use std::sync::Arc;

use tokio::time::Instant;

use super::Limits;
use super::account::Account;
use crate::table::Table;

/// Shows, and can reset, what a [`RateHeaderLayer`](super::RateHeaderLayer) has learned.
#[derive(Clone)]
pub struct RateHandle {
    accounts: Arc<Table<u64, Account>>,
}

/// The limits on one origin, credential, model and resource. The credential is not shown.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QuotaStatus {
    /// The host, with its port if the URL has one.
    pub host: String,
    /// The provider's name in a failover layer above.
    pub provider: Option<Arc<str>>,
    /// The model, under [`Profile::Llm`](crate::Profile::Llm).
    pub model: Option<String>,
    /// The provider's name for the group of routes, such as GitHub's `search`.
    pub resource: Option<String>,
    /// How many calls are waiting for room.
    pub waiting: usize,
    /// What is known of the limits.
    pub limits: Limits,
}

impl QuotaStatus {
    /// Whether calls are paused, or less than a tenth is left of any quota.
    pub fn is_near_end(&self) -> bool {
        self.limits.paused_for.is_some() || self.limits.levels.iter().any(|level| level.near_end)
    }
}

impl RateHandle {
    pub(super) fn new(accounts: Arc<Table<u64, Account>>) -> Self {
        Self { accounts }
    }

    /// Every quota in use, in order of host, model and resource.
    pub fn quotas(&self) -> Vec<QuotaStatus> {
        let now = Instant::now();
        let mut quotas = Vec::new();
        for account in self.accounts.values() {
            let gates = account.gates();
            let has_resources = gates.len() > 1;
            for (resource, gate) in gates {
                let limits = gate.inspect(|pacer| pacer.limits(now));
                let is_spare = has_resources && resource.is_none() && limits.levels.is_empty();
                if is_spare && limits.paused_for.is_none() {
                    continue;
                }
                quotas.push(QuotaStatus {
                    host: account.host.clone(),
                    provider: account.provider.clone(),
                    model: account.model.clone(),
                    resource: resource.map(|name| String::from_utf8_lossy(name.as_bytes()).into()),
                    waiting: gate.waiting(),
                    limits,
                });
            }
        }
        quotas.sort_by(|a, b| {
            (&a.host, &a.model, &a.resource).cmp(&(&b.host, &b.model, &b.resource))
        });
        quotas
    }

    /// Forgets the levels and pauses of the provider with this [host](QuotaStatus::host) or
    /// [name](QuotaStatus::provider), say after topping up its account. Returns whether there is one.
    pub fn forget(&self, provider: &str) -> bool {
        self.forget_where(|account| {
            account.host == provider || account.provider.as_deref() == Some(provider)
        })
    }

    /// Forgets the levels and pauses of every provider.
    pub fn forget_all(&self) {
        self.forget_where(|_| true);
    }

    fn forget_where(&self, is_meant: impl Fn(&Account) -> bool) -> bool {
        let now = Instant::now();
        let mut accounts = self.accounts.values();
        accounts.retain(|account| is_meant(account));
        for (_, gate) in accounts.iter().flat_map(|account| account.gates()) {
            gate.update(now, |pacer| pacer.forget(now));
        }
        !accounts.is_empty()
    }
}

impl fmt::Debug for RateHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateHandle").finish_non_exhaustive()
    }
}
