//! Sight of what the layers do: spans and events through `tracing`, and figures through a [`Monitor`].
//!
//! ```
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_leeway::{Body, LeewayLayer, Monitor, Profile};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! # let client = service_fn(|_| async { Ok::<_, std::io::Error>(http::Response::new(Body::empty())) });
//! let monitor = Monitor::new();
//! let service = LeewayLayer::new(Profile::Llm).monitor(monitor.clone()).layer(client);
//! service.oneshot(http::Request::get("https://api.example.com/").body(Body::empty())?).await?;
//!
//! let snapshot = monitor.snapshot();
//! assert_eq!(snapshot.total.calls, 1);
//! assert_eq!(snapshot.providers["api.example.com"].successes, 1);
//! # Ok(()) }
//! ```
//!
//! Nothing here sees a header, a query, a body or the text of an error, so none can leak.

mod counting;
pub(crate) mod events;
#[cfg(any(feature = "metrics", feature = "prometheus"))]
mod export;
mod figures;
mod histogram;
mod observed;
mod snapshot;
mod spans;

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use counting::Books;
#[cfg(feature = "prometheus")]
pub use export::prometheus::{PROMETHEUS_CONTENT_TYPE, prometheus};
pub use figures::Figures;
pub use histogram::Histogram;
pub(crate) use observed::{Observed, count_trip};
pub use snapshot::Snapshot;
pub(crate) use spans::{AttemptSpan, call_span};

/// Counts calls, and shows the state of quotas and breakers. Clones share the figures.
///
/// Give it to the ready-made stack, or to any one of layers stacked by hand, with their `monitor`
/// method. It counts the calls that reach that layer, so choose the outermost to see cache hits.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Shared>);

#[derive(Default)]
struct Shared {
    books: Mutex<Books>,
    watched: RwLock<Vec<Box<dyn Watched>>>,
    #[cfg(any(feature = "metrics", feature = "prometheus"))]
    gauge_labels: Mutex<export::GaugeLabels>,
    #[cfg(feature = "metrics")]
    facade: Option<export::facade::Facade>,
}

impl Monitor {
    /// A monitor that has counted nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// A monitor that also reports through the `metrics` facade, with `route` as a label.
    ///
    /// Install the recorder before the first call. From then on, a task sets the gauges of quotas
    /// and breakers once a second, for as long as the monitor lives.
    #[cfg(feature = "metrics")]
    pub fn with_metrics(route: impl Into<String>) -> Self {
        Self(Arc::new_cyclic(|shared| Shared {
            facade: Some(export::facade::Facade::new(route.into(), shared.clone())),
            ..Shared::default()
        }))
    }

    /// The figures so far, and each quota and breaker as it stands.
    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::of(self.0.books.lock().figures());
        for watched in self.0.watched.read().iter() {
            watched.add_to(&mut snapshot);
        }
        snapshot
    }

    /// Has a layer's `state` shown in every snapshot for as long as it lives. Repeats do nothing.
    pub(crate) fn watch<T>(&self, state: &Arc<T>, show: fn(Arc<T>, &mut Snapshot))
    where
        T: ?Sized + Send + Sync + 'static,
    {
        let address = Some(Arc::as_ptr(state).addr());
        let knows = |all: &[Box<dyn Watched>]| all.iter().any(|one| one.address() == address);
        if knows(&self.0.watched.read()) {
            return;
        }
        let mut all = self.0.watched.write();
        all.retain(|one| one.address().is_some());
        if !knows(&all) {
            all.push(Box::new((Arc::downgrade(state), show)));
        }
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}

trait Watched: Send + Sync {
    /// `None` once the layer is gone.
    fn address(&self) -> Option<usize>;

    fn add_to(&self, snapshot: &mut Snapshot);
}

impl<T: ?Sized + Send + Sync> Watched for (Weak<T>, fn(Arc<T>, &mut Snapshot)) {
    fn address(&self) -> Option<usize> {
        (self.0.strong_count() > 0).then(|| self.0.as_ptr().addr())
    }

    fn add_to(&self, snapshot: &mut Snapshot) {
        if let Some(state) = self.0.upgrade() {
            (self.1)(state, snapshot);
        }
    }
}
