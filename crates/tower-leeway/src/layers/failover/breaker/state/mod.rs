//! One breaker, as a state machine that is given the time.

mod admission;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub(super) use self::admission::Demand;
use super::evidence::Evidence;
use super::recovery::Recovery;
use super::scope::{Scope, Witness};
use super::{BreakerPolicy, BreakerState};
use crate::call::events;
use crate::util::clock::{after, doubled};

/// How many probes may be out at once among calls that have other providers.
pub(super) const PROBES: u32 = 3;

/// A probe that is unanswered for this long makes way for another.
pub(super) const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// An outage no longer than this is one that ordinary backoff rides out.
const BRIEF_OUTAGE: Duration = Duration::from_secs(10);

/// After so many brief outages in a row, the next is taken for one too until it has lasted longer.
const BRIEF_OUTAGES_TO_FLAP: u32 = 2;

/// The longest answer that is remembered fades by this share with each success.
const USUAL_TIME_FADES: u32 = 128;

pub(super) struct Breaker {
    name: Arc<str>,
    policy: BreakerPolicy,
    /// Whether it stands for all routes, and so opens only when many of them fail alike.
    is_provider_wide: bool,
    opening: Option<Opening>,
    /// The calls that the latest opening concerns, until their backlog has gone.
    scope: Option<Scope>,
    evidence: Evidence,
    recovery: Recovery,
    /// Moves on with each opening and closing. A probe from an earlier one says nothing of now.
    epoch: u64,
    /// Openings since the provider was last well for a good while.
    relapses: u32,
    /// When the latest cool-down ends, or ended.
    cool_down_end: Option<Instant>,
    closed_at: Option<Instant>,
    usual_time: Option<Duration>,
    /// The shortest time after which a call was given up since the last success.
    hang_time: Option<Duration>,
    has_just_succeeded: bool,
    /// How many of the latest outages in a row were brief.
    brief_outages: u32,
    /// The first send of a streak that may be one more, and when it grew as long as an outage.
    suspected: Option<(u64, Instant)>,
    last_trial: Option<Instant>,
}

struct Opening {
    /// Until then calls that have other providers go to those. After it they probe.
    until: Instant,
    probes_out: u32,
    last_probe: Instant,
    /// Set once the failures are an outage, and not only a high share.
    outage: Option<Outage>,
}

#[derive(Clone, Copy)]
struct Outage {
    since: Instant,
    /// The number of the first send that failed in it. A success sent earlier proves nothing.
    first_send: u64,
}

pub(super) struct Pass {
    epoch: u64,
    number: u64,
    is_exempt: bool,
    has_other_providers: bool,
    is_repeat: bool,
    /// For a probe, the time of the one before it.
    probe_after: Option<Instant>,
    pub(super) usual_time: Option<Duration>,
}

/// What became of a send.
#[derive(Clone, Copy)]
pub(super) enum Sample {
    /// It was answered after this long.
    Success(Duration),
    Failure(Witness),
    /// It was given up after this long.
    Hang(Witness, Duration),
}

/// A breaker has opened, or opened again.
pub(super) struct Trip {
    pub(super) cool_down: Duration,
    pub(super) is_outage: bool,
    pub(super) has_any_request: bool,
}

impl Pass {
    pub(super) fn is_probe(&self) -> bool {
        self.probe_after.is_some()
    }
}

impl Breaker {
    pub(super) fn new(name: Arc<str>, policy: BreakerPolicy, is_provider_wide: bool) -> Self {
        Self {
            name,
            policy,
            is_provider_wide,
            opening: None,
            scope: None,
            evidence: Evidence::default(),
            recovery: Recovery::default(),
            epoch: 0,
            relapses: 0,
            cool_down_end: None,
            closed_at: None,
            usual_time: None,
            hang_time: None,
            has_just_succeeded: false,
            brief_outages: 0,
            suspected: None,
            last_trial: None,
        }
    }

    pub(super) fn state(&self, now: Instant) -> BreakerState {
        match &self.opening {
            None => BreakerState::Closed,
            Some(opening) if now < opening.until => BreakerState::Open,
            Some(_) => BreakerState::HalfOpen,
        }
    }

    /// The calls that may be held back. `None` if no call is.
    pub(super) fn scope(&self) -> Option<&Scope> {
        self.scope.as_ref()
    }

    /// The longest that its calls have lately taken to be answered.
    pub(super) fn usual_time(&self) -> Option<Duration> {
        self.usual_time
    }

    pub(super) fn hang_time(&self) -> Option<Duration> {
        self.hang_time
    }

