//! The text that Prometheus scrapes.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

use super::{Count, Gauges, Labels, Timing};
use crate::monitor::{Figures, Monitor};

/// The `Content-Type` to serve [`prometheus`] with.
pub const PROMETHEUS_CONTENT_TYPE: &str =
    "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The metrics of these monitors in the OpenMetrics text format, each with its name as the `route`
/// label. It needs no recorder, and the gauges are read at this moment.
///
/// ```
/// use tower_leeway::monitor::{Monitor, prometheus};
///
/// let (chat, search) = (Monitor::new(), Monitor::new());
/// let text = prometheus([("chat", &chat), ("search", &search)]);
/// assert!(text.contains("# TYPE leeway_calls counter"));
/// ```
pub fn prometheus<'a>(routes: impl IntoIterator<Item = (&'a str, &'a Monitor)>) -> String {
    let mut scrape = Scrape::default();
    for (route, monitor) in routes {
        let snapshot = monitor.snapshot();
        scrape.gauges.add_route(route, monitor, &snapshot);
        for (provider, figures) in snapshot.providers {
            scrape
                .providers
                .push((super::provider_labels(route, &provider), figures));
        }
    }
    let (mut registry, mut page) = (Registry::default(), String::new());
    registry.register_collector(Box::new(scrape));
    text::encode(&mut page, &registry).expect("writing to a string cannot fail");
    page
}

#[derive(Default)]
struct Scrape {
    providers: Vec<(Labels, Figures)>,
    gauges: Gauges,
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for &count in Count::ALL {
            let (name, help) = super::counter(count);
            let mut metric = encoder.encode_descriptor(&name, help, None, MetricType::Counter)?;
            for (labels, figures) in &self.providers {
                ConstCounter::new(*count.of(figures)).encode(metric.encode_family(labels)?)?;
            }
        }
        let (name, help) = super::failure_reasons();
        let mut metric = encoder.encode_descriptor(&name, help, None, MetricType::Counter)?;
        for (labels, figures) in &self.providers {
            for (&reason, &failures) in &figures.failure_reasons {
                let labels = super::with_reason(labels, reason);
                ConstCounter::new(failures).encode(metric.encode_family(&labels)?)?;
            }
        }
        for &timing in Timing::ALL {
            let (name, help) = super::histogram(timing);
            let mut metric = encoder.encode_descriptor(&name, help, None, MetricType::Histogram)?;
            for (labels, figures) in &self.providers {
                let histogram = timing.of(figures);
                let (sum, buckets) = (
                    histogram.sum().as_secs_f64(),
                    Vec::from_iter(histogram.buckets()),
                );
                let mut series = metric.encode_family(labels)?;
                series.encode_histogram::<NoLabelSet>(sum, histogram.count(), &buckets, None)?;
            }
        }
        for (gauge, series) in &self.gauges.0 {
            let mut metric =
                encoder.encode_descriptor(gauge.name, gauge.help, None, MetricType::Gauge)?;
            for (labels, value) in series {
                metric.encode_family(labels)?.encode_gauge(value)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}
