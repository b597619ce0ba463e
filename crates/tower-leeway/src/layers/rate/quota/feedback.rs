//! Learning from what became of a call.

use std::time::Duration;

use tokio::time::Instant;

use super::noise::{Rejection, Scope};
use super::pause::Pause;
use super::ramp::Ramp;
use super::streak::{FIRST_BACKOFF, Streak};
use super::unreported::{Confidence, FIRST_WAIT, Unreported};
use super::{Cause, Quota, Reply, Seconds, Ticket, Witness};
use crate::inspect::reading::Verdict;

/// One more rejection is spent on being sure for each so many calls: by which the backlog has grown,
/// that are waiting, and that were admitted in the last second.
const STAKE_GROWTH: f64 = 10.0;
const STAKE_BACKLOG: f64 = 300.0;
const STAKE_RATE: f64 = 40.0;
const MAX_EXTRA_REJECTIONS: f64 = 2.0;
/// The present rate of calls is measured over this long.
const RECENT: Seconds = 5.0;
const MAX_REJECTION_DELAY: Seconds = 2.0;
const MAX_WAIT_FOR_SLOT: Seconds = 60.0;
/// A stated wait longer than this is never taken for noise, since to ignore it may bring a ban.
const LONG_STATED_WAIT: Duration = Duration::from_secs(5);

impl Quota {
    /// The provider answered.
    pub(crate) fn answered(&mut self, now: Instant, ticket: Ticket, reply: Reply<'_>) {
        let (now, reading) = (self.advance(now), reply.reading);
        let rejected = matches!(
            reading.verdict,
            Verdict::RateLimited | Verdict::QuotaExhausted
        );
        self.in_flight -= 1;
        if rejected {
            self.refund(&ticket);
            self.time_rejection(now - ticket.sent);
        }
        let explained = self.read_limits(&ticket, reading, rejected);
        let stated = (reading.retry_after.or(reading.customary_wait)).filter(|it| !it.is_zero());
        match reading.verdict {
            Verdict::RateLimited => self.rate_limited(&ticket, stated, explained, reply.witness),
            Verdict::QuotaExhausted => {
                self.credit_spent(&ticket, stated, reply.witness != Witness::New);
            }
            verdict => self.admitted(&ticket, verdict, reading.retry_after),
        }
    }

    /// The call failed or was abandoned after it was sent, so it may have been charged.
    pub(crate) fn unanswered(&mut self, _: Ticket) {
        self.in_flight -= 1;
    }

    /// The call never reached the provider.
    pub(crate) fn unsent(&mut self, ticket: Ticket) {
        self.in_flight -= 1;
        self.refund(&ticket);
        self.ramp.refund(self.latest);
        self.noise.unsent();
        if ticket.number + 1 == self.sends && ticket.sent == self.last_tried {
            self.last_tried = self.tried_before;
        }
        if let Some(streak) = &mut self.streak {
            streak.probe.take_if(|probe| probe.number == ticket.number);
        }
    }

    /// Forgets what was measured from rejections, and any pause.
    pub(crate) fn forget_unreported_limit(&mut self) {
        self.pause = Pause::NONE;
        self.discard_unreported_limit();
    }

    /// The rejections that no reported limit explained were for want of a slot.
    pub(crate) fn discard_unreported_limit(&mut self) {
        self.unreported = Unreported::default();
        self.set_unreported_limit_aside();
    }

    /// They may have been. Calls go faster to find out, and the measurements are kept meanwhile.
    pub(crate) fn set_unreported_limit_aside(&mut self) {
        // A full server neither spends the credit nor asks for a long wait.
        if self.pause.cause == Cause::RateLimited
            && self.pause.until <= self.latest + MAX_WAIT_FOR_SLOT
        {
            self.pause = Pause::NONE;
        }
        (self.streak, self.ramp) = (None, Ramp::new());
        self.unreported.set_aside();
    }