    pub(super) fn has_just_succeeded(&self) -> bool {
        self.has_just_succeeded
    }

    /// Whether all requests are failing for now, so that a failure says nothing of its own request.
    pub(super) fn fails_every_request(&self) -> bool {
        let is_outage = (self.opening.as_ref()).is_some_and(|opening| opening.outage.is_some());
        is_outage && self.scope.as_ref().is_some_and(Scope::has_any_request)
    }

    pub(super) fn reset(&mut self) {
        if self.opening.take().is_some() {
            events::breaker_closed(&self.name, "it was reset");
        }
        (self.scope, self.closed_at, self.relapses) = (None, None, 0);
        self.evidence.forget_rate();
        self.evidence.forget_streak(&self.policy);
        self.epoch += 1;
    }

    /// Takes in the result of a send, while `backlog` calls wait.
    pub(super) fn record(
        &mut self,
        now: Instant,
        pass: &Pass,
        sample: Sample,
        backlog: usize,
    ) -> Option<Trip> {
        self.has_just_succeeded = matches!(sample, Sample::Success(_));
        match sample {
            Sample::Success(latency) => {
                self.succeeded(now, pass, latency, backlog);
                None
            }
            Sample::Failure(witness) => self.failed(now, pass, witness),
            Sample::Hang(witness, time) => {
                self.hang_time = Some(self.hang_time.map_or(time, |known| known.min(time)));
                self.failed(now, pass, witness)
            }
        }
    }

    fn succeeded(&mut self, now: Instant, pass: &Pass, latency: Duration, backlog: usize) {
        let faded = self.usual_time.map(|time| time - time / USUAL_TIME_FADES);
        (self.usual_time, self.hang_time) = (faded.max(Some(latency)), None);
        self.evidence.succeeded(now, pass.number, &self.policy);
        let Some(opening) = &self.opening else {
            if self.scope.is_some() && backlog == 0 && self.recovery.is_over(now) {
                self.scope = None;
            }
            return;
        };
        let is_probe = pass.is_probe() && pass.epoch == self.epoch;
        // Calls are numbered as they pass, and may then wait in a queue beneath for long.
        let ends_outage = opening.outage.is_some_and(|outage| {
            pass.number > outage.first_send || now.duration_since(outage.since) > latency
        });
        if pass.is_exempt || !(is_probe || ends_outage) {
            return;
        }
        events::breaker_closed(&self.name, "a probe succeeded");
        match opening.outage {
            Some(outage) => {
                let was_brief =
                    now.duration_since(outage.since).saturating_sub(latency) <= BRIEF_OUTAGE;
                self.brief_outages = if was_brief {
                    self.brief_outages.saturating_add(1)
                } else {
                    0
                };
                // Paced anew after each flap, the backlog would never clear.
                let backlog = if self.brief_outages < BRIEF_OUTAGES_TO_FLAP {
                    backlog
                } else {
                    0
                };
                self.recovery.begin(now, backlog);
            }
            None => self.scope = None,
        }
        (self.opening, self.closed_at) = (None, Some(now));
        self.evidence.forget_rate();
        self.evidence.forget_streak(&self.policy);
        self.epoch += 1;
    }

    fn failed(&mut self, now: Instant, pass: &Pass, witness: Witness) -> Option<Trip> {
        let is_current = pass.epoch == self.epoch;
        let opening = self.opening.as_ref().filter(|_| !pass.is_exempt);
        let is_known = opening.is_some_and(|opening| opening.outage.is_some());
        let fails_probe =
            is_current && pass.is_probe() && opening.is_some_and(|opening| now >= opening.until);
        let is_stale = !is_current && self.opening.is_none();
        if is_known || is_stale || pass.is_repeat {
            self.evidence.discard(pass.number);
            return fails_probe.then(|| self.open(now, "a probe failed", None, None));
        }
        let is_open = opening.is_some();

        let streak = self
            .evidence
            .failed(now, pass.number, witness, &self.policy);
        let streak = streak.filter(|streak| !self.is_provider_wide || streak.scope.has_any_route());
        if let Some(streak) = &streak
            && streak.length >= self.evidence.outage_length(&self.policy)
            && let Some(since) = self.outage_start(now, streak.start)
        {
            let outage = Outage {
                since,
                first_send: streak.start,
            };
            return Some(self.open(now, "failures in a row", Some(&streak.scope), Some(outage)));
        }
        if is_open {
            return fails_probe.then(|| self.open(now, "a probe failed", None, None));
        }
        // Short of an outage a breaker only moves traffic, which takes somewhere to move it to.
        if !pass.has_other_providers {
            return None;
        }
        if let Some(streak) = streak.filter(|streak| streak.length >= self.policy.streak) {
            return Some(self.open(now, "failures in a row", Some(&streak.scope), None));
        }
        let scope = self
            .evidence
            .excess_failures(&self.policy)
            .filter(|_| !self.is_provider_wide)?;
        Some(self.open(now, "error rate", Some(&scope), None))
    }

