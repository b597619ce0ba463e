//! Seeded workloads on the paused clock, each scored against the schedule that a client with
//! perfect knowledge would follow.

mod case;
mod chart;
mod contender;
#[cfg(feature = "fleet")]
mod fleet;
mod ideal;
mod selection;
mod summary;
mod supplier;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use leeway_testkit::Upstream;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tower::ServiceExt;

pub use self::case::Case;
pub use self::chart::chart;
use self::contender::Client;
pub use self::contender::Contender;
#[cfg(feature = "fleet")]
pub use self::fleet::{FleetCase, Sharing};
pub use self::selection::Selection;
pub use self::summary::{Summary, quantile};

/// How one contender did on one case.
#[derive(Clone, Copy, Debug)]
pub struct Score {
    /// The share of calls served, times the ideal time over the time taken, and at most 1.
    pub efficiency: f64,
    /// Sends that were rejected or failed, per call.
    pub rejected: f64,
    /// Calls that were not served.
    pub lost: usize,
    /// The time that the ideal schedule takes.
    pub ideal: Duration,
}

/// Runs `case` through `contender`.
pub fn play(case: &Case, contender: Contender) -> Score {
    on_paused_clock(
        case,
        run(case, |providers| vec![contender.client(case, providers)]),
    )
}

fn on_paused_clock<T>(case: &Case, job: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime without I/O can be built");
    // The stack draws its jitter from this generator.
    fastrand::seed(case.seed);
    runtime.block_on(job)
}

/// The callers are dealt out among the `clients`.
async fn run(case: &Case, clients: impl FnOnce(&[Upstream]) -> Vec<Client>) -> Score {
    let case = Arc::new(case.clone());
    let start = Instant::now();
    let providers: Vec<_> = case
        .suppliers
        .iter()
        .map(|supplier| supplier.provider(&case))
        .collect();
    let clients = clients(&providers);
    let next_call = Arc::new(AtomicUsize::new(0));
    let mut callers = JoinSet::new();
    for client in clients.iter().cycle().take(case.callers) {
        let (case, client, next_call) = (case.clone(), client.clone(), next_call.clone());
        callers.spawn(async move {
            let mut served = 0;
            while let Some(call) = case.call(next_call.fetch_add(1, Ordering::Relaxed)) {
                served += usize::from(client.clone().oneshot(call).await == Ok(true));
            }
            served
        });
    }
    let served: usize = callers.join_all().await.into_iter().sum();

    let ideal = ideal::time(&case);
    let failed = |provider: &Upstream| provider.received() - provider.accepted();
    let calls = case.calls as f64;
    Score {
        efficiency: served as f64 / calls * ideal.div_duration_f64(start.elapsed()).min(1.0),
        rejected: providers.iter().map(failed).sum::<usize>() as f64 / calls,
        lost: case.calls - served,
        ideal,
    }
}
