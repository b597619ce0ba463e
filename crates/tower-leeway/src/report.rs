//! The account of a call that comes with every response.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode};

use crate::advice::Advice;
use crate::call::Call;
use crate::step::Finding;
use crate::tokens::Usage;
use crate::{Money, Price, Verdict};

/// What became of a call. Every response from a layer has one in its extensions.
///
/// ```
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_leeway::{Body, ClassifiedRetryLayer, Report, Source, Verdict};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), std::convert::Infallible> {
/// # let client = service_fn(|_| async { Ok::<_, std::convert::Infallible>(http::Response::new(Body::empty())) });
/// let service = ClassifiedRetryLayer::new().layer(client);
/// let response = service.oneshot(http::Request::new(Body::empty())).await?;
///
/// let report = Report::of(&response).unwrap();
/// assert_eq!((report.source(), report.verdict()), (Source::Upstream, Verdict::Success));
/// assert_eq!(report.attempts().len(), 1);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Report {
    pub(crate) call: Call,
    pub(crate) finding: Finding,
    pub(crate) advice: Option<Advice>,
}

/// Where a response came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// A provider sent it for this call.
    Upstream,
    /// The cache held it.
    Cached,
    /// A provider sent it for an identical call in flight.
    Shared,
    /// A layer made it: it is a refusal.
    Local,
}

impl Source {
    /// The name used in logs, metrics and headers.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Upstream => "upstream",
            Self::Cached => "cached",
            Self::Shared => "shared",
            Self::Local => "local",
        }
    }
}

impl Report {
    /// The report on this response, if it came through a layer.
    pub fn of<B>(response: &Response<B>) -> Option<&Self> {
        response.extensions().get()
    }

    /// Where the response came from.
    pub fn source(&self) -> Source {
        self.finding.source
    }

    /// How the call went.
    pub fn verdict(&self) -> Verdict {
        self.finding.reading.verdict
    }

    /// How long to wait before calling again, if that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.finding.wait()
    }

    /// What to tell a model. `None` if the call succeeded.
    pub fn advice(&self) -> Option<&Advice> {
        self.advice.as_ref()
    }

    /// The name of the provider whose answer this is, if a failover layer chose it.
    pub fn served_by(&self) -> Option<&str> {
        self.finding.provider.as_deref()
    }

    /// The time spent in queues and backoff.
    pub fn waited(&self) -> Duration {
        self.call.record().waited
    }

    /// Each provider tried or skipped, in order. A streamed reply's usage and cost appear once its
    /// body has ended.
    pub fn attempts(&self) -> Vec<Attempt> {
        self.call.record().attempts.to_vec()
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("source", &self.source())
            .field("verdict", &self.verdict())
            .field("advice", &self.advice)
            .field("attempts", &self.attempts())
            .finish_non_exhaustive()
    }
}

/// How far a request got, which decides whether it may be repeated and whether it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    NotSent,
    /// No connection was made.
    Unreached,
    /// The provider turned it away without acting on it.
    Rejected,
    /// The provider answered with a failure of its own. It may have acted, but does not bill.
    Failed,
    /// No answer came, or half of one. The provider may have acted, and may bill.
    Unknown,
    Served,
}

impl Fate {
    pub(crate) fn may_have_acted(self) -> bool {
        matches!(self, Self::Failed | Self::Unknown | Self::Served)
    }
}

/// One link of the attempt chain: a send, or a provider that was skipped.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub(crate) provider: Option<Arc<str>>,
    pub(crate) verdict: Verdict,
    pub(crate) fate: Fate,
    /// The send was dropped before its answer.
    pub(crate) abandoned: bool,
    pub(crate) status: Option<StatusCode>,
    pub(crate) wait: Duration,
    pub(crate) latency: Duration,
    pub(crate) usage: Option<Usage>,
    pub(crate) price: Option<Arc<Price>>,
}

impl Attempt {
    pub(crate) fn new(provider: Option<Arc<str>>, verdict: Verdict, fate: Fate) -> Self {
        Self {
            provider,
            verdict,
            fate,
            abandoned: false,
            status: None,
            wait: Duration::ZERO,
            latency: Duration::ZERO,
            usage: None,
            price: None,
        }
    }

    /// The provider's name, if a failover layer chose it.
    pub fn provider(&self) -> Option<&str> {
        self.provider.as_deref()
    }

    /// False if the provider was skipped without a request.
    pub fn was_sent(&self) -> bool {
        self.fate != Fate::NotSent
    }

    /// How the attempt went, or why the provider was skipped.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The provider's status, if it answered.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    /// The time spent in queues and backoff since the attempt before.
    pub fn wait(&self) -> Duration {
        self.wait
    }

    /// The time from sending to the verdict.
    pub fn latency(&self) -> Duration {
        self.latency
    }

    /// The tokens that the reply says were used.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// What the attempt cost. `None` where that is unknown, for want of a price or of a reply.
    pub fn cost(&self) -> Option<Money> {
        match self.fate {
            Fate::Unknown => None,
            Fate::Served => {
                let price = self.price.as_ref()?;
                let flat = (!price.counts_tokens()).then(Usage::default);
                Some(price.cost(self.usage.or(flat)?))
            }
            _ => Some(Money::ZERO),
        }
    }
}

impl fmt::Display for Attempt {
    /// One line for people, such as `openai rate_limited 429 in 12ms`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (provider, verdict) = (self.provider().unwrap_or("upstream"), self.verdict.as_str());
        if !self.was_sent() {
            return write!(f, "{provider} skipped ({verdict})");
        }
        write!(f, "{provider} {verdict}")?;
        if let Some(status) = self.status {
            write!(f, " {}", status.as_u16())?;
        }
        write!(f, " in {}ms", self.latency.as_millis())?;
        if !self.wait.is_zero() {
            write!(f, " after waiting {}ms", self.wait.as_millis())?;
        }
        match self.cost() {
            Some(cost) if cost > Money::ZERO => write!(f, " for {cost}"),
            _ => Ok(()),
        }
    }
}