    /// The other cause has been confirmed.
    pub(crate) fn drop_limit_set_aside(&mut self) {
        if self.unreported.is_set_aside() {
            self.drop_unreported_limit();
        }
    }

    /// Ends the streak if its probe has gone unrejected for long enough.
    pub(super) fn end_streak_if_admitted(&mut self, now: Seconds) {
        let probe = self.streak.and_then(|streak| streak.probe);
        if probe.is_some_and(|probe| now >= probe.sent + self.rejection_delay) {
            self.end_streak();
        }
    }

    fn end_streak(&mut self) {
        let Some((mut streak, probe)) = (self.streak.take()).and_then(|it| Some((it, it.probe?)))
        else {
            return;
        };
        // A request that is admitted in the end was not itself at fault.
        let is_proven = probe.is_repeat
            && probe.sent - streak.began >= FIRST_WAIT / 2.0
            && (self.noise.is_clean() || streak.failed_probes > 1);
        if streak.scope == Scope::Repeats && !is_proven {
            return;
        }
        self.resumed_from = probe.number;
        self.noise.clear();
        // Room long before the end of a stated wait shows that the wait says nothing of a rate.
        let was_misstated = streak.full_until > probe.sent + FIRST_WAIT;
        if !streak.is_reported && !was_misstated {
            // Calls that left just after the last rejected one may have overtaken it.
            let admitted = (self.history.total() - self.history.since(probe.sent - 1e-6)).calls;
            (streak.admitted_late, streak.admitted) =
                ((admitted - streak.admitted).max(0.0), admitted);
            if !self.unreported.is_suspected() {
                self.open_calls_before = streak.calls_at_start;
                self.noise.limit_found();
            }
            self.open_calls_at_test = streak.calls_at_start;
            let revision = self.unreported.revised(&streak, &self.history);
            self.unreported = revision.limit;
            self.unreported.resume(probe.sent, &self.history);
            if let Some((rejections, calls)) = revision.noise {
                self.noise.learn(rejections, calls);
            }
            if let Some(rate) = self.unreported.burst_rate() {
                self.ramp.raise_to(rate);
            }
        }
    }

    fn admitted(&mut self, ticket: &Ticket, verdict: Verdict, stated: Option<Duration>) {
        let now = self.latest;
        let probe = self.streak.and_then(|streak| streak.probe);
        if probe.is_some_and(|probe| ticket.number >= probe.number) {
            self.end_streak();
        }
        self.ramp.answered(ticket.number, now);
        self.test_if_queue_grows();
        match (verdict, stated) {
            (Verdict::Success, _) => {
                self.pause.served(ticket.number);
                if !self.has_seen_rejection && now > ticket.sent {
                    self.rejection_delay = self.rejection_delay.min(now - ticket.sent);
                }
            }
            // A server that is down may say for how long, and that too holds for everyone.
            (Verdict::Transient, Some(wait)) => {
                self.begin_pause(now + wait.as_secs_f64(), Cause::Unavailable, ticket);
            }
            _ => {}
        }
    }

    /// Calls that pile up behind an unreported limit suffer if it is false, so it is tested each time
    /// that they double.
    fn test_if_queue_grows(&mut self) {
        let calls = self.open_calls();
        if self.backlog > 0 && calls >= 2.0 * self.open_calls_at_test + STAKE_GROWTH {
            self.open_calls_at_test = calls;
            self.unreported.test_now();
        }
    }

    fn credit_spent(&mut self, ticket: &Ticket, stated: Option<Duration>, is_narrow: bool) {
        let now = self.latest;
        let admitted = (self.history.total() - self.history.since(ticket.sent)).calls;
        let stated_end = stated.map(|wait| (now + wait.as_secs_f64(), Cause::CreditSpent));
        match stated_end.or_else(|| self.pause.credit_spent(now, is_narrow, admitted)) {
            Some((until, cause)) => self.begin_pause(until, cause, ticket),
            None => self.admitted(ticket, Verdict::QuotaExhausted, None),
        }
    }

