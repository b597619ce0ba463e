//! A read's two halves: looking for another call's reply, and offering its own to others.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::DedupeCacheLayer;
use super::flight::{FlightResult, Leader, Role};
use super::key::Key;
use super::policy::{self, ReadPolicy};
use super::reply::StoredReply;
use super::store::Lookup;
use crate::call::advice::Reason;
use crate::call::frame::{Exchange, Outcome, Outgoing, Refusal, Reply};
use crate::call::report::Source;
use crate::inspect::reading::Verdict;
use crate::util::clock::after;

/// A larger reply is neither shared nor stored.
const MAX_SHARED_BYTES: usize = 8 << 20;
/// A body that takes longer than this is a feed or a download, and is passed on unshared.
const BODY_TIME: Duration = Duration::from_secs(2);

/// How a read goes on after it has looked in this process.
pub(super) enum Found<'a, E> {
    Outcome(Outcome<E>),
    /// It is to be sent, and its reply offered to others.
    Leader(Leader<'a>),
    /// It is to be sent for itself alone.
    Nothing,
}

/// What a leader's reply is to other calls.
pub(super) struct Offer {
    pub(super) result: FlightResult,
    /// How long it is stored; zero if it is not.
    pub(super) lifetime: Duration,
}

impl From<FlightResult> for Offer {
    fn from(result: FlightResult) -> Self {
        let lifetime = Duration::ZERO;
        Self { result, lifetime }
    }
}

impl DedupeCacheLayer {
    /// Answers from the store or from an identical call, or else makes this call the leader.
    pub(super) async fn find<E>(
        &self,
        request: &Outgoing,
        policy: &mut ReadPolicy,
        remote_version: u64,
    ) -> Found<'_, E> {
        let (Self { state, .. }, mut has_followed) = (self, false);
        loop {
            let version = state.versions.get(&request.head.uri);
            let key = Key::of(request, policy, version.wrapping_add(remote_version));
            let completed = state.flights.completed();
            let look = |policy: &ReadPolicy| policy.max_age.map(|_| state.store.get(&key, policy));
            match look(policy) {
                Some(Lookup::Hit(outcome)) => return Found::Outcome(outcome),
                Some(Lookup::Private) => policy.max_age = None,
                Some(Lookup::Miss) | None => {}
            }
            let follower = match (state.flights).join(key, &request.call, policy.max_age.is_some())
            {
                Role::Follower(follower) => follower,
                Role::Alone => return Found::Nothing,
                // An earlier leader may have stored its reply since the look-up above.
                Role::Leader(leader) => {
                    let has_news = state.flights.completed() != completed;
                    return match has_news.then(|| look(policy)).flatten() {
                        Some(Lookup::Hit(outcome)) => Found::Outcome(outcome),
                        _ => Found::Leader(leader),
                    };
                }
            };
            let is_late = !std::mem::replace(&mut has_followed, true) && follower.is_late();
            match follower.result(&request.call).await {
                None => return Found::Outcome(Refusal::deadline().into()),
                Some(FlightResult::Abandoned) => {}
                // Its own retries would have gone on for longer than the leader's did.
                Some(result) if is_late && result.is_transient() => {}
                Some(result) => {
                    return outcome_of(&result, request).map_or(Found::Nothing, Found::Outcome);
                }
            }
        }
    }

    /// Stores the leader's reply if it may, and says what the followers get.
    /// `is_followed_elsewhere` is awaited only if nothing else needs a copy of the reply.
    pub(super) async fn offer<E>(
        &self,
        request: &Outgoing,
        policy: &ReadPolicy,
        leader: &Leader<'_>,
        outcome: &mut Outcome<E>,
        is_followed_elsewhere: impl Future<Output = bool>,
    ) -> Offer {
        let succeeded = outcome.class.verdict() == Verdict::Success;
        // A failure under the leader's own tighter limits says nothing about the other calls.
        if !succeeded && request.call.has_own_limits() {
            return FlightResult::Abandoned.into();
        }
        let Exchange { reply, class } = &mut **outcome;
        let response = match reply {
            // A layer stacked by hand turns its refusal into a response, whose source is local.
            Reply::Response(response) if class.source != Source::Local => response,
            Reply::Error(_) if policy.public_only => return FlightResult::Unshareable.into(),
            Reply::Error(_) => return FlightResult::Unreachable.into(),
            Reply::Response(_) | Reply::Refused => return FlightResult::Abandoned.into(),
        };
        let lifetime = policy::lifetime(response, policy);
        if policy.public_only && class.verdict() != Verdict::Transient {
            self.state.store.set_private(leader.key, lifetime.is_none());
        }
        let Some(lifetime) = lifetime else {
            return FlightResult::Unshareable.into();
        };
        let mut is_storable = succeeded && !lifetime.is_zero();
        if !is_storable && !leader.has_followers() && !is_followed_elsewhere.await {
            return FlightResult::Abandoned.into();
        }
        if succeeded && response.body().is_open() {
            let limit = after(Instant::now(), BODY_TIME).min(request.call.deadline());
            let body = response.body_mut();
            body.read_ahead(MAX_SHARED_BYTES, limit, |_, _| false).await;
            // The verdict was reached without this much of the body, which may be an error.
            let (headers, body) = (response.headers(), response.body().held());
            let reading =
                (request.call.reader()).read(response.status(), headers, body, SystemTime::now);
            is_storable &= reading.verdict == Verdict::Success;
        }
        let Some(reply) = StoredReply::of(response, class) else {
            return FlightResult::Unshareable.into();
        };
        if !is_storable || !leader.is_current() {
            return FlightResult::Reply(reply).into();
        }
        (self.state.store).put(leader.key, reply.clone(), Duration::ZERO, lifetime);
        let result = FlightResult::Reply(reply);
        Offer { result, lifetime }
    }
}

/// What a follower makes of its leader's result. `None` if it must be sent itself.
pub(super) fn outcome_of<E>(result: &FlightResult, request: &Outgoing) -> Option<Outcome<E>> {
    match result {
        FlightResult::Reply(reply) => Some(reply.outcome(Source::Shared)),
        // A layer above would retry the call's own error, but never a refusal.
        FlightResult::Unreachable if request.call.attempt.may_be_resent() => None,
        FlightResult::Unreachable => Some(Refusal::new(Reason::ProviderDown).into()),
        FlightResult::Unshareable | FlightResult::Abandoned => None,
    }
}
