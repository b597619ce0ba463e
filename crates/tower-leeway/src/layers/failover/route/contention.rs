//! Keeps calls from passing the room at two gates back and forth.
//!
//! A provider has several gates, such as a breaker and a quota, and a call needs room at all of them
//! at once. If two calls each win one, both give theirs to the next in line and change queues, and
//! those that follow do the same. A short pause empties the queues, so that one call gets through.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::call::Call;
use crate::call::gate::polling_pause;

/// Losses that are this far apart come from ordinary waiting.
const ORDINARY_GAP: Duration = Duration::from_secs(1);
/// A call that meets each of a provider's gates in turn loses this many places with no contention.
const ORDINARY_LOSSES: u32 = 2;

/// The places that a call has won and could not use, in quick succession and with no send between.
#[derive(Default)]
pub(super) struct Contention {
    losses: u32,
    last_loss: Option<Instant>,
}

impl Contention {
    /// Counts a lost place, and pauses if there have been too many. Returns whether the loss came
    /// after ordinary waiting.
    pub(super) async fn lose_place(&mut self, call: &Call) -> bool {
        let has_waited = (self.last_loss).is_some_and(|last| last.elapsed() >= ORDINARY_GAP);
        if has_waited {
            self.losses = 0;
        }
        if let Some(pauses) = self.losses.checked_sub(ORDINARY_LOSSES) {
            // If the call's time runs out here, the wait that follows says so.
            let pause = pin!(sleep(polling_pause(pauses)));
            _ = call.wait("provider", pause, || None).await;
        }
        self.losses += 1;
        self.last_loss = Some(Instant::now());
        has_waited
    }
}
