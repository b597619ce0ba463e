//! One attempt's way through a provider's breakers.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;

use super::scope::{Scope, Witness};
use super::state::{Breaker, Demand, Pass, Sample, Trip};
use super::store::{self, Extent};
use super::{BreakerPolicy, Health, hash_route};
use crate::call::advice::Reason;
use crate::call::frame::{Classification, Next, Outcome, Outgoing, Refusal, Resend};
use crate::call::gate::{Gate, Line, MAX_QUEUE, Permit};
use crate::call::report::{Attempt, Delivery};
use crate::call::{Record, WhenFull};
use crate::inspect::reading::Verdict;
use crate::util::clock::least;
use crate::util::hash::fingerprint;
use crate::util::table::Held;
use crate::util::url::host_label;

/// A call that is given up sooner than this says more about its caller than about the provider.
const FAIR_CHANCE: Duration = Duration::from_secs(1);

/// Shows whoever waits for an attempt what to expect of it, once it has passed its breaker.
#[derive(Default)]
pub(in crate::layers::failover) struct Progress(OnceLock<(Arc<Gate<Breaker>>, bool)>);

impl Progress {
    /// The longest that such attempts have lately taken to be answered.
    pub(in crate::layers::failover) fn usual_time(&self) -> Option<Duration> {
        self.0.get()?.0.inspect(|breaker| breaker.usual_time())
    }

    /// Whether this attempt is the one to be repeated of many that have had no answer, where none
    /// ever has. One second bill then shows whether they all hang.
    pub(in crate::layers::failover) fn claim_trial(&self) -> bool {
        self.0
            .get()
            .is_some_and(|(gate, _)| gate.inspect(|breaker| breaker.claim_trial(Instant::now())))
    }

    /// For a probe of a provider that has been hanging, how long its callers have held on.
    pub(in crate::layers::failover) fn hang_time(&self) -> Option<Duration> {
        let (gate, _) = self.0.get().filter(|(_, is_probe)| *is_probe)?;
        gate.inspect(|breaker| breaker.hang_time())
    }
}

/// An attempt that has passed its breakers. Dropped unfinished, it may be evidence of a hang.
struct Admitted<'a, 'r> {
    health: &'a Health,
    request: &'r mut Outgoing,
    account: u64,
    route: u64,
    /// How long the call's chain was before this attempt.
    chain_start: usize,
    route_pass: Permit<'a, Breaker>,
    provider_pass: Option<Permit<'a, Breaker>>,
}

impl Health {
    /// Sends the request when its breakers allow it, and tells them how it went.
    pub(in crate::layers::failover) async fn send<N: Next>(
        &self,
        request: &mut Outgoing,
        progress: Option<&Progress>,
        next: &N,
    ) -> Outcome<N::Error> {
        let mut attempt = match self.admit(request).await {
            Ok(attempt) => attempt,
            Err(refusal) => return refusal.into(),
        };
        if let Some(progress) = progress {
            let is_probe = attempt.route_pass.ticket().is_some_and(Pass::is_probe);
            progress
                .0
                .get_or_init(|| (attempt.route_pass.gate().clone(), is_probe));
        }
        let mut outcome = next.send(attempt.request).await;
        attempt.finish(&mut outcome.class);
        outcome
    }

