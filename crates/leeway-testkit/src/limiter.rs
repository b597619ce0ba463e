//! A set of quotas as a state machine, with no clock of its own.

use std::time::Duration;

use crate::meter::Meter;
use crate::quota::{Quota, Tokens, Unit};

/// The admission logic of an [`Upstream`](crate::Upstream), for use by itself.
///
/// It is given the time since its start, so it can compute the schedule that a client with
/// perfect knowledge would follow:
///
/// ```
/// use leeway_testkit::{Limiter, Quota, Tokens};
/// use std::time::Duration;
///
/// let mut limiter = Limiter::new([Quota::per_second(10).starting_at(0)]);
/// let mut now = Duration::ZERO;
/// for _ in 0..20 {
///     now += limiter.wait(now, Tokens::default()).expect("the call fits");
///     limiter.admit(now, Tokens::default()).unwrap();
/// }
/// assert_eq!(now, Duration::from_secs(2));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Limiter {
    meters: Vec<Meter>,
}

/// The state of one quota at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Level {
    /// What the quota counts.
    pub unit: Unit,
    /// The limit in force.
    pub limit: u64,
    /// The length of the window, or the time that the bucket takes to fill from empty.
    pub period: Duration,
    /// What is left, rounded down.
    pub remaining: u64,
    /// The time until a fixed window ends, or another quota is full again if left alone.
    pub reset: Duration,
    /// Whether headers leave the quota out.
    pub hidden: bool,
}

/// Why a [`Limiter`] turned a call away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejection {
    /// The true wait, as from [`Limiter::wait`].
    pub wait: Option<Duration>,
    /// The wait that the provider states, which foresees neither rivals nor changes of limit.
    pub stated_wait: Duration,
    /// The quota that holds the call back longest.
    pub level: Level,
    /// What the call asked of that quota.
    pub requested: u64,
}

impl Rejection {
    /// Whether the call is larger than the whole limit.
    pub fn is_too_large(&self) -> bool {
        self.requested > self.level.limit
    }
}

impl Limiter {
    /// A limiter that enforces all of `quotas`.
    pub fn new(quotas: impl IntoIterator<Item = Quota>) -> Self {
        Self {
            meters: quotas.into_iter().map(Meter::new).collect(),
        }
    }

    /// Charges a call to every quota, or rejects it if any lacks room.
    pub fn admit(&mut self, now: Duration, tokens: Tokens) -> Result<(), Rejection> {
        let cost = |meter: &Meter| meter.quota.unit.cost(tokens);
        let admitted = self.wait(now, tokens) == Some(Duration::ZERO);
        for meter in &mut self.meters {
            if admitted || meter.quota.counts_rejections {
                meter.take(cost(meter));
            }
        }
        if admitted {
            return Ok(());
        }
        let (wait, tightest) = (self.meters.iter())
            .map(|meter| (meter.wait(cost(meter)), meter))
            .max_by_key(|(wait, _)| wait.unwrap_or(Duration::MAX))
            .expect("only a quota rejects");
        Err(Rejection {
            wait,
            stated_wait: tightest.stated_wait(cost(tightest)),
            level: tightest.level(),
            requested: cost(tightest),
        })
    }

    /// The time from `now` until a call would be admitted, or `None` if never. Charges nothing.
    ///
    /// It is exact to the nanosecond, except that one quota may shrink while the call waits for
    /// another: then the call needs a further wait.
    pub fn wait(&mut self, now: Duration, tokens: Tokens) -> Option<Duration> {
        self.advance(now);
        self.meters
            .iter()
            .try_fold(Duration::ZERO, |longest, meter| {
                Some(longest.max(meter.wait(meter.quota.unit.cost(tokens))?))
            })
    }

    /// The state of each quota at `now`, in the order given.
    pub fn levels(&mut self, now: Duration) -> Vec<Level> {
        self.advance(now);
        self.meters.iter().map(Meter::level).collect()
    }

    fn advance(&mut self, now: Duration) {
        for meter in &mut self.meters {
            meter.advance(now);
        }
    }
}
