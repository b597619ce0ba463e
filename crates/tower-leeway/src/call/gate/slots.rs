//! A fixed number of calls at a time.

use tokio::time::Instant;

use super::{Blocked, Capacity};
use crate::call::advice::Reason;

/// The plainest capacity: so many at a time.
pub(crate) struct Slots {
    pub(crate) free: usize,
}

impl Capacity for Slots {
    type Demand = ();
    type Ticket = ();

    const NAME: &'static str = "earlier calls";

    fn check(&mut self, _: Instant, (): &()) -> Result<(), Blocked> {
        match self.free {
            0 => Err(Blocked::new(Reason::Overloaded)),
            _ => Ok(()),
        }
    }

    fn take(&mut self, _: Instant, (): &()) {
        self.free -= 1;
    }

    fn release(&mut self, _: Instant, (): ()) {
        self.free += 1;
    }

    /// Only our own calls hold the slots.
    fn last_progress(&self, now: Instant) -> Option<Instant> {
        Some(now)
    }
}
