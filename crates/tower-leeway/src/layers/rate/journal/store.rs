//! What the journal needs of a store: to write an entry, and read those not yet seen.

#![allow(
    dead_code,
    reason = "some of this is used only by stores, which are optional"
)]

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::util::BoxFuture;
use crate::util::digest::Digest;

/// The most entries in a journal. It must span a round of the queue, which takes a few entries for
/// each process.
pub(crate) const CAPACITY: usize = 4096;
/// The largest debt of a ceiling, in nanoseconds.
pub(crate) const MAX_DEBT: u64 = 1 << 61;

/// Microseconds on the store's clock.
pub(crate) type Micros = u64;

/// Keeps the journals of a fleet. An exchange gives `None` if the store is out of reach.
pub(crate) trait JournalStore: Send + Sync {
    /// Appends the entry, charges the ceilings and reads past the cursor, as one atomic step.
    fn exchange<'a>(
        &'a self,
        key: JournalKey,
        exchange: &'a Exchange,
    ) -> BoxFuture<'a, Option<Update>>;

    /// Tells of a pause to processes that hold leases, and so are not reading the journal.
    fn announce_pause(&self, key: JournalKey, lasts: Duration);

    /// Whether any process has announced a pause that lasts past `now`. It takes no round trip.
    fn is_pause_announced(&self, key: JournalKey, now: Instant) -> bool;
}

/// Names a quota. The resources of one account have a journal each, and share its ceilings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct JournalKey {
    pub(crate) account: Digest,
    pub(crate) resource: Option<Digest>,
}

/// How much of a journal has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    /// Differs each time that the journal begins anew.
    pub(crate) epoch: u64,
    pub(crate) length: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Exchange {
    pub(crate) cursor: Cursor,
    /// Empty to read only. Sent twice from one cursor, it is written and charged once.
    pub(crate) entry: Bytes,
    /// Nanoseconds added to the debts of the request and token ceilings.
    pub(crate) charges: [i64; 2],
}

#[derive(Clone, Debug)]
pub(crate) struct Update {
    pub(crate) cursor: Cursor,
    pub(crate) now: Micros,
    /// The nanoseconds until each ceiling is full, after the charges.
    pub(crate) debts: [u64; 2],
    /// The entries up to the cursor. An unreadable one is empty.
    pub(crate) entries: Vec<(Micros, Bytes)>,
}
