//! Requests in flight. The first of several identical calls is the leader, and is sent. The others
//! are its followers, and wait for its result.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::key::Key;
use super::reply::StoredReply;
use crate::call::gate::MAX_QUEUE;
use crate::call::{Call, Priority, SharedRecord};
use crate::inspect::reading::Verdict;

#[derive(Default)]
pub(super) struct Flights {
    open: Mutex<HashMap<Key, Arc<Flight>>>,
    completed: AtomicU64,
}

struct Flight {
    limits: QueueLimits,
    leader: SharedRecord,
    /// Made by the first follower; most flights have none.
    followers: OnceLock<watch::Sender<Option<FlightResult>>>,
}

/// What decides how long a call may queue.
struct QueueLimits {
    priority: Priority,
    max_wait: Duration,
    max_stall: Duration,
}

/// What a leader leaves for its followers.
#[derive(Clone)]
pub(crate) enum FlightResult {
    Reply(Arc<StoredReply>),
    /// The inner service failed, with an error that cannot be copied.
    Unreachable,
    /// The reply is for its own call alone, so each follower makes its own.
    Unshareable,
    /// The leader was cancelled or refused, so one of the followers takes over.
    Abandoned,
}

impl FlightResult {
    /// Whether it is a failure that a later send may not meet.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Reply(reply) => matches!(reply.verdict(), Verdict::Transient),
            Self::Unreachable => true,
            Self::Unshareable | Self::Abandoned => false,
        }
    }
}

pub(super) enum Role<'a> {
    Leader(Leader<'a>),
    Follower(Follower),
    /// There are too many flights, or too many followers of this one, to add another.
    Alone,
}

impl QueueLimits {
    fn of(call: &Call) -> Self {
        let fails_fast = call.limit(|limits| limits.fail_fast) == Some(true);
        let unless_fast = |time| if fails_fast { Duration::ZERO } else { time };
        Self {
            priority: call.priority(),
            max_wait: unless_fast(call.max_wait()),
            max_stall: unless_fast(call.max_stall()),
        }
    }

    /// A call follows only a leader that cannot keep it queued for longer than its own limits allow.
    fn allow_following(&self, leader: &Self, call: &Call) -> bool {
        let gives_up_as_soon =
            leader.max_wait <= self.max_wait && leader.max_stall <= self.max_stall;
        let has_earlier_deadline = || call.chosen_time().is_some_and(|time| time <= self.max_wait);
        leader.priority <= self.priority && (gives_up_as_soon || has_earlier_deadline())
    }
}

impl Flights {
    /// How many flights have ended.
    pub(super) fn completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    pub(super) fn join(&self, key: Key, call: &Call, may_follow: bool) -> Role<'_> {
        let limits = QueueLimits::of(call);
        let mut open = self.open.lock();
        if let Some(flight) = open.get(&key)
            && may_follow
            && limits.allow_following(&flight.limits, call)
        {
            let followers = flight.followers.get_or_init(|| watch::Sender::new(None));
            return match followers.receiver_count() < MAX_QUEUE {
                true => Role::Follower(Follower {
                    leader: flight.leader.clone(),
                    result: followers.subscribe(),
                }),
                false => Role::Alone,
            };
        }
        if open.len() >= MAX_QUEUE {
            return Role::Alone;
        }
        let flight = Arc::new(Flight {
            limits,
            leader: call.shared.clone(),
            followers: OnceLock::new(),
        });
        open.insert(key, flight.clone());
        Role::Leader(Leader {
            flights: self,
            key,
            flight,
            result: FlightResult::Abandoned,
        })
    }
}

pub(super) struct Follower {
    leader: SharedRecord,
    result: watch::Receiver<Option<FlightResult>>,
}

impl Follower {
    /// Whether the leader has used some of its sends already.
    pub(super) fn is_late(&self) -> bool {
        self.leader.recall(|record| record.sent().next().is_some())
    }

    /// The leader's result, or `None` if the deadline of `call` comes first.
    pub(super) async fn result(mut self, call: &Call) -> Option<FlightResult> {
        let result = pin!(async {
            let result = self.result.wait_for(Option::is_some).await;
            result.ok().and_then(|result| result.clone())
        });
        let result = call.follow("identical call", &self.leader, result).await?;
        Some(result.unwrap_or(FlightResult::Abandoned))
    }
}

/// Ends its flight when dropped, as abandoned unless it was completed.
pub(super) struct Leader<'a> {
    flights: &'a Flights,
    pub(super) key: Key,
    flight: Arc<Flight>,
    result: FlightResult,
}

impl Leader<'_> {
    pub(super) fn has_followers(&self) -> bool {
        self.flight.followers.get().is_some()
    }

    /// False once a later call has become the key's leader. That one's reply is newer, so only it
    /// may be stored.
    pub(super) fn is_current(&self) -> bool {
        self.is_in(&self.flights.open.lock())
    }

    fn is_in(&self, open: &HashMap<Key, Arc<Flight>>) -> bool {
        open.get(&self.key)
            .is_some_and(|flight| Arc::ptr_eq(flight, &self.flight))
    }

    pub(super) fn complete(mut self, result: FlightResult) {
        self.result = result;
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        let mut open = self.flights.open.lock();
        if self.is_in(&open) {
            open.remove(&self.key);
        }
        self.flights.completed.fetch_add(1, Ordering::AcqRel);
        drop(open);
        if let Some(followers) = self.flight.followers.get() {
            followers.send_replace(Some(self.result.clone()));
        }
    }
}
