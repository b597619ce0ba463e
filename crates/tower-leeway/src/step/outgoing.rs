//! A request on its way down through the layers.

use std::hash::Hasher;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use http::request::Parts;
use tokio::time::{Instant, timeout_at};

use crate::call::{Allowance, Call, CallOptions, Limits, RUN_ID, Record, Settings};
use crate::clock::{self, after};
use crate::gate::Grant;
use crate::monitor::events;
use crate::reading::Reader;
use crate::tokens::{RequestFacts, Usage};
use crate::{Monitor, Price, Priority, Profile, endpoint, identity};

const MAX_ATTEMPTS: u32 = 5;
/// A larger body takes long enough to read for the time to have moved on.
const QUICK_TO_READ: usize = 16 << 10;
/// The guess at a reply's length where the request sets no cap.
const USUAL_OUTPUT_TOKENS: u64 = 1024;

#[derive(Clone)]
pub(crate) struct Outgoing {
    pub(crate) head: Parts,
    /// `None` for a body that is streamed, and so can be sent only once.
    pub(crate) body: Option<Bytes>,
    /// The fingerprint of the URI's origin, which several layers keep their state by.
    pub(crate) origin: u64,
    pub(crate) call: Call,
    pub(crate) started: Instant,
    pub(crate) settings: Settings,
    pub(crate) leg: Leg,
    pub(super) options: Option<Arc<CallOptions>>,
    pub(super) facts: OnceLock<RequestFacts>,
    pub(super) has_idempotency_key: bool,
    pub(super) is_inference: bool,
    pub(super) keep: bool,
}

/// What the layers above say about the attempt at hand.
#[derive(Clone, Debug, Default)]
pub(crate) struct Leg {
    pub(crate) provider: Option<Arc<str>>,
    pub(crate) price: Option<Arc<Price>>,
    #[cfg(feature = "ceilings")]
    pub(crate) ceilings: Option<Arc<crate::ceiling::Chosen>>,
    /// The allowance of the retry layer above, if there is one.
    pub(crate) retries: Option<Arc<Allowance>>,
    /// A place that the call has already waited for.
    pub(crate) grant: Option<Grant>,
    /// Other providers may have room, so come back with the [`Line`](crate::gate::Line) rather
    /// than wait in it.
    pub(crate) impatient: bool,
    /// How many more providers the call could go to after this one.
    pub(crate) fallbacks: u32,
}

impl Leg {
    /// Whether a layer above would act on a failure.
    pub(crate) fn may_be_resent(&self) -> bool {
        self.retries.is_some() || self.fallbacks > 0
    }
}

/// Where a request may go after an attempt that may have taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repeat {
    Anywhere,
    /// An idempotency key means something only to the provider that saw it.
    SameProvider,
    Never,
}

impl Outgoing {
    /// Leaves the request whole when it is sent, for a step that needs it afterwards.
    pub(crate) fn keep(&mut self) {
        self.keep = true;
    }

    /// The same call with another head and body.
    pub(crate) fn rewritten(&self, head: Parts, body: Option<Bytes>) -> Self {
        let same_body = body
            .as_ref()
            .zip(self.body.as_ref())
            .is_some_and(|(a, b)| same_bytes(a, b));
        Self {
            is_inference: asks_a_model(&head),
            origin: identity::origin_key(&head.uri),
            head,
            body,
            call: self.call.clone(),
            started: self.started,
            settings: self.settings.clone(),
            leg: self.leg.clone(),
            options: self.options_with_run(),
            facts: if same_body {
                self.facts.clone()
            } else {
                OnceLock::new()
            },
            has_idempotency_key: self.has_idempotency_key,
            keep: false,
        }
    }

    /// The options, naming the run if only a header does: that may not follow to another provider.
    fn options_with_run(&self) -> Option<Arc<CallOptions>> {
        let header = self.head.headers.get(RUN_ID);
        let Some(name) = header.filter(|_| self.options().run.is_none()) else {
            return self.options.clone();
        };
        let name = String::from_utf8_lossy(name.as_bytes());
        Some(Arc::new(self.options().clone().run(name)))
    }

    /// Takes on what layers beneath have added to the settings, such as a retry layer's attempt cap.
    pub(crate) fn adopt_inner_settings(&mut self) {
        if let Some(settings) = &self.call.record().settings {
            // Added to ours, not put in their place: a hedge's may come from layers above this one.
            self.settings.absorb(settings);
        }
    }

