//! The description of one limit that a provider enforces.

use std::time::Duration;

/// What a [`Quota`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// One for each request.
    Requests,
    /// Input and output tokens together.
    Tokens,
    /// Tokens in the prompt.
    InputTokens,
    /// Tokens in the reply.
    OutputTokens,
}

impl Unit {
    /// The spelling in header names.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Tokens => "tokens",
            Self::InputTokens => "input-tokens",
            Self::OutputTokens => "output-tokens",
        }
    }

    /// What a call that is charged `tokens` takes from a quota of this unit.
    pub fn cost(self, tokens: Tokens) -> u64 {
        match self {
            Self::Requests => 1,
            Self::Tokens => tokens.total(),
            Self::InputTokens => tokens.input,
            Self::OutputTokens => tokens.output,
        }
    }
}

/// The size of one call. The default, no tokens, suits quotas that count requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    /// Tokens in the prompt.
    pub input: u64,
    /// Tokens in the reply.
    pub output: u64,
}

impl Tokens {
    /// A call with `input` tokens of prompt and `output` tokens of reply.
    pub fn new(input: u64, output: u64) -> Self {
        Self { input, output }
    }

    /// Input plus output.
    pub fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// What a provider takes from its token quotas on admitting a call.
///
/// The usage in the reply is the same whichever applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Charge {
    /// The prompt and the reply as produced; `max_tokens` plays no part.
    #[default]
    Usage,
    /// The prompt alone.
    Input,
    /// The prompt plus `max_tokens`, or plus the reply if the request sets no maximum.
    InputPlusMaxTokens,
    /// The larger of the prompt and `max_tokens`.
    LargerOfInputAndMaxTokens,
}

impl Charge {
    /// The tokens charged for a call with this usage and cap on output.
    pub fn apply(self, usage: Tokens, max_tokens: Option<u64>) -> Tokens {
        let output = match self {
            Self::Usage => usage.output,
            Self::Input => 0,
            Self::InputPlusMaxTokens => max_tokens.unwrap_or(usage.output),
            Self::LargerOfInputAndMaxTokens => max_tokens.unwrap_or(0).saturating_sub(usage.input),
        };
        Tokens::new(usage.input, output)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Bucket,
    Window,
    Sliding,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    Limit(u64),
    Rival(f64),
}

/// One limit. It counts requests, starts full and shows in headers, unless told otherwise.
///
/// Times are measured from the creation of the provider.
///
/// ```
/// use leeway_testkit::{Quota, Unit};
/// use std::time::Duration;
///
/// let nearly_spent = Quota::per_minute(3_000).starting_at(40);
/// let tokens = Quota::per_minute(90_000).of(Unit::Tokens);
/// let unreported = Quota::window(20, Duration::from_secs(1)).hidden();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Quota {
    pub(crate) shape: Shape,
    pub(crate) limit: u64,
    pub(crate) period: Duration,
    pub(crate) unit: Unit,
    pub(crate) phase: Duration,
    pub(crate) start: Option<u64>,
    pub(crate) hidden: bool,
    pub(crate) counts_rejections: bool,
    /// In order of time.
    pub(crate) changes: Vec<(Duration, Change)>,
}

impl Quota {
    fn new(shape: Shape, limit: u64, period: Duration) -> Self {
        assert!(!period.is_zero(), "a quota's period must be above zero");
        Self {
            shape,
            limit,
            period,
            unit: Unit::Requests,
            phase: Duration::ZERO,
            start: None,
            hidden: false,
            counts_rejections: false,
            changes: Vec::new(),
        }
    }

    /// A bucket that holds `limit` and refills steadily, from empty to full in `period`.
    ///
    /// # Panics
    /// If `period` is zero, as do the other constructors.
    pub fn bucket(limit: u64, period: Duration) -> Self {
        Self::new(Shape::Bucket, limit, period)
    }

    /// A [bucket](Self::bucket) that refills in a second.
    pub fn per_second(limit: u64) -> Self {
        Self::bucket(limit, Duration::from_secs(1))
    }

    /// A [bucket](Self::bucket) that refills in a minute.
    pub fn per_minute(limit: u64) -> Self {
        Self::bucket(limit, Duration::from_secs(60))
    }

    /// A fixed window: the whole `limit` comes back at once, every `period`.
    pub fn window(limit: u64, period: Duration) -> Self {
        Self::new(Shape::Window, limit, period)
    }

    /// A sliding window: each charge comes back one `period` after it was made.
    pub fn sliding(limit: u64, period: Duration) -> Self {
        Self::new(Shape::Sliding, limit, period)
    }

    /// Counts `unit` instead of requests.
    pub fn of(mut self, unit: Unit) -> Self {
        self.unit = unit;
        self
    }

    /// Starts with only `level` left.
    pub fn starting_at(mut self, level: u64) -> Self {
        self.start = Some(level);
        self
    }

    /// Starts a fixed window with `elapsed` of it already gone.
    pub fn phase(mut self, elapsed: Duration) -> Self {
        self.phase = elapsed;
        self
    }

    /// Enforces the quota but leaves it out of the headers.
    pub fn hidden(mut self) -> Self {
        self.hidden = true;
        self
    }

    /// Charges rejected requests too, as far as there is anything left to take.
    pub fn counting_rejections(mut self) -> Self {
        self.counts_rejections = true;
        self
    }

    /// Adds an unseen program that takes `share` of a bucket's refill, or of each window.
    ///
    /// # Panics
    /// If `share` is not between 0 and 1.
    pub fn rival(self, share: f64) -> Self {
        self.rival_from(Duration::ZERO, share)
    }

    /// Sets the [rival](Self::rival)'s share from time `at` on. A share of 0 sends it away.
    pub fn rival_from(self, at: Duration, share: f64) -> Self {
        assert!(
            (0.0..=1.0).contains(&share),
            "a rival's share must be between 0 and 1"
        );
        self.change(at, Change::Rival(share))
    }

    /// Sets the limit from time `at` on. A bucket keeps its level, and a window what was used.
    pub fn limit_from(self, at: Duration, limit: u64) -> Self {
        self.change(at, Change::Limit(limit))
    }

    fn change(mut self, at: Duration, change: Change) -> Self {
        self.changes.push((at, change));
        self.changes.sort_by_key(|(at, _)| *at);
        self
    }
}
