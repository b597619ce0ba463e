//! The share of extra sends, retries and hedges alike, that all calls draw on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use tower::retry::budget::{Budget, TpsBudget};

const MEMORY: Duration = Duration::from_secs(10);
/// Calls are deposited this many at a time, since each deposit takes a lock and reads the clock.
const BATCH: u16 = 16;
/// The most retries for one deposit that tower's budget accepts.
const MAX_RATIO: f32 = 1000.0;

#[derive(Debug)]
pub(crate) struct Allowance {
    budget: TpsBudget,
    calls: AtomicU16,
}

impl Allowance {
    pub(crate) fn new(percent: u16, per_second: u16) -> Arc<Self> {
        let ratio = f32::from(percent) * f32::from(BATCH) / 100.0;
        Arc::new(Self {
            budget: TpsBudget::new(MEMORY, per_second.into(), ratio.min(MAX_RATIO)),
            calls: AtomicU16::new(0),
        })
    }

    pub(crate) fn usual() -> Arc<Self> {
        Self::new(10, 5)
    }

    /// Counts a call.
    pub(crate) fn deposit(&self) {
        if self.calls.fetch_add(1, Ordering::Relaxed) % BATCH == BATCH - 1 {
            self.budget.deposit();
        }
    }

    /// Takes one extra send, if there is one to take.
    pub(crate) fn withdraw(&self) -> bool {
        self.budget.withdraw()
    }
}
