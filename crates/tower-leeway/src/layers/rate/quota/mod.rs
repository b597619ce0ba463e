//! The pacing model: what is known of the limits on one account, model or resource.
//!
//! It is a plain state machine that is told the time. A call goes when all of these allow it:
//!
//! - the [`Pause`], which the provider has stated;
//! - a [`Meter`] for each limit that the provider reports;
//! - any [`Streak`] of rejections that is too long to be [`Noise`], during which only probes go;
//! - any [`Unreported`] limit that such streaks have measured;
//! - the [`Ramp`], which opens as calls are admitted.
//!
//! `docs/pacing.md` gives the reasoning.

mod demand;
mod feedback;
mod history;
mod meter;
mod noise;
mod pause;
mod ramp;
mod replay;
mod reported;
mod round;
mod status;
mod streak;
#[cfg(test)]
mod tests;
mod unreported;

use std::time::Duration;

use tokio::time::Instant;

pub(crate) use self::demand::{Cause, Demand, Reply, Ticket, Wait, Witness, may_pause};
use self::history::{History, Load};
use self::meter::Meter;
use self::noise::{Noise, Scope};
use self::pause::{PROBE_INTERVAL, Pause};
use self::ramp::{OPENING_RATE, Ramp};
pub use self::status::{QuotaLevel, QuotaStatus};
use self::streak::{Probe, Streak};
pub(crate) use self::unreported::Measured;
use self::unreported::Unreported;
use super::bucket::Seconds;

/// A call may reach the provider this much sooner than the one that it was timed by.
const GUARD: Seconds = 0.005;
/// A paced bucket saves up this much time, so that a late timer costs nothing.
const TIMER_SLACK: Seconds = 0.004;
/// How long a rejection is assumed to take until one has been seen.
const FIRST_REJECTION_DELAY: Seconds = 0.25;
/// A call that was sent before lets others probe first, by this much, since it may be at fault.
const REPEAT_DELAY: Seconds = 0.002;
/// A quota that makes calls wait for longer than this is blocked.
const BLOCKED: Duration = Duration::from_millis(1500);
/// How long rejections last before a server is taken to be down: if it never admitted a call, and
/// if it did.
const DOWN_AFTER: (Seconds, Seconds) = (3.0, 15.0);
const MAX_WAIT: Seconds = 10.0 * 365.0 * 86_400.0;

#[derive(Clone, Debug)]
pub(crate) struct Quota {
    origin: Instant,
    latest: Seconds,
    floor: Option<u64>,
    history: History,
    pause: Pause,
    meters: Vec<Meter>,
    noise: Noise,
    streak: Option<Streak>,
    unreported: Unreported,
    ramp: Ramp,
    sends: u64,
    in_flight: u32,
    backlog: usize,
    /// How many calls were waiting or in flight when the unreported limit was first met.
    open_calls_before: f64,
    /// The same when it was last met, or last tested because of them.
    open_calls_at_test: f64,
    /// Calls with a lower number were sent before the latest streak ended.
    resumed_from: u64,
    /// When a call was last sent or rejected.
    last_tried: Seconds,
    /// The same before the latest call, in case that is not sent after all.
    tried_before: Seconds,
    /// A call that has gone this long without a rejection was admitted.
    rejection_delay: Seconds,
    has_seen_rejection: bool,
    /// A probe that kept to an exact wait has been rejected.
    has_short_waits: bool,
}

impl Quota {
    /// A quota of which nothing is known. Batch calls leave `floor` requests, or the default.
    pub(crate) fn new(now: Instant, floor: Option<u64>) -> Self {
        Self {
            origin: now,
            latest: 0.0,
            floor,
            history: History::default(),
            pause: Pause::NONE,
            meters: Vec::new(),
            noise: Noise::new(),
            streak: None,
            unreported: Unreported::default(),
            ramp: Ramp::new(),
            sends: 0,
            in_flight: 0,
            backlog: 0,
            open_calls_before: 0.0,
            open_calls_at_test: 0.0,
            resumed_from: 0,
            last_tried: 0.0,
            tried_before: 0.0,
            rejection_delay: FIRST_REJECTION_DELAY,
            has_seen_rejection: false,
            has_short_waits: false,
        }
    }

    /// A quota with the same settings, of which nothing is known.
    pub(crate) fn forgotten(&self, now: Instant) -> Self {
        Self::new(now, self.floor)
    }

