//! A journal store in one process, with which tests and benchmarks simulate a fleet on the paused
//! clock. The `redis` feature exports it, hidden, for the benchmarks.

#![cfg_attr(
    not(feature = "redis"),
    allow(dead_code, unreachable_pub, reason = "its users are optional")
)]

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::layers::rate::RateHeaderLayer;
use crate::layers::rate::journal::store::{
    CAPACITY, Cursor, Exchange, JournalKey, JournalStore, MAX_DEBT, Micros, Update,
};
use crate::util::BoxFuture;
use crate::util::digest::Digest;

/// Stands in for Redis. It is public only for this project's benchmarks, and may change in any
/// release.
#[derive(Clone, Debug)]
pub struct MemoryStore {
    round_trip: Duration,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    began: Instant,
    epochs: u64,
    journals: HashMap<JournalKey, Journal>,
    /// For each account, the nanoseconds since the beginning at which its ceilings are full.
    ceilings: HashMap<Digest, [u64; 2]>,
    round_trips: u64,
    is_down: bool,
}

#[derive(Debug)]
struct Journal {
    cursor: Cursor,
    entries: VecDeque<(Micros, Bytes)>,
}

impl MemoryStore {
    /// An empty store that takes `round_trip` to answer.
    pub fn new(round_trip: Duration) -> Self {
        let state = State {
            began: Instant::now(),
            epochs: 0,
            journals: HashMap::new(),
            ceilings: HashMap::new(),
            round_trips: 0,
            is_down: false,
        };
        Self {
            round_trip,
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// How many exchanges it has answered.
    pub fn round_trips(&self) -> u64 {
        self.state.lock().round_trips
    }

    /// Whether exchanges fail.
    #[cfg(test)]
    pub(crate) fn set_down(&self, is_down: bool) {
        self.state.lock().is_down = is_down;
    }

    /// Loses all that it holds.
    #[cfg(test)]
    pub(crate) fn empty(&self) {
        let mut state = self.state.lock();
        state.journals.clear();
        state.ceilings.clear();
    }

    /// Makes `layer` share its quotas through this store.
    pub fn attach_to(&self, mut layer: RateHeaderLayer) -> RateHeaderLayer {
        let stores = &mut layer.settings.hooks_mut().stores;
        stores.set::<Arc<dyn JournalStore>>(Arc::new(self.clone()));
        layer
    }
}

impl JournalStore for MemoryStore {
    fn exchange<'a>(
        &'a self,
        key: JournalKey,
        exchange: &'a Exchange,
    ) -> BoxFuture<'a, Option<Update>> {
        Box::pin(async move {
            // Whole milliseconds, since the timer would round each half up.
            let there = Duration::from_millis(self.round_trip.as_millis() as u64 / 2);
            sleep(there).await;
            let update = self.state.lock().exchange(key, exchange);
            sleep(self.round_trip - there).await;
            update
        })
    }

    /// Simulated processes have no heartbeat to carry it.
    fn announce_pause(&self, _: JournalKey, _: Duration) {}

    fn is_pause_announced(&self, _: JournalKey, _: Instant) -> bool {
        false
    }
}

impl State {
    fn exchange(&mut self, key: JournalKey, ask: &Exchange) -> Option<Update> {
        if self.is_down {
            return None;
        }
        self.round_trips += 1;
        let nanos = self.began.elapsed().as_nanos() as u64;
        let now = nanos / 1000;
        let Journal { cursor, entries } = self.journals.entry(key).or_insert_with(|| {
            self.epochs += 1;
            Journal {
                cursor: Cursor {
                    epoch: self.epochs,
                    length: 0,
                },
                entries: VecDeque::new(),
            }
        });
        let unread = cursor
            .length
            .checked_sub(ask.cursor.length)
            .filter(|_| ask.cursor.epoch == cursor.epoch)
            .map_or(entries.len(), |unread| entries.len().min(unread as usize));
        let mut update: Vec<_> = entries.range(entries.len() - unread..).cloned().collect();
        let is_repeat = update.iter().any(|(_, known)| *known == ask.entry);
        if !ask.entry.is_empty() && !is_repeat {
            if entries.len() == CAPACITY {
                entries.pop_front();
            }
            entries.push_back((now, ask.entry.clone()));
            update.push((now, ask.entry.clone()));
            cursor.length += 1;
        }
        let full_at = self.ceilings.entry(key.account).or_default();
        let debts = [0, 1].map(|index| {
            let charge = if is_repeat { 0 } else { ask.charges[index] };
            let debt = full_at[index].saturating_sub(nanos);
            debt.saturating_add_signed(charge).min(MAX_DEBT)
        });
        *full_at = debts.map(|debt| nanos + debt);
        Some(Update {
            cursor: *cursor,
            now,
            debts,
            entries: update,
        })
    }
}
