//! The order of a queue: by priority, and within a priority the runs take turns.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::ops::Bound;

use tokio::time::Instant;

use super::Blocked;
use crate::identity::fingerprint;
use crate::step::Outgoing;
use crate::{Budget, Priority};

/// Who is waiting, and on what terms.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(super) priority: Priority,
    run: u64,
    /// The call has waited its turn once already, and then met a failure.
    returning: bool,
    limit: Instant,
    /// The call waits only while the lack of room is tentative.
    pub(super) impatient: bool,
}

impl Place {
    pub(super) fn of(request: &Outgoing, now: Instant, impatient: bool) -> Self {
        let budget = request.options().budget.as_ref().map(Budget::run_id);
        let run = request.run_name().ok_or(budget);
        let limit = request.wait_limit(now);
        Self {
            priority: request.priority(),
            run: fingerprint(|hasher| run.hash(hasher)),
            // Only once, or the same call would be sent into every rejection.
            returning: request.call.record().sends() == 1,
            limit,
            impatient,
        }
    }

    pub(super) fn gives_up(&self, blocked: &Blocked) -> bool {
        blocked.outlasts(self.limit) || (self.impatient && !blocked.tentative)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) priority: Priority,
    /// Each run has one call in a round.
    round: u64,
    arrival: u64,
}

pub(super) struct Queue<T> {
    waiters: BTreeMap<Key, (Place, T)>,
    /// For each run with calls here: how many, and the round of its latest.
    runs: HashMap<(Priority, u64), (usize, u64)>,
    /// The round being served at each priority.
    rounds: BTreeMap<Priority, u64>,
    arrivals: u64,
    impatient: usize,
}

impl<T> Queue<T> {
    pub(super) fn new() -> Self {
        Self {
            waiters: BTreeMap::new(),
            runs: HashMap::new(),
            rounds: BTreeMap::new(),
            arrivals: 0,
            impatient: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn has_impatient(&self) -> bool {
        self.impatient > 0
    }

    pub(super) fn push(&mut self, place: Place, waiter: T) -> Key {
        let current = self.rounds.get(&place.priority).copied().unwrap_or(0);
        let (count, latest) = self.runs.entry((place.priority, place.run)).or_default();
        *count += 1;
        if !place.returning {
            *latest = current.max(*latest) + 1;
        }
        self.arrivals += 1;
        self.impatient += usize::from(place.impatient);
        let key = Key {
            priority: place.priority,
            round: if place.returning { current } else { *latest },
            arrival: self.arrivals,
        };
        self.waiters.insert(key, (place, waiter));
        key
    }

    /// The first waiter, or the first one behind `passed`.
    pub(super) fn next(&self, passed: Option<Key>) -> Option<(Key, &Place, &T)> {
        let start = passed.map_or(Bound::Unbounded, Bound::Excluded);
        let (key, (place, waiter)) = self.waiters.range((start, Bound::Unbounded)).next()?;
        Some((*key, place, waiter))
    }

    pub(super) fn last(&self) -> Option<Key> {
        self.waiters.last_key_value().map(|(key, _)| *key)
    }

    /// Removes a waiter whose turn it is.
    pub(super) fn serve(&mut self, key: Key) -> Option<T> {
        let round = self.rounds.entry(key.priority).or_default();
        *round = key.round.max(*round);
        self.remove(key)
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<T> {
        let (place, waiter) = self.waiters.remove(&key)?;
        self.impatient -= usize::from(place.impatient);
        let run = (place.priority, place.run);
        match self.runs.get_mut(&run) {
            Some((count, _)) if *count > 1 => *count -= 1,
            _ => drop(self.runs.remove(&run)),
        }
        Some(waiter)
    }
}