    async fn admit<'a, 'r>(
        &'a self,
        request: &'r mut Outgoing,
    ) -> Result<Admitted<'a, 'r>, Refusal> {
        let account = fingerprint(|hasher| request.hash_account(hasher));
        let route = fingerprint(|hasher| hash_route(request, hasher));
        let make = || {
            Gate::new(
                Breaker::new(self.name.clone(), self.policy, false),
                MAX_QUEUE,
            )
        };
        // Every route is in use only under a flood of new ones, which then go unguarded.
        let gate = self.routes.get_or_insert(route, request.call.started, make);
        let gate = gate.unwrap_or_else(|| Cow::Owned(Arc::new(make())));
        if store::of(request).is_some() {
            self.adopt_outages(&gate, request, account, route);
            // A trip is announced under the request's account, which is in its headers.
            request.keep();
        }

        let (chain_start, is_repeat) = request.call.shared.recall(|record| {
            let has_failed = attempts_here(record, request, 0)
                .any(|attempt| attempt.verdict == Verdict::Transient);
            (record.attempts.len(), has_failed)
        });
        let demand = Demand {
            // A call that comes with a place that it waited for has found the others full.
            has_other_providers: request.call.attempt.has_other_choices()
                && request.call.attempt.grant.is_none(),
            is_repeat,
            started: Some(request.call.started),
            stalled_from: request.call.stalled_from(),
            ..Demand::default()
        };
        let mut provider_pass = None;
        if self.is_troubled.load(Relaxed) {
            let is_exempt = gate.inspect(|breaker| breaker.has_just_succeeded());
            let wide = Cow::Borrowed(&self.provider_wide);
            let demand = Demand {
                is_exempt,
                ..demand.clone()
            };
            provider_pass = Some(Box::pin(enter(wide, request, account, demand)).await?);
        }
        let route_pass = enter(gate, request, account, demand).await?;

        let info = &mut request.call.attempt;
        info.usual_time = route_pass.ticket().and_then(|pass| pass.usual_time);
        // Having won a place in a queue beneath, the call stays for any queues after it.
        if info.grant.as_ref().is_some_and(|grant| grant.is_unused()) {
            info.when_full = WhenFull::Wait;
        }
        Ok(Admitted {
            health: self,
            request,
            account,
            route,
            chain_start,
            route_pass,
            provider_pass,
        })
    }

    /// Opens the route's breaker if another process has announced an outage that concerns the call.
    fn adopt_outages(
        &self,
        gate: &Arc<Gate<Breaker>>,
        request: &Outgoing,
        account: u64,
        route: u64,
    ) {
        for extent in [Extent::Provider, Extent::Route, Extent::Request] {
            let Some(until) = store::of(request)
                .and_then(|store| store.cool_down_end(&|| extent.subject(request)))
            else {
                continue;
            };
            let mut scope = Scope::default();
            scope.add(Witness {
                request: request.request_key(),
                account,
                route,
            });
            if extent != Extent::Request {
                scope.widen_to_any_request();
            }
            let now = Instant::now();
            let opened = gate.update(now, |breaker| {
                let is_exempt = extent == Extent::Provider && breaker.has_just_succeeded();
                !is_exempt && breaker.adopt(now, until, &scope)
            });
            self.trips.fetch_add(opened.into(), Relaxed);
        }
    }
}

/// Takes a pass at one breaker, waiting for as long as the call may.
async fn enter<'a>(
    gate: Held<'a, Gate<Breaker>>,
    request: &Outgoing,
    account: u64,
    mut demand: Demand,
) -> Result<Permit<'a, Breaker>, Refusal> {
    // The scope is copied out, so that a large body is not hashed under the lock.
    let scope = gate.inspect(|breaker| breaker.scope().cloned());
    demand.is_exempt = scope
        .is_some_and(|scope| demand.is_exempt || !scope.covers(account, || request.request_key()));
    if demand.is_exempt {
        return Ok(Permit::take_now(gate, &demand));
    }
    let (call, has_other_providers) = (&request.call, demand.has_other_providers);
    if !has_other_providers {
        return Permit::take(gate, call, demand, call.attempt.when_full).await;
    }
    let (last_resort, own) = (gate.clone(), demand.clone());
    Permit::take(gate, call, demand, WhenFull::Refuse)
        .await
        .map_err(|refusal| {
            // A call joins the queue only when no other provider can take it.
            let demand = Demand {
                has_other_providers: false,
                ..own
            };
            Refusal {
                line: Some(Line::new(last_resort.into_owned(), demand)),
                ..refusal
            }
        })
}

/// The call's sends to the request's provider, from `start` in its chain.
fn attempts_here<'a>(
    record: &'a Record,
    request: &'a Outgoing,
    start: usize,
) -> impl DoubleEndedIterator<Item = &'a Attempt> {
    let provider = request.call.attempt.provider_name();
    record.attempts[start..]
        .iter()
        .filter(move |attempt| attempt.was_sent() && attempt.provider.as_ref() == provider)
}

