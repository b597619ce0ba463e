//! One budget's tally on the server, and what this process last saw of it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::call::gate::{MAX_QUEUE, PollQueue};
use crate::layers::budget::Spending;
use crate::layers::budget::limits::Tally;
use crate::stores::redis::{Command, Fleet, Script};
use crate::util::clock::after;
use crate::util::digest::Digest;

static TALLY: Script = Script::new(include_str!("tally.lua"));

pub(super) struct Counter {
    pub(super) fleet: Fleet,
    pub(super) queue: PollQueue,
    keys: [String; 3],
    /// Kept so that a server which loses the tally does not hand out a new budget.
    seen: Mutex<Option<Observation>>,
}

#[derive(Clone, Copy)]
struct Observation {
    /// When the server made the tally. A different time means that it was lost and made again.
    birth: u64,
    /// Counts the tally's changes. A lower count means that an old copy was restored.
    serial: u64,
    used: Spending,
    at: Instant,
    /// After this, a missing tally has expired and is not lost.
    expires: Instant,
}

/// The script's reply: whether the reservation is made, the tally's birth and serial, the
/// milliseconds until it expires, and four amounts: what is spent, the estimated part of that, what
/// is reserved, and the part of that which is beyond the calls' estimates.
pub(super) type Reply = (bool, u64, u64, u64, [[u64; 3]; 4]);

/// An amount as the script reads it.
pub(super) fn words<T: ToString>(parts: [T; 3]) -> String {
    parts.map(|part| part.to_string()).join(" ")
}

impl Counter {
    pub(super) fn new(fleet: &Fleet, id: Digest) -> Self {
        Self {
            fleet: fleet.clone(),
            queue: PollQueue::new(MAX_QUEUE),
            keys: ["budget", "holds", "ended"].map(|kind| fleet.key(id, kind)),
            seen: Mutex::new(None),
        }
    }

    /// A command that may be sent much later, and so says nothing of what has been seen.
    pub(super) fn command(&self, verb: &str, id: &str, lifetime: Duration) -> Command {
        self.build(verb, id, lifetime, None)
    }

    /// A command by which the server can tell that it has lost some of the tally.
    pub(super) fn checked_command(&self, verb: &str, id: &str, lifetime: Duration) -> Command {
        self.build(verb, id, lifetime, self.observation())
    }

    fn build(
        &self,
        verb: &str,
        id: &str,
        lifetime: Duration,
        seen: Option<Observation>,
    ) -> Command {
        let (birth, serial, used) = seen.map_or_else(Default::default, |seen| {
            (seen.birth, seen.serial, seen.used)
        });
        (TALLY.on(&self.keys).arg(verb).arg(id))
            .millis(lifetime)
            .millis(self.fleet.lease_time())
            .arg(birth)
            .arg(serial)
            .arg(words(used.parts()))
    }

    fn observation(&self) -> Option<Observation> {
        (*self.seen.lock()).filter(|seen| Instant::now() < seen.expires)
    }

    pub(super) fn last_seen(&self) -> Option<Instant> {
        self.observation().map(|seen| seen.at)
    }

    /// Takes note of the reply to a command that was sent `at` this time, and returns the tally.
    pub(super) fn observe(&self, reply: Reply, at: Instant, lifetime: Duration) -> Tally {
        let (_, birth, serial, millis_left, amounts) = reply;
        let [spent, estimated, reserved, margin] = amounts.map(Spending::from_parts);
        let mut seen = self.seen.lock();
        if seen.is_none_or(|old| old.birth != birth || old.serial <= serial) {
            *seen = Some(Observation {
                birth,
                serial,
                used: spent.plus(reserved.minus(margin)),
                at,
                // Open reservations add a lease to the time left, and settling takes it off again.
                expires: after(at, Duration::from_millis(millis_left).min(lifetime)),
            });
        }
        Tally {
            spent,
            estimated,
            reserved,
        }
    }

    /// Tells the server what was last seen, in case it has lost that.
    pub(super) async fn restore(&self) {
        if let Some(seen) = self.observation() {
            let lifetime = seen.expires.duration_since(Instant::now());
            let command = self.build("remind", "", lifetime, Some(seen));
            let _ = self.fleet.run::<()>(&command).await;
        }
    }
}
