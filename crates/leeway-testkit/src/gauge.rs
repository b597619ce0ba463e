//! A count of things in progress that remembers its peak.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Debug, Default)]
pub(crate) struct Gauge {
    now: AtomicUsize,
    peak: AtomicUsize,
}

/// Counts as one until dropped.
#[derive(Debug)]
pub(crate) struct Held(Arc<Gauge>);

impl Gauge {
    pub(crate) fn hold(self: &Arc<Self>) -> Held {
        self.peak
            .fetch_max(self.now.fetch_add(1, Relaxed) + 1, Relaxed);
        Held(self.clone())
    }

    pub(crate) fn now(&self) -> usize {
        self.now.load(Relaxed)
    }

    pub(crate) fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.now.fetch_sub(1, Relaxed);
    }
}
