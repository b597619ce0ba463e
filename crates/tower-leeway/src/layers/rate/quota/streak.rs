//! Rejections in a row, and the probes that find their end.

use std::time::Duration;

use super::history::History;
use super::noise::Scope;
use super::{Seconds, Ticket};

/// The wait after a rejection that a reported quota explains, and that states none.
pub(super) const FIRST_BACKOFF: Seconds = 0.2;
/// Where a reported quota keeps rejecting, others take its refill. A longer wait than this would not
/// better the odds.
const CONTENDED_BACKOFF: Seconds = 2.5;
const MAX_BACKOFF: Seconds = 60.0;
/// Probes are this times the root of the streak's age apart. That balances the probes that are
/// rejected against the time that is lost after room has returned.
const BACKOFF_SCALE: f64 = 2.5;
/// They are at least this share of its age apart.
const MIN_BACKOFF_SHARE: f64 = 0.1;
/// This many calls that wait double the probes.
const CALLS_PER_PROBE: f64 = 200.0;

/// It lasts from a rejection that is not noise until a later call is admitted.
#[derive(Clone, Copy, Debug)]
pub(super) struct Streak {
    pub(super) scope: Scope,
    /// A reported quota explains it.
    pub(super) is_reported: bool,
    pub(super) began: Seconds,
    pub(super) rejections: f64,
    /// How many calls the provider had admitted when it last rejected one.
    pub(super) admitted: f64,
    /// How many of those left later, and may instead have met room that returned meanwhile.
    pub(super) admitted_late: f64,
    /// When the last admitted call before that rejection was sent.
    pub(super) last_admitted: Seconds,
    /// When the first and the last call were sent that were rejected with none admitted between.
    pub(super) first_rejected: Seconds,
    pub(super) last_rejected: Seconds,
    pub(super) failed_probes: u32,
    /// Many calls would suffer from a false limit.
    pub(super) is_costly: bool,
    /// No exact wait has proved too short, as it does where another program takes part of the refill.
    pub(super) is_wait_reliable: bool,
    /// The longest time in it without a call. Rejections may count against a bucket, so only this
    /// shows how slowly one would have to refill.
    pub(super) longest_gap: Seconds,
    /// The provider certainly has no room before this.
    pub(super) full_until: Seconds,
    /// When it has room again by its own word, and whether that is to a fraction of a second.
    pub(super) stated_end: Option<(Seconds, bool)>,
    /// How many calls were waiting or in flight when it began.
    pub(super) calls_at_start: f64,
    /// The probes since the last backoff whose rejection may have been noise.
    pub(super) doubtful_probes: f64,
    pub(super) next_probe: Seconds,
    /// The number of the first call to be sent in knowledge of the latest rejection.
    pub(super) probe_from: u64,
    /// That call, while it is out.
    pub(super) probe: Option<Probe>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Probe {
    pub(super) number: u64,
    pub(super) sent: Seconds,
    pub(super) is_repeat: bool,
}

impl Streak {
    /// A streak that has yet to [`record`](Self::record) the rejection of `ticket`. So many `calls`
    /// are waiting or in flight.
    pub(super) fn new(scope: Scope, ticket: &Ticket, calls: f64) -> Self {
        Self {
            scope,
            is_reported: false,
            began: ticket.sent,
            rejections: 0.0,
            admitted: f64::NEG_INFINITY,
            admitted_late: 0.0,
            last_admitted: ticket.sent,
            first_rejected: ticket.sent,
            last_rejected: ticket.sent,
            failed_probes: 0,
            is_costly: false,
            is_wait_reliable: true,
            longest_gap: 0.0,
            full_until: ticket.sent,
            stated_end: None,
            calls_at_start: calls,
            doubtful_probes: 0.0,
            next_probe: ticket.sent,
            probe_from: 0,
            probe: None,
        }
    }

    /// Notes a rejection, which `history` has already refunded.
    pub(super) fn record(&mut self, ticket: &Ticket, stated: Option<Duration>, history: &History) {
        let sent = ticket.sent;
        self.rejections += 1.0;
        if sent >= self.last_rejected {
            let previous = self.last_rejected;
            (self.last_rejected, self.full_until) = (sent, sent);
            self.stated_end = stated.map(|wait| {
                let (is_exact, wait) = (wait.subsec_nanos() != 0, wait.as_secs_f64());
                // A wait in whole seconds may have been rounded up.
                self.full_until += if is_exact { wait } else { wait - 1.0 };
                (sent + wait, is_exact)
            });
            self.longest_gap = (self.longest_gap.max(sent - previous)).max(self.full_until - sent);
        }
        let admitted = (history.total() - history.after(self.last_rejected)).calls;
        if admitted > self.admitted {
            self.first_rejected = self.last_rejected;
            self.longest_gap = self.full_until - self.last_rejected;
        }
        let later = history.total().calls - admitted;
        self.last_admitted =
            (history.reach_back(|load| load.calls > later)).unwrap_or(f64::NEG_INFINITY);
        self.admitted = admitted;
    }

    /// Whether others take all of a reported quota's refill, as they do when each call has a new token
    /// of one account. Quick probes from each of them would only multiply the rejections.
    pub(super) fn is_contended(&self) -> bool {
        self.is_reported && self.admitted < 1.0 && self.failed_probes > 0
    }

    /// For how long the provider certainly had no room.
    pub(super) fn blocked_for(&self) -> Seconds {
        self.full_until - self.first_rejected
    }

    /// How many times more closely it is worth probing, now that so many `calls` are waiting or in
    /// flight. A long queue can afford more probes, and one that grows holds up calls that the provider
    /// might serve at once.
    pub(super) fn urgency(&self, calls: f64) -> f64 {
        let growth = (calls - self.calls_at_start - 2.0).max(0.0);
        1.0 + calls / CALLS_PER_PROBE + growth
    }

    /// The wait for the next probe, where nothing tells when room will return.
    pub(super) fn backoff(&self, urgency: f64) -> Seconds {
        let age = self.last_rejected - self.began;
        let backoff = BACKOFF_SCALE * age.sqrt().min(age) / urgency;
        let backoff = match self.is_reported {
            true if self.is_contended() => CONTENDED_BACKOFF / urgency,
            true => backoff.min(CONTENDED_BACKOFF),
            false => backoff,
        };
        backoff.max(MIN_BACKOFF_SHARE * age).min(MAX_BACKOFF)
    }
}
