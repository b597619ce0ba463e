//! A store that processes share, as a second level beneath this process's store and flights.
//!
//! Every call first asks for its path's version, so that it sees any write that has ended anywhere.
//! Only the leader of a local flight goes on to ask for the reply.

mod scope;
mod space;
pub(crate) mod store;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::DedupeCacheLayer;
use super::flight::FlightResult;
use super::key::describe;
use super::policy::ReadPolicy;
use super::sharing::{Found, Offer, outcome_of};
use crate::call::frame::{Next, Outcome, Outgoing, Refusal};
use crate::call::gate::polling_pause;
use crate::call::{Call, Settings};
use crate::util::clock::before;
pub(crate) use scope::{Providers, Scope};
use space::Space;
use store::{Joined, RemoteFlight, RemoteStore};

/// A larger reply stays in its process: it would hold up every other command on the connection.
const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// After this many leaders have left no result, a call is sent itself. In an outage it would
/// otherwise wait for every process to time out in turn.
const MAX_LEADERS: u32 = 2;

pub(super) struct Remote {
    store: Arc<dyn RemoteStore>,
    space: Mutex<Space>,
}

/// Reports a write's path as changed when the write ends, even by being cancelled.
struct WriteGuard<'a> {
    store: &'a dyn RemoteStore,
    /// `None` once the change is noted.
    uri: Option<Uri>,
}

impl WriteGuard<'_> {
    fn note_change(&mut self) {
        if let Some(uri) = self.uri.take() {
            self.store.note_change(Some(&uri));
        }
    }
}

impl Drop for WriteGuard<'_> {
    fn drop(&mut self) {
        self.note_change();
        self.store.send_changes();
    }
}

impl Remote {
    /// Drops one path, or all, in every process.
    pub(super) fn invalidate(&self, uri: Option<&Uri>) {
        self.store.note_change(uri);
        self.store.send_changes();
    }

    pub(super) async fn write<N: Next>(
        &self,
        request: &mut Outgoing,
        next: &N,
    ) -> Outcome<N::Error> {
        let mut guard = WriteGuard {
            store: &*self.store,
            uri: Some(request.head.uri.clone()),
        };
        let outcome = next.send(request).await;
        guard.note_change();
        // This delivers the change, so that the caller's next read sees it through any process.
        self.store.version(request).await;
        outcome
    }

    /// As much of the offer as the store has room for.
    fn limit(&self, offer: Offer) -> Offer {
        let FlightResult::Reply(reply) = &offer.result else {
            return offer;
        };
        if reply.size() > MAX_REPLY_BYTES {
            return FlightResult::Unshareable.into();
        }
        let (size, lifetime) = (reply.size() as u64, offer.lifetime.min(MAX_LIFETIME));
        match self.space.lock().take(Instant::now(), size, lifetime) {
            true => Offer { lifetime, ..offer },
            false => offer.result.into(),
        }
    }
}

impl DedupeCacheLayer {
    /// The second level, if `settings` have a store. A layer and its clones are one cache, and so
    /// stay with the first store that they meet.
    pub(super) fn remote(&self, settings: &Settings) -> Option<&Remote> {
        let store = settings.store::<Arc<dyn RemoteStore>>()?;
        Some(self.state.remote.get_or_init(|| Remote {
            store: store.clone(),
            space: Mutex::new(Space::new(self.state.capacity)),
        }))
    }

    pub(super) async fn read_through<N: Next>(
        &self,
        remote: &Remote,
        mut policy: ReadPolicy,
        request: &mut Outgoing,
        next: &N,
    ) -> Outcome<N::Error> {
        let version = remote.store.version(request).await;
        let leader = match self.find(request, &mut policy, version.number).await {
            Found::Outcome(outcome) => return outcome,
            Found::Leader(leader) => leader,
            Found::Nothing => return next.send(request).await,
        };
        let scope = self.scope.of(request).filter(|_| version.is_current);
        let mut flight = scope.map(|scope| {
            let mut hasher = blake3::Hasher::new();
            describe(request, &policy, |part| _ = hasher.update(part));
            let (scope, version) = (scope.0.to_be_bytes(), version.number.to_be_bytes());
            let secret = [&scope[..], hasher.finalize().as_bytes(), &version].concat();
            remote.store.flight(&secret)
        });
        if let Some(flight) = &mut flight {
            let mut joined = follow(&mut **flight, request, policy.max_age).await;
            if matches!(&joined, Some(Joined::Stored { reply, age, .. }) if !policy.takes(reply, *age))
            {
                joined = follow(&mut **flight, request, Some(Duration::ZERO)).await;
            }
            match joined {
                None => return Refusal::deadline().into(),
                // Local followers then look in the store, each with its own greatest age.
                Some(Joined::Stored {
                    reply,
                    age,
                    time_left,
                }) => {
                    let lifetime = age.saturating_add(time_left);
                    (self.state.store).put(leader.key, reply.clone(), age, lifetime);
                    return reply.cached(age);
                }
                Some(Joined::Completed(result)) => {
                    if let Some(outcome) = outcome_of(&result, request) {
                        leader.complete(result);
                        return outcome;
                    }
                }
                Some(Joined::Following { .. } | Joined::Send) => {}
            }
        }
        let mut outcome = next.send(request).await;
        let is_followed = async {
            match &mut flight {
                Some(flight) => flight.is_followed(request).await,
                None => false,
            }
        };
        let offer = (self.offer(request, &policy, &leader, &mut outcome, is_followed)).await;
        leader.complete(offer.result.clone());
        if let Some(mut flight) = flight.filter(|flight| flight.is_leader()) {
            let replaces = !offer.lifetime.is_zero();
            let Offer { result, lifetime } = remote.limit(offer);
            flight.complete(request, &result, lifetime, replaces).await;
        }
        outcome
    }
}

/// Joins the flight, and asks again for as long as another process is making the call. `None` if
/// the deadline comes first.
async fn follow(
    flight: &mut dyn RemoteFlight,
    request: &Outgoing,
    max_age: Option<Duration>,
) -> Option<Joined> {
    let first = flight.join(request, max_age).await;
    if !matches!(first, Joined::Following { .. }) {
        return Some(first);
    }
    let polling = async {
        let (mut leaders, mut tries) = (1, 0_u32);
        loop {
            sleep(polling_pause(tries)).await;
            tries = tries.saturating_add(1);
            match flight.join(request, max_age).await {
                Joined::Following { is_new_leader } => leaders += u32::from(is_new_leader),
                joined => return joined,
            }
            if leaders > MAX_LEADERS {
                return Joined::Send;
            }
        }
    };
    wait_for_leader(&request.call, polling).await
}

/// Whether a leader elsewhere is queueing or being answered cannot be seen. So the time counts as
/// waiting for as long as the call may wait, and against its deadline after that.
async fn wait_for_leader<F: Future>(call: &Call, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    match (call.wait_for_turn("identical call elsewhere", future.as_mut())).await {
        Ok(output) => Some(output),
        Err(_) => before(call.deadline(), future).await,
    }
}
