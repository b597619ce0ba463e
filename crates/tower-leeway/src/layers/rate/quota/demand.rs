//! What the model is asked, and what it answers.

use tokio::time::Instant;

use super::Seconds;
use super::history::Load;
use crate::call::Priority;
use crate::inspect::reading::{Reading, Verdict};
use crate::inspect::tokens::Estimate;

/// Estimates are capped here, so that sums of them stay exact.
const MAX_TOKENS: u64 = 100_000_000;

/// What a call asks for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demand {
    pub(crate) priority: Priority,
    pub(crate) tokens: Estimate,
    /// When the call was made.
    pub(crate) started: Option<Instant>,
    /// Whether the call has been sent before.
    pub(crate) repeat: bool,
}

impl Demand {
    /// The estimated input and the most output.
    pub(crate) fn total_tokens(&self) -> u64 {
        (self.tokens.input).saturating_add(self.tokens.max_output.unwrap_or(0))
    }

    pub(super) fn load(&self) -> Load {
        Load {
            calls: 1.0,
            input: self.tokens.input.min(MAX_TOKENS) as f64,
            max_output: self.tokens.max_output.unwrap_or(0).min(MAX_TOKENS) as f64,
        }
    }
}

/// The record of one admitted call, to be handed back with its outcome.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(super) number: u64,
    pub(super) sent: Seconds,
    pub(super) load: Load,
    /// The other calls in flight when it was sent.
    pub(super) in_flight: u32,
}

/// How far a rejection speaks for other requests than its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Witness {
    New,
    /// The call has been rejected once before.
    Repeat,
    /// The request may well be at fault. It keeps being rejected, an equal one was, or the status is
    /// 402, which is also how a payment is declined.
    Suspect,
}

/// The provider's answer to a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reply<'a> {
    pub(crate) reading: &'a Reading,
    pub(crate) witness: Witness,
}

#[cfg(test)]
impl<'a> From<&'a Reading> for Reply<'a> {
    fn from(reading: &'a Reading) -> Self {
        Self {
            reading,
            witness: Witness::New,
        }
    }
}

/// Whether a reply may hold back other calls.
pub(crate) fn may_pause(reading: &Reading) -> bool {
    match reading.verdict {
        Verdict::RateLimited | Verdict::QuotaExhausted => true,
        Verdict::Transient => reading.retry_after.is_some(),
        Verdict::Success | Verdict::Auth | Verdict::BadRequest => false,
    }
}

/// Why calls are held back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    RateLimited,
    CreditSpent,
    Unavailable,
}

/// A call cannot go yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Wait {
    /// When to ask again, unless an answer comes first.
    pub(crate) until: Instant,
    /// No answer to a call in flight is expected to bring `until` forward.
    pub(crate) certain: bool,
    /// The provider is not known to lack room.
    pub(crate) tentative: bool,
    /// Other calls might go although this one cannot.
    pub(crate) passable: bool,
    pub(crate) cause: Cause,
}

impl Wait {
    /// A wait for room that an answer may cut short.
    pub(crate) fn until(until: Instant) -> Self {
        Self {
            until,
            certain: false,
            tentative: false,
            passable: false,
            cause: Cause::RateLimited,
        }
    }
}