    fn rate_limited(
        &mut self,
        ticket: &Ticket,
        stated: Option<Duration>,
        explained: bool,
        witness: Witness,
    ) {
        let now = self.latest;
        let is_straggler = ticket.number < self.resumed_from;
        let is_long = witness == Witness::New && stated.is_some_and(|wait| wait > LONG_STATED_WAIT);
        let scope = if explained || is_long || is_straggler || self.is_probing() {
            self.noise.skip(ticket.number);
            Some(Scope::Everyone)
        } else {
            self.weigh(ticket, stated.is_some(), witness)
        };
        if let (Some(Scope::Everyone), Some(wait)) = (scope, stated) {
            (self.pause).extend(now + wait.as_secs_f64(), Cause::RateLimited, self.sends);
        }
        let begun = scope.map(|scope| Streak::new(scope, ticket, self.open_calls()));
        let Some(mut streak) = self.streak.or(begun).filter(|_| !is_straggler) else {
            return;
        };
        if scope > Some(streak.scope) {
            (streak.scope, streak.probe, streak.probe_from) = (Scope::Everyone, None, 0);
        }
        let is_probe = (streak.probe).map_or(ticket.number >= streak.probe_from, |probe| {
            probe.number == ticket.number
        });
        let has_failed = streak.probe.take_if(|_| is_probe).is_some();
        self.has_short_waits |= has_failed && matches!(streak.stated_end, Some((_, true)));
        streak.is_costly = self.stake() >= 1.0;
        streak.is_wait_reliable = !self.has_short_waits;
        streak.failed_probes += u32::from(has_failed);
        let is_doubtful = has_failed
            && !explained
            && stated.is_none()
            && streak.doubtful_probes + 1.0 < self.noise.probes_needed();
        if is_doubtful {
            streak.doubtful_probes += 1.0;
        } else {
            streak.record(ticket, stated, &self.history);
            streak.is_reported |= explained;
            streak.doubtful_probes = 0.0;
            streak.next_probe = self.next_probe(&streak);
        }
        if is_probe {
            (streak.probe_from, self.last_tried) = (self.sends, now);
        }
        self.streak = Some(streak);
        if is_probe && self.is_probing() {
            self.restart_ramp(ticket.load);
        }
    }

    /// Decides for whom a rejection that no reported limit explains is more than noise.
    fn weigh(&mut self, ticket: &Ticket, states_wait: bool, witness: Witness) -> Option<Scope> {
        // One rejection is enough to drop a guess, unless there are signs of noise and much is at stake.
        // It is also enough for a limit that was set aside, since that has been seen before.
        let is_calm = self.noise.is_clean() && self.unreported.surprises() == 0.0;
        let is_cheap = self.unreported.is_guessing() && (is_calm || self.stake() < 1.0);
        if (is_cheap || self.unreported.is_set_aside()) && witness != Witness::Suspect {
            self.noise.skip(ticket.number);
            return Some(Scope::Everyone);
        }
        // At a slow pace, room cannot return between a rejection and the call that takes its place.
        let is_slow =
            (self.unreported.rate()).is_some_and(|rate| rate * self.rejection_delay < 0.2);
        // One request's two rejections are not enough to measure a limit by.
        let witness = match witness {
            Witness::Repeat if self.unreported.is_measuring() => Witness::Suspect,
            other => other,
        };
        let scope = self.noise.weigh(Rejection {
            expects_another: is_slow || self.unreported.holds_nothing_back(self.latest),
            number: ticket.number,
            sent: ticket.sent,
            rate: self.history.since(self.latest - RECENT).calls / RECENT,
            pace: self.unreported.pace(&self.history),
            witness,
            states_wait,
            extra: if states_wait {
                0.0
            } else {
                (self.stake() + self.unreported.surprises())
                    .floor()
                    .min(MAX_EXTRA_REJECTIONS)
            },
        });
        if !self.noise.has_uncured() {
            return scope;
        }
        // The limit may have fallen, so calls slow down once more before it is given up.
        if self.unreported.surprises() < 1.0 && !is_slow {
            self.noise.excuse_uncured();
            return Some(Scope::Everyone);
        }
        self.noise.learn_uncured();
        self.drop_unreported_limit();
        scope
    }