    /// Whether a call may go now.
    pub(crate) fn check(&mut self, now: Instant, demand: &Demand) -> Result<(), Wait> {
        let time = self.advance(now);
        self.end_streak_if_admitted(time);
        let is_probe = !demand.repeat && time >= self.last_tried + PROBE_INTERVAL;
        let Some(wait) = self.reported_wait(time, demand) else {
            return (self.check_pace(time, demand))
                .or_else(|wait| is_probe.then_some(()).ok_or(wait));
        };
        // A batch call that only the floor holds back has nothing to find out.
        match is_probe && !(demand.priority.is_background() && self.has_room(now)) {
            true => Ok(()),
            false => Err(wait),
        }
    }

    /// The checks that rest on our own measurements.
    fn check_pace(&mut self, now: Seconds, demand: &Demand) -> Result<(), Wait> {
        if let Some(wait) = self.streak_wait(now, demand) {
            return Err(wait);
        }
        if !self.is_probing() {
            match (self.unreported).ready_at(now, self.rejection_delay, &self.history) {
                Some(ready) if ready > now => return Err(self.wait_until(ready)),
                Some(_) => {}
                None => self.drop_unreported_limit(),
            }
        }
        let load = demand.load();
        if self.unreported.needs_probe()
            || (self.meters.iter_mut()).any(|meter| meter.needs_probe(meter.cost(load), now))
        {
            self.restart_ramp(load);
        }
        match self.ramp.ready_at(now, self.rejection_delay, &self.history) {
            ready if ready <= now => Ok(()),
            ready => Err(Wait {
                tentative: self.resumed_from == 0 && !self.is_probing(),
                ..self.wait_until(ready)
            }),
        }
    }

    /// The wait for the next probe, or for the outcome of the one that is out.
    fn streak_wait(&self, now: Seconds, demand: &Demand) -> Option<Wait> {
        let streak = self.streak.filter(|_| self.is_probing())?;
        let for_everyone = match streak.probe {
            Some(probe) => probe.sent + self.rejection_delay,
            None => streak.next_probe,
        };
        if for_everyone > now {
            return Some(self.wait_until(for_everyone));
        }
        let for_repeats = for_everyone
            + if streak.is_reported {
                0.0
            } else {
                REPEAT_DELAY
            };
        (demand.repeat && for_repeats > now).then(|| Wait {
            passable: true,
            ..self.wait_until(for_repeats)
        })
    }

    /// Whether a streak of rejections keeps all but probes from being sent.
    pub(crate) fn is_probing(&self) -> bool {
        (self.streak).is_some_and(|streak| streak.scope == Scope::Everyone)
    }

    /// Whether such a streak rests on more than one rejection.
    pub(crate) fn rejects_everyone(&self) -> bool {
        self.is_probing() && self.streak.is_some_and(|streak| streak.rejections > 1.0)
    }

    /// Whether a probe has been rejected in the present streak.
    pub(crate) fn has_probed(&self) -> bool {
        self.streak.is_some_and(|streak| streak.failed_probes > 0)
    }

    /// Until when no call goes, because of a pause or a streak, and why.
    fn paused_until(&self) -> (Seconds, Cause) {
        match self.streak.filter(|_| self.is_probing()) {
            Some(streak) if streak.next_probe > self.pause.until => {
                (streak.next_probe, Cause::RateLimited)
            }
            _ => (self.pause.until, self.pause.cause),
        }
    }

    /// Sends the first call alone.
    pub(crate) fn begin_with_probe(&mut self) {
        self.restart_ramp(Load::default());
    }

    /// Whether an ordinary call would have to wait for longer than a steady pace ever asks.
    pub(crate) fn is_blocked(&self, now: Instant) -> bool {
        let (time, demand) = (self.seconds(now), Demand::default());
        let waits = [
            self.reported_wait(time, &demand),
            self.streak_wait(time, &demand),
        ];
        (waits.into_iter().flatten()).any(|wait| wait.until > now + BLOCKED)
    }

    /// Whether rejections have lasted for longer than a limit is likely to explain.
    pub(crate) fn admits_nothing(&self, now: Instant) -> bool {
        let per_call = self.unreported.rate().map_or(0.0, f64::recip);
        self.streak.is_some_and(|streak| {
            let limit = match streak.admitted < 1.0 {
                true => DOWN_AFTER.0,
                false => DOWN_AFTER.1.max(2.0 * per_call),
            };
            self.seconds(now) - streak.began >= limit
        })
    }

    /// Whether every call sent from `time` on has been rejected, or may yet be.
    pub(crate) fn admitted_nothing_since(&self, time: Instant) -> bool {
        let time = time.duration_since(self.origin).as_secs_f64();
        let unproven = self.history.since(self.latest - self.rejection_delay);
        (self.history.after(time) - unproven).calls < 1.0
    }

