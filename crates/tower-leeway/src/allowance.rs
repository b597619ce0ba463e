//! The share of extra sends, retries and hedges alike, that all calls draw on.

use std::sync::Arc;
use std::time::Duration;

use tower::retry::budget::TpsBudget;

const MEMORY: Duration = Duration::from_secs(10);

pub(crate) fn allowance(percent: u16, per_second: u16) -> Arc<TpsBudget> {
    Arc::new(TpsBudget::new(
        MEMORY,
        per_second.into(),
        f32::from(percent) / 100.0,
    ))
}

pub(crate) fn usual() -> Arc<TpsBudget> {
    allowance(10, 5)
}
