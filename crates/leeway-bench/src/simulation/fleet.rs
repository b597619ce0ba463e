//! The same cases, with the callers spread over many processes.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use leeway_testkit::Upstream;
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_leeway::RateHeaderLayer;
use tower_leeway::fleet::MemoryLedger;

use super::case::log_uniform;
use super::contender::{Client, plain, stack, transport};
use super::{Case, Score, on_paused_clock, run};

/// Every process reads of every call, so a job is cut to this many, or to eight windows.
const MOST_CALLS: f64 = 20_000.0;

/// A case, and the processes that work on it.
#[derive(Clone, Debug)]
pub struct FleetCase {
    /// The provider and the job.
    pub case: Case,
    /// From 2 to 200.
    pub processes: usize,
    round_trip: Duration,
    /// The share of the processes that are replaced by new ones during the job.
    replaced: f64,
}

/// What the callers of a case have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Their processes share a ledger.
    Ledger,
    /// Their processes share nothing.
    Nothing,
    /// They are all in one process.
    Process,
}

impl FleetCase {
    /// A [single](Case::single) provider, with at least one caller in each process.
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let processes = log_uniform(rng, 2.0, 201.0) as usize;
        let mut case = Case::single(seed);
        let supplier = &case.suppliers[0];
        let windows = 8.0 * supplier.window_seconds() * supplier.rate;
        case.callers = case.callers.max(processes);
        case.calls = (case.calls.min(MOST_CALLS.max(windows) as usize)).max(4 * processes);
        Self {
            case,
            processes,
            round_trip: Duration::from_millis(log_uniform(rng, 1.0, 6.0) as u64),
            replaced: if rng.f64() < 0.3 {
                rng.f64() / 2.0
            } else {
                0.0
            },
        }
    }

    /// The score, and the round trips to the ledger for each call.
    pub fn play(&self, sharing: Sharing) -> (Score, f64) {
        on_paused_clock(&self.case, async {
            let ledger = MemoryLedger::new(self.round_trip);
            let shared = (sharing == Sharing::Ledger).then_some(&ledger);
            let rng = &mut Rng::with_seed(self.case.seed);
            let clients = |providers: &[Upstream]| match sharing {
                Sharing::Process => vec![self.process(providers, None)],
                _ => (0..self.processes)
                    .map(|_| self.replica(providers, shared, rng))
                    .collect(),
            };
            let score = run(&self.case, clients).await;
            (score, ledger.round_trips() as f64 / self.case.calls as f64)
        })
    }

    fn process(&self, providers: &[Upstream], ledger: Option<&MemoryLedger>) -> Client {
        let rate = (ledger.into_iter().cloned())
            .fold(RateHeaderLayer::new(), RateHeaderLayer::simulated_fleet);
        plain(
            stack(&self.case)
                .rate(rate)
                .layer(transport(&self.case, providers)),
        )
    }

    /// A process that may hand its callers on to one that knows nothing yet.
    fn replica(
        &self,
        providers: &[Upstream],
        ledger: Option<&MemoryLedger>,
        rng: &mut Rng,
    ) -> Client {
        let old = self.process(providers, ledger);
        if rng.f64() >= self.replaced {
            return old;
        }
        let new = self.process(providers, ledger);
        let handover = Instant::now() + self.case.length().mul_f64(rng.f64());
        Client::new(service_fn(move |call| {
            let serving = if Instant::now() < handover {
                &old
            } else {
                &new
            };
            serving.clone().oneshot(call)
        }))
    }
}

impl fmt::Display for FleetCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} processes, {:.0}% replaced, round trip {:?}, {}",
            self.processes,
            100.0 * self.replaced,
            self.round_trip,
            self.case
        )
    }
}
