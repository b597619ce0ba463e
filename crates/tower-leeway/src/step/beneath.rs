//! Whether a send has to carry its call down, which costs three allocations.

use std::sync::atomic::{AtomicU8, Ordering};

const UNKNOWN: u8 = 0;
const PLAIN: u8 = 1;
const OURS: u8 = 2;

/// What the replies of an inner service have shown it to be.
///
/// The ready-made stack seldom has a layer of ours beneath it, and its type cannot tell. So it
/// carries its calls until a reply shows a plain client, and for good once any shows otherwise.
#[derive(Debug)]
pub(super) struct Beneath(AtomicU8);

impl Beneath {
    pub(super) fn new(is_whole_stack: bool) -> Self {
        Self(AtomicU8::new(if is_whole_stack { UNKNOWN } else { OURS }))
    }

    pub(super) fn seems_plain(&self) -> bool {
        self.0.load(Ordering::Relaxed) == PLAIN
    }

    pub(super) fn replied(&self, through_our_layers: bool) {
        let shown = if through_our_layers { OURS } else { PLAIN };
        if self.0.load(Ordering::Relaxed) < shown {
            self.0.fetch_max(shown, Ordering::Relaxed);
        }
    }
}