    /// The same request, to be sent only on spare quota.
    pub(crate) fn speculative(&self) -> Self {
        let options = self.options().clone().priority(Priority::SPECULATIVE);
        Self {
            options: Some(Arc::new(options)),
            ..self.clone()
        }
    }

    pub(crate) fn options(&self) -> &CallOptions {
        static NONE: CallOptions = CallOptions::new();
        self.options.as_deref().unwrap_or(&NONE)
    }

    pub(crate) fn profile(&self) -> Profile {
        self.settings.profile.unwrap_or_default()
    }

    pub(crate) fn monitor(&self) -> Option<&Monitor> {
        self.settings.monitor()
    }

    pub(crate) fn priority(&self) -> Priority {
        self.options().priority.unwrap_or_default()
    }

    pub(crate) fn reader(&self) -> &Reader {
        static BUILT_IN: Reader = Reader::new();
        self.settings
            .hook(|hooks| hooks.reader.as_ref())
            .unwrap_or(&BUILT_IN)
    }

    /// A limit as the caller set it, or else as the layers did.
    pub(crate) fn limit<T>(&self, get: impl Fn(&Limits) -> Option<T>) -> Option<T> {
        let own = self
            .options
            .as_ref()
            .and_then(|options| get(&options.limits));
        own.or_else(|| self.settings.hook(|hooks| get(&hooks.limits)))
    }

    /// The time for the whole call, if somebody chose it.
    pub(crate) fn chosen_time(&self) -> Option<Duration> {
        let options = self.options();
        let by_category = options.category.map(|category| {
            let set = self
                .settings
                .hook(|hooks| hooks.category_deadlines[category as usize]);
            set.unwrap_or(category.deadline())
        });
        (options.limits.deadline.or(by_category)).or_else(|| self.limit(|limits| limits.deadline))
    }

    pub(crate) fn deadline(&self) -> Instant {
        after(
            self.started,
            self.chosen_time().unwrap_or(self.profile().deadline()),
        )
    }

    pub(crate) fn max_attempts(&self) -> u32 {
        self.limit(|limits| limits.max_attempts)
            .map_or(MAX_ATTEMPTS, |attempts| attempts.max(1))
    }

    /// How many more times the call may be sent.
    pub(crate) fn sends_left(&self) -> u32 {
        self.max_attempts()
            .saturating_sub(self.call.recall(Record::sends))
    }

    /// Whether the call is to be refused where it would have to wait for room.
    pub(crate) fn fails_fast(&self) -> bool {
        self.priority() == Priority::SPECULATIVE
            || self.limit(|limits| limits.fail_fast) == Some(true)
    }

    /// Whether the caller has given this call less time or fewer attempts than others may have.
    #[cfg(feature = "cache")]
    pub(crate) fn has_own_limits(&self) -> bool {
        let options = self.options();
        options.limits != Limits::default() || options.category.is_some() || self.fails_fast()
    }

    /// How long the call may spend in queues and backoff, all told.
    pub(crate) fn max_wait(&self) -> Duration {
        let chosen =
            (self.limit(|limits| limits.max_wait)).or(self.limit(|limits| limits.deadline));
        chosen.unwrap_or(self.profile().max_wait())
    }

    /// The latest that a wait which starts now may end.
    pub(crate) fn wait_limit(&self, now: Instant) -> Instant {
        let left = self.max_wait().saturating_sub(self.call.record().waited);
        after(now, left).min(self.deadline())
    }

    /// Waits for `future` as long as the call may, and counts the time. `None` if that runs out.
    pub(crate) async fn wait<F: Future>(
        &self,
        cause: &'static str,
        future: Pin<&mut F>,
    ) -> Option<F::Output> {
        events::waiting(cause);
        let start = Instant::now();
        let output = timeout_at(self.wait_limit(start), future).await.ok();
        let waited = start.elapsed();
        self.call.record().waited += waited;
        events::waited(cause, waited, output.is_none());
        output
    }

    /// What the body says, read at most once.
    pub(crate) fn facts(&self) -> &RequestFacts {
        self.facts.get_or_init(|| match &self.body {
            Some(body) if !body.is_empty() => {
                let counting = self.settings.hook(|hooks| hooks.counting);
                let facts = RequestFacts::read_with(body, counting.unwrap_or_default());
                if body.len() > QUICK_TO_READ {
                    clock::expire();
                }
                facts
            }
            _ => RequestFacts::default(),
        })
    }

