//! Reports to whichever recorder the program has given to the `metrics` crate.

use std::sync::Weak;
use std::time::Duration;

use metrics::{Counter, Histogram, Unit};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::{Count, Gauges, Labels, Metric, Timing};
use crate::call::advice::Reason;
use crate::monitor::{Monitor, Shared};

const GAUGE_INTERVAL: Duration = Duration::from_secs(1);

pub(in crate::monitor) struct Facade {
    route: String,
    monitor: Weak<Shared>,
    gauge_task: Mutex<Option<JoinHandle<()>>>,
}

impl Facade {
    pub(in crate::monitor) fn new(route: String, monitor: Weak<Shared>) -> Self {
        Self {
            route,
            monitor,
            gauge_task: Mutex::new(None),
        }
    }

    /// Quotas refill and breakers cool down with no call to say so, and the facade cannot ask.
    pub(in crate::monitor) fn keep_gauges_fresh(&self) {
        let mut task = self.gauge_task.lock();
        if task.as_ref().is_none_or(JoinHandle::is_finished)
            && let Ok(runtime) = Handle::try_current()
        {
            *task = Some(runtime.spawn(set_gauges(self.route.clone(), self.monitor.clone())));
        }
    }

    pub(in crate::monitor) fn handles(&self, provider: &str) -> Handles {
        let labels = super::provider_labels(&self.route, provider);
        let counters = Count::ALL
            .iter()
            .map(|&count| counter(super::counter(count), &labels));
        let histograms = Timing::ALL.iter().map(|&timing| {
            let (name, help) = super::histogram(timing);
            metrics::describe_histogram!(name.clone(), Unit::Seconds, help);
            metrics::histogram!(name, &labels)
        });
        Handles {
            counters: counters.collect(),
            histograms: histograms.collect(),
            labels,
        }
    }
}

/// One provider's metrics, looked up once.
pub(in crate::monitor) struct Handles {
    labels: Labels,
    counters: Vec<Counter>,
    histograms: Vec<Histogram>,
}

impl Handles {
    pub(in crate::monitor) fn count(&self, count: Count, amount: u64) {
        self.counters[count as usize].increment(amount);
    }

    pub(in crate::monitor) fn time(&self, timing: Timing, duration: Duration) {
        self.histograms[timing as usize].record(duration);
    }

    pub(in crate::monitor) fn fail(&self, reason: Reason) {
        counter(
            super::failure_reasons(),
            &super::with_reason(&self.labels, reason),
        )
        .increment(1);
    }
}

fn counter((name, help): Metric, labels: &Labels) -> Counter {
    let name = name + "_total";
    metrics::describe_counter!(name.clone(), help);
    metrics::counter!(name, labels)
}

async fn set_gauges(route: String, monitor: Weak<Shared>) {
    let mut earlier = Gauges::default();
    while let Some(monitor) = monitor.upgrade().map(Monitor) {
        let mut gauges = Gauges::default();
        gauges.add_route(&route, &monitor, &monitor.snapshot());
        drop(monitor);
        // The facade cannot remove a series, so one that has ended is left with no value.
        for (gauge, series) in &earlier.0 {
            let has_ended = |labels: &&Labels| {
                !(gauges.0.get(gauge)).is_some_and(|now| now.contains_key(*labels))
            };
            for labels in series.keys().filter(has_ended) {
                metrics::gauge!(gauge.name, labels).set(f64::NAN);
            }
        }
        for (gauge, series) in &gauges.0 {
            metrics::describe_gauge!(gauge.name, gauge.help);
            for (labels, value) in series {
                metrics::gauge!(gauge.name, labels).set(*value);
            }
        }
        earlier = gauges;
        tokio::time::sleep(GAUGE_INTERVAL).await;
    }
}