    /// When the outage began that a long streak shows. `None` while it may be one more flap, through
    /// which calls fare better by their own backoff than by waiting for a probe and a recovery.
    fn outage_start(&mut self, now: Instant, first_send: u64) -> Option<Instant> {
        if self.brief_outages < BRIEF_OUTAGES_TO_FLAP {
            return Some(now);
        }
        let is_same = |(start, _): &(u64, Instant)| !self.evidence.has_success_since(*start);
        let (_, since) = *self
            .suspected
            .insert(self.suspected.filter(is_same).unwrap_or((first_send, now)));
        (now - since > BRIEF_OUTAGE).then_some(since)
    }

    /// True for one caller now and then, while many sends are unanswered and none ever was.
    pub(super) fn claim_trial(&mut self, now: Instant) -> bool {
        let is_due = self
            .last_trial
            .is_none_or(|last| now - last >= self.policy.max_cool_down);
        let claims = is_due
            && self.usual_time.is_none()
            && self.evidence.unanswered() >= self.policy.streak as usize;
        if claims {
            self.last_trial = Some(now);
        }
        claims
    }

    /// Opens for the calls in `scope` as well as any that it is open for already.
    fn open(
        &mut self,
        now: Instant,
        cause: &'static str,
        scope: Option<&Scope>,
        outage: Option<Outage>,
    ) -> Trip {
        let was_well = self
            .closed_at
            .is_none_or(|at| now.duration_since(at) > self.policy.max_cool_down);
        // A short rest cures a provider that sheds load, and a longer one only wastes its capacity.
        let is_shedding = outage.is_some() && self.evidence.is_mostly_well();
        if self.opening.is_none() && (was_well || is_shedding) {
            self.relapses = 0;
        }
        let cool_down = doubled(
            self.policy.first_cool_down,
            self.relapses,
            self.policy.max_cool_down,
        );
        events::breaker_opened(&self.name, cause, cool_down);
        self.open_until(now, after(now, cool_down), scope, outage);
        Trip {
            cool_down,
            is_outage: self
                .opening
                .as_ref()
                .is_some_and(|opening| opening.outage.is_some()),
            has_any_request: self.scope.as_ref().is_some_and(Scope::has_any_request),
        }
    }

    fn open_until(
        &mut self,
        now: Instant,
        until: Instant,
        scope: Option<&Scope>,
        outage: Option<Outage>,
    ) {
        let earlier = self.opening.take();
        if earlier.is_none() {
            (self.scope, self.recovery) = (None, Recovery::default());
        }
        if let Some(scope) = scope {
            self.scope.get_or_insert_default().merge(scope);
        }
        if outage.is_some() {
            self.evidence.forget_streak(&self.policy);
        }
        self.evidence.forget_rate();
        self.opening = Some(Opening {
            until,
            probes_out: 0,
            last_probe: earlier
                .as_ref()
                .filter(|_| outage.is_none())
                .map_or(now, |earlier| earlier.last_probe),
            outage: outage.or(earlier.and_then(|earlier| earlier.outage)),
        });
        self.relapses = self.relapses.saturating_add(1);
        self.cool_down_end = Some(until);
        self.epoch += 1;
    }

    /// Opens because another process has found an outage. Returns whether it was closed before.
    pub(super) fn adopt(&mut self, now: Instant, until: Instant, scope: &Scope) -> bool {
        /// One notice seems to end at slightly different times, as its way through the server varies.
        const SAME_NOTICE: Duration = Duration::from_millis(250);
        if until <= now
            || self
                .cool_down_end
                .is_some_and(|end| until <= end + SAME_NOTICE)
        {
            return false;
        }
        events::breaker_opened(&self.name, "another process found it down", until - now);
        let was_closed = self.opening.is_none();
        let is_known = self
            .opening
            .as_ref()
            .is_some_and(|opening| opening.outage.is_some());
        let outage = (!is_known).then(|| Outage {
            since: now,
            first_send: self.evidence.begin(),
        });
        self.open_until(now, until, Some(scope), outage);
        was_closed
    }
}