    /// The model named in the body or the path.
    pub(crate) fn model(&self) -> Option<&str> {
        let in_body = self.facts().model.clone().zip(self.body.as_ref());
        let quoted = in_body.and_then(|(span, body)| str::from_utf8(body.get(span)?).ok());
        let path = self.head.uri.path();
        (quoted.map(|quoted| quoted.trim_matches('"')))
            .or_else(|| path.get(endpoint::model_span(path)?))
    }

    /// The fingerprint of what a provider keeps its quotas per: origin, credentials and, for a
    /// language-model API, the model.
    pub(crate) fn quota_key(&self) -> u64 {
        identity::fingerprint(|hasher| {
            hasher.write_u64(self.origin);
            self.hash_quota_within_origin(hasher);
        })
    }

    pub(crate) fn hash_quota_within_origin(&self, hasher: &mut impl Hasher) {
        identity::hash_credentials(&self.head, hasher);
        if self.profile() == Profile::Llm {
            identity::hash_field(self.model().unwrap_or_default(), hasher);
        }
    }

    /// Feeds `hasher` which provider the request is for: its name, if it has one, and its origin.
    #[cfg(feature = "redis")]
    pub(crate) fn hash_provider(&self, hasher: &mut impl Hasher) {
        identity::hash_field(self.leg.provider.as_deref().unwrap_or_default(), hasher);
        identity::hash_origin(&self.head.uri, hasher);
    }

    /// The name that the caller gave to the run.
    pub(crate) fn run_name(&self) -> Option<&[u8]> {
        let named = self.options().run.as_deref().map(str::as_bytes);
        named.or_else(|| Some(self.head.headers.get(RUN_ID)?.as_bytes()))
    }

    /// Whether the request asks a language model for an answer.
    pub(crate) fn is_inference(&self) -> bool {
        self.is_inference
    }

    /// Whether usage in the reply is this call's. A GET may fetch a stored reply, usage and all.
    pub(crate) fn is_billed_by_usage(&self) -> bool {
        self.head.method == Method::POST && !endpoint::only_counts(self.head.uri.path())
    }

    /// The tokens that the request needs for certain, and the most that it is likely to use.
    /// Both are zero unless it is for a language model.
    pub(crate) fn expected_usage(&self) -> (Usage, Usage) {
        if !self.is_billed_by_usage() || (self.model().is_none() && !self.is_inference()) {
            return Default::default();
        }
        let estimate = self.facts().estimate;
        let with_output = |unstated| Usage {
            input: estimate.input,
            cached_input: 0,
            output: estimate.max_output.unwrap_or(unstated),
        };
        let guess = match endpoint::is_embedding(self.head.uri.path()) {
            true => 0,
            false => USUAL_OUTPUT_TOKENS,
        };
        (with_output(0), with_output(guess))
    }

    /// Whether a request that is unsafe to repeat may have taken effect at any attempt so far. The
    /// latest outcome cannot tell, as a retry may have been turned away after a failure.
    pub(crate) fn is_in_doubt(&self) -> bool {
        let has_acted = |attempt: &crate::Attempt| attempt.fate.may_have_acted();
        self.repeat() != Repeat::Anywhere && self.call.record().attempts.iter().any(has_acted)
    }

    pub(crate) fn repeat(&self) -> Repeat {
        let harmless = self.options().repeatable.unwrap_or_else(|| {
            self.head.method.is_idempotent()
                || match self.profile() {
                    Profile::Generic => false,
                    Profile::Llm => self.is_inference() && !self.facts().has_side_effects,
                    Profile::Search => self.head.method == Method::POST,
                }
        });
        match (harmless, self.has_idempotency_key) {
            (true, _) => Repeat::Anywhere,
            (false, true) => Repeat::SameProvider,
            (false, false) => Repeat::Never,
        }
    }
}

pub(super) fn asks_a_model(head: &Parts) -> bool {
    head.method == Method::POST && endpoint::is_inference(head.uri.path())
}

/// Whether the two are views of the same memory, which takes no comparing of contents.
pub(super) fn same_bytes(one: &Bytes, other: &Bytes) -> bool {
    one.as_ptr_range() == other.as_ptr_range()
}