    /// When a request that keeps being rejected should try again, if nothing else is getting through.
    /// It may be at fault itself, so other calls are not held.
    pub(crate) fn next_repeat(&self) -> Option<Instant> {
        let streak = self
            .streak
            .filter(|it| !self.is_probing() && it.probe.is_none())?;
        Some(self.wait_until(streak.next_probe).until)
    }

    /// Notes how many calls are waiting, which is what is at stake in a streak.
    pub(crate) fn set_backlog(&mut self, calls: usize) {
        self.backlog = calls;
    }

    /// When the provider last took a call, as far as can be told.
    pub(crate) fn last_admitted(&self) -> Option<Instant> {
        let time = match self.streak {
            Some(streak) => (streak.admitted >= 1.0).then_some(streak.last_admitted),
            None => self.history.reach_back(|load| load.calls >= 1.0),
        };
        time.map(|time| self.origin + duration(time))
    }

    /// The time that the tightest known limit takes to make room for such a call.
    pub(crate) fn time_per_call(&self, demand: &Demand) -> Option<Duration> {
        let reported = (self.meters.iter()).map(|meter| meter.cost(demand.load()) / meter.refill());
        let each = reported.chain(self.unreported.rate().map(f64::recip));
        each.reduce(f64::max).map(duration)
    }

    /// Charges a call that has just passed [`check`](Self::check).
    pub(crate) fn take(&mut self, now: Instant, demand: &Demand) -> Ticket {
        let now = self.advance(now);
        let load = self.chargeable(demand.load(), now);
        if let Some(streak) = &mut self.streak {
            streak.probe.get_or_insert(Probe {
                number: self.sends,
                sent: now,
                is_repeat: demand.repeat,
            });
        }
        if !self.is_probing() {
            (self.unreported).spend(now, self.rejection_delay, &self.history);
        }
        self.ramp.spend(now, &self.history);
        self.history.record(now, load);
        for meter in &mut self.meters {
            meter.spend(now, load);
        }
        let ticket = Ticket {
            number: self.sends,
            sent: now,
            load,
            in_flight: self.in_flight,
        };
        self.sends += 1;
        self.in_flight += 1;
        self.tried_before = std::mem::replace(&mut self.last_tried, now);
        ticket
    }

    /// Charges a call that was `sent` earlier, through another quota. It counts as older than all
    /// others, so it is no probe and ends no pause.
    pub(crate) fn take_earlier(&mut self, now: Instant, sent: Instant, demand: &Demand) -> Ticket {
        let time = self.advance(now);
        let load = self.chargeable(demand.load(), time);
        let sent = time - now.duration_since(sent).as_secs_f64();
        self.history.insert(sent, load);
        for meter in self.meters.iter_mut().filter(|it| !it.has_counted(sent)) {
            meter.spend(sent, load);
        }
        self.sends += 1;
        self.in_flight += 1;
        Ticket {
            number: 0,
            sent,
            load,
            in_flight: 0,
        }
    }

    /// Stops pacing by the unreported limit. The ramp has opened wide behind it, and so starts again.
    fn drop_unreported_limit(&mut self) {
        let recent = self.history.since(self.latest - 1.0).calls;
        self.unreported = Unreported::default();
        self.ramp = Ramp::with_probe(self.sends, OPENING_RATE.max(2.0 * recent));
    }

    /// Sends the next call alone, and the rest at twice the rate that is known to be sustainable.
    fn restart_ramp(&mut self, load: Load) {
        let rates = (self.meters.iter()).map(|meter| meter.refill() / meter.cost(load).max(1.0));
        let is_unexplained = self.streak.is_some_and(|streak| !streak.is_reported);
        let reported = rates
            .reduce(f64::min)
            .filter(|_| !is_unexplained && !self.unreported.is_suspected());
        let known = self.unreported.rate().or(reported).unwrap_or(0.0);
        let least = OPENING_RATE.min(self.rejection_delay.recip());
        self.ramp = Ramp::with_probe(self.sends, least.max(2.0 * known));
        (self.ramp).raise_to(self.unreported.burst_rate().unwrap_or(0.0));
    }

    fn wait_until(&self, time: Seconds) -> Wait {
        // Rounded up, so that a check at that instant passes.
        Wait::until(self.origin + duration(time + 1e-7))
    }

    /// Threads read the clock before they take the lock, so `now` can run backwards.
    fn seconds(&self, now: Instant) -> Seconds {
        (now.duration_since(self.origin).as_secs_f64()).max(self.latest)
    }

    fn advance(&mut self, now: Instant) -> Seconds {
        self.latest = self.seconds(now);
        self.latest
    }
}

fn duration(time: Seconds) -> Duration {
    Duration::try_from_secs_f64(time.min(MAX_WAIT)).unwrap_or_default()
}
