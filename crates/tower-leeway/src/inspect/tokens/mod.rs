//! Tokens: estimated from a request, and settled from the reply.

mod figures;
mod hints;
mod itemized;
mod names;
mod request;
mod scanner;
mod tally;
mod text;
mod words;

pub(crate) use hints::CostHints;
pub(crate) use itemized::{Counts, ItemizedUsage, ServiceTier, Terms, Unit};
pub(crate) use request::RequestFacts;
pub(crate) use scanner::{JsonUsage, usage_in};
pub(crate) use tally::Tally;
pub use text::Counting;

/// The tokens that a call used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// All input tokens, whether or not the provider's prompt cache held them.
    pub input: u64,
    /// The part of `input` that was read from the provider's prompt cache.
    pub cached_input: u64,
    /// The part of `input` that was written to the provider's prompt cache.
    pub cache_write_input: u64,
    /// Output tokens, reasoning included.
    pub output: u64,
    /// The reply gave no final figures, so these are counted from what was sent and received.
    pub is_estimate: bool,
    /// The reply gave cache reads apart from its input, as Anthropic and Bedrock do. Their rate
    /// limits leave those reads out too.
    pub(crate) rate_limits_omit_cache_reads: bool,
}

impl Usage {
    /// Input and output together.
    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }

    /// The same without the tokens that the provider's rate limits do not count.
    pub(crate) fn for_rate_limits(self) -> Self {
        match self.rate_limits_omit_cache_reads {
            true => Self {
                input: self.input.saturating_sub(self.cached_input),
                cached_input: 0,
                ..self
            },
            false => self,
        }
    }
}

/// The tokens that a request seems to need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Estimate {
    pub(crate) input: u64,
    /// The request's own cap on output, over all its choices.
    pub(crate) max_output: Option<u64>,
}

#[cfg(test)]
mod tests;