impl Admitted<'_, '_> {
    fn finish(&mut self, class: &mut Classification) {
        let timed_out = class
            .refusal
            .as_ref()
            .is_some_and(|refusal| refusal.reason == Reason::TimedOut);
        let sample = match class.verdict() {
            _ if !class.was_sent() => None,
            Verdict::Success => Some(Sample::Success(self.latency().unwrap_or_default())),
            Verdict::Transient if timed_out => self.hang(),
            Verdict::Transient => Some(Sample::Failure(self.witness())),
            _ => None,
        };
        if class.verdict() == Verdict::Transient
            && class.delivery != Delivery::NotSent
            && self.health.policy != BreakerPolicy::off()
        {
            class.resend = Resend::Guarded;
            // The breaker bounds how long and how often a call is tried in an outage. An attempt
            // that timed out may be billed, so it always counts.
            let gate = self.route_pass.gate();
            if !timed_out && gate.inspect(|breaker| breaker.fails_every_request()) {
                self.request.call.shared.refund_send();
            }
        }
        match sample {
            Some(sample) => self.record(sample),
            None => self.route_pass.release(),
        }
    }

    /// How long the provider had the request.
    fn latency(&self) -> Option<Duration> {
        let record = self.request.call.record();
        Some(
            attempts_here(&record, self.request, self.chain_start)
                .next_back()?
                .latency,
        )
    }

    fn witness(&self) -> Witness {
        Witness {
            request: self.request.request_key(),
            account: self.account,
            route: self.route,
        }
    }

    /// The evidence in an attempt that was given up, if the provider had had long enough.
    fn hang(&self) -> Option<Sample> {
        let usual = self
            .route_pass
            .gate()
            .inspect(|breaker| breaker.usual_time());
        let fair = usual.map_or(FAIR_CHANCE, |usual| FAIR_CHANCE.max(usual + usual / 4));
        // Less is fair where the layers give every call so little.
        let given = self.request.call.settings.hook(|hooks| {
            least(
                hooks.limits.attempt_timeout,
                hooks.limits.deadline.map(|deadline| deadline / 2),
            )
        });
        let fair = given.map_or(fair, |given| fair.min(given.max(usual.unwrap_or_default())));
        let latency = self.latency().filter(|latency| *latency >= fair)?;
        Some(Sample::Hang(self.witness(), latency))
    }

    fn record(&mut self, sample: Sample) {
        let (now, health) = (Instant::now(), self.health);
        let has_failed = !matches!(sample, Sample::Success(_));
        let tell = |permit: &mut Permit<'_, Breaker>| {
            permit.redeem_with_backlog(now, |breaker, pass, backlog| {
                (
                    breaker.record(now, &pass, sample, backlog),
                    breaker.scope().is_none(),
                )
            })
        };
        if let Some((Some(trip), _)) = tell(&mut self.route_pass) {
            let extent = if trip.has_any_request {
                Extent::Route
            } else {
                Extent::Request
            };
            self.report_trip(&trip, extent);
        }
        match self.provider_pass.as_mut().and_then(tell) {
            Some((Some(trip), _)) => self.report_trip(&trip, Extent::Provider),
            Some((None, true)) if !has_failed => health.is_troubled.store(false, Relaxed),
            _ => {}
        }
        if has_failed {
            health.is_troubled.store(true, Relaxed);
        }
    }

    fn report_trip(&self, trip: &Trip, extent: Extent) {
        let request = &*self.request;
        self.health.trips.fetch_add(1, Relaxed);
        if let Some(observer) = request.call.observer() {
            let provider = request.call.attempt.provider_name();
            observer.breaker_opened(host_label(&request.head.uri), provider.map(|name| &**name));
        }
        if let Some(store) = store::of(request).filter(|_| trip.is_outage) {
            store.announce(extent.subject(request), trip.cool_down);
        }
    }
}

impl Drop for Admitted<'_, '_> {
    fn drop(&mut self) {
        if self.route_pass.ticket().is_some()
            && let Some(sample) = self.hang()
        {
            self.record(sample);
        }
    }
}