    /// When the provider should have room again, and no sooner than the backoff allows.
    fn next_probe(&self, streak: &Streak) -> Seconds {
        let urgency = streak.urgency(self.open_calls());
        let backoff = streak.last_rejected + streak.backoff(urgency);
        match streak.stated_end {
            // A stated wait that keeps proving too short leaves out what others take meanwhile.
            Some((end, true)) if streak.failed_probes > 1 || streak.is_contended() => {
                end.max(backoff)
            }
            Some((end, true)) if !streak.is_wait_reliable && !streak.is_reported => {
                let wait = end - streak.last_rejected;
                let room_at = self.unreported.revised(streak, &self.history).room_at;
                room_at.clamp(end, end + (4.0 * wait).clamp(FIRST_BACKOFF, 2.0))
            }
            Some((end, true)) if streak.failed_probes == 1 => end + (end - streak.last_rejected),
            Some((end, _)) => end,
            None if streak.is_reported => backoff.max(streak.last_rejected + FIRST_BACKOFF),
            None => {
                let revision = self.unreported.revised(streak, &self.history);
                let wait = revision.room_at - streak.last_rejected;
                match revision.confidence {
                    Confidence::None => backoff.max(streak.began + FIRST_WAIT),
                    Confidence::Measured => revision.room_at,
                    Confidence::Least => revision.room_at.max(backoff),
                    Confidence::Guessed => {
                        let soonest =
                            streak.last_rejected + (2.0 * wait / urgency).max(FIRST_BACKOFF);
                        revision.room_at.min(soonest.max(backoff))
                    }
                }
            }
        }
    }

    /// How much a false limit would cost, where 1 is worth a rejection to be sure. Rejections matter
    /// little among many calls, and a false limit does most harm where calls keep arriving.
    fn stake(&self) -> f64 {
        let growth = match self.unreported.is_suspected() {
            true => (self.open_calls() - self.open_calls_before).max(0.0),
            false => 0.0,
        };
        // Where nothing has spoken against a measured limit, one rejection is what a test expects.
        let is_expected = self.unreported.is_undisputed() && self.noise.is_clean();
        let recent = match is_expected {
            true => 0.0,
            false => self.history.since(self.latest - 1.0).calls,
        };
        growth / STAKE_GROWTH + self.backlog as f64 / STAKE_BACKLOG + recent / STAKE_RATE
    }

    fn open_calls(&self) -> f64 {
        self.backlog as f64 + f64::from(self.in_flight)
    }

    fn begin_pause(&mut self, until: Seconds, cause: Cause, ticket: &Ticket) {
        self.pause.extend(until, cause, self.sends);
        (self.streak, self.last_tried) = (None, self.latest);
        self.restart_ramp(ticket.load);
    }

    fn refund(&mut self, ticket: &Ticket) {
        self.history.refund(ticket.sent, ticket.load);
        self.unreported.refund(self.latest);
        for meter in &mut self.meters {
            meter.refund(ticket);
        }
    }

    /// Learns how long a rejection takes to come back.
    fn time_rejection(&mut self, latency: Seconds) {
        let earlier = match std::mem::replace(&mut self.has_seen_rejection, true) {
            true => 0.75 * self.rejection_delay,
            false => 0.0,
        };
        self.rejection_delay = (1.5 * latency + 0.002).clamp(earlier, MAX_REJECTION_DELAY);
    }
}
