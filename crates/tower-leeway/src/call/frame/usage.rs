//! The tokens that a request is expected to use, and those that it turns out to have used.

use http::Method;

use super::{Exchange, Outcome, Outgoing, Reply};
use crate::call::Profile;
use crate::call::body::Scanner;
use crate::call::report::Delivery;
use crate::inspect::endpoint;
use crate::inspect::price::{Pricing, Recipient};
use crate::inspect::reading::is_encoded;
use crate::inspect::reading::{EventScanner, Reader, is_event_stream, is_json};
use crate::inspect::tokens::{
    Counting, Counts, ItemizedUsage, JsonUsage, RequestFacts, Unit, Usage, usage_in,
};

/// The guess at a reply's length where the request sets no cap.
const USUAL_OUTPUT_TOKENS: u64 = 1024;

/// For speech, which is priced by the character or the second, and often without usage in the reply.
const CHARACTERS_PER_TOKEN: u64 = 4;
const AUDIO_BYTES_PER_SECOND: u64 = 16_000;

/// A longer name is not a model's.
const MAX_MODEL_BYTES: usize = 256;

impl Outgoing {
    /// Whether usage in the reply is this call's. A GET may fetch a stored reply, usage and all.
    pub(crate) fn is_billed_by_usage(&self) -> bool {
        self.head.method == Method::POST && !self.path_kind().only_counts
    }

    /// Whether the request only lists models or counts tokens, which no provider charges for.
    pub(crate) fn is_free(&self) -> bool {
        let path = self.head.uri.path();
        let models = if self.call.profile() == Profile::Llm {
            "/models"
        } else {
            "/v1/models"
        };
        let lists_models = || {
            path.split_once(models)
                .is_some_and(|(_, rest)| rest.is_empty() || rest.starts_with('/'))
        };
        match self.head.method {
            Method::GET | Method::HEAD => lists_models(),
            Method::POST => self.path_kind().only_counts,
            _ => false,
        }
    }

    /// Whether anything bears out a path that may be a model's.
    pub(super) fn is_meant_for_a_model(&self) -> bool {
        let path = self.path_kind();
        let is_unread = self.content().is_none() || is_encoded(&self.head.headers);
        path.is_unmistakable
            // For a body that is streamed or still compressed, the profile or an API's root must do.
            || (is_unread && (path.is_at_root || self.call.profile() == Profile::Llm))
            || self.facts().has_prompt
            || self.priced_model().is_some()
    }

    /// Whether the request has a model do work, at a known endpoint or not.
    pub(crate) fn runs_a_model(&self) -> bool {
        let is_for_a_model = || self.facts().has_prompt || self.call.profile() == Profile::Llm;
        self.is_billed_by_usage()
            && (self.is_inference() || (self.priced_model().is_some() && is_for_a_model()))
    }

    /// The model named in the body, in a form or in the path.
    pub(crate) fn priced_model(&self) -> Option<&str> {
        let in_form =
            || str::from_utf8(self.content()?.get(self.facts().form_model.clone()?)?).ok();
        (self.model().or_else(in_form)).filter(|model| model.len() <= MAX_MODEL_BYTES)
    }

    /// Whether nothing in the request limits the length of its reply.
    pub(crate) fn has_uncapped_output(&self) -> bool {
        self.runs_a_model()
            && self.facts().estimate.max_output.is_none()
            && !endpoint::is_embedding(self.head.uri.path())
    }

    /// The tokens that the request needs for certain, and the most that it is likely to use.
    /// Both are zero unless it is for a language model.
    pub(crate) fn expected_usage(&self) -> (Usage, Usage) {
        let [certain, likely] =
            [0, USUAL_OUTPUT_TOKENS].map(|guess| self.usage_with(guess).summary());
        (certain, likely)
    }

    /// The request's input, and its cap on output or else `uncapped_output`.
    pub(crate) fn usage_with(&self, uncapped_output: u64) -> ItemizedUsage {
        if !self.runs_a_model() {
            return ItemizedUsage::of(Counts::default());
        }
        let estimate = self.facts().estimate;
        let output = match self.has_uncapped_output() {
            true => uncapped_output,
            false => estimate.max_output.unwrap_or(0),
        };
        self.estimate_of(estimate.input, output)
    }

    /// What is charged if the reply is whole and says nothing of its usage.
    pub(crate) fn likely_usage(&self) -> ItemizedUsage {
        self.usage_with(USUAL_OUTPUT_TOKENS)
    }

    /// What is charged if no reply comes. A provider stops a stream that nobody reads, but may
    /// finish and bill any other reply.
    pub(crate) fn unanswered_usage(&self) -> ItemizedUsage {
        match self.runs_a_model() && self.facts().streams {
            true => self.estimate_of(self.facts().estimate.input, 0),
            false => self.likely_usage(),
        }
    }

    /// The same as [`likely_usage`](Self::likely_usage), with the input counted closely.
    fn streamed_usage(&self) -> ItemizedUsage {
        let counting = self.call.settings.hook(|hooks| hooks.counting);
        let likely = self.likely_usage();
        match self.content() {
            Some(body)
                if self.runs_a_model() && counting.unwrap_or_default() == Counting::Estimate =>
            {
                let input = RequestFacts::count_input_closely(body);
                self.estimate_of(input, likely.summary().output)
            }
            _ => likely,
        }
    }

    fn estimate_of(&self, input: u64, output: u64) -> ItemizedUsage {
        let facts = self.facts();
        let upload = facts.form_model.as_ref().and(self.content());
        let upload_bytes = upload.map_or(0, |body| body.len() as u64);
        let mut usage = ItemizedUsage::of(Counts::of([
            (facts.hints.cache_write.unwrap_or(Unit::Input), input),
            (Unit::Output, output),
            (Unit::Character, input.saturating_mul(CHARACTERS_PER_TOKEN)),
            (
                Unit::AudioSecond,
                upload_bytes.div_ceil(AUDIO_BYTES_PER_SECOND),
            ),
        ]));
        (usage.terms, usage.is_estimate) = (facts.hints.terms, true);
        usage
    }

    /// The prices that the layers above have given for this attempt.
    pub(crate) fn pricing(&self) -> Option<Pricing> {
        let attempt = &self.call.attempt;
        (attempt.price.is_some() || attempt.prices.is_some()).then(|| Pricing {
            price: attempt.price.clone(),
            list: attempt.prices.clone(),
            to: Recipient {
                uri: self.head.uri.clone(),
                provider: attempt.provider_name().cloned(),
            },
            model: (self.priced_model().filter(|_| self.runs_a_model())).map(Into::into),
        })
    }
}

impl<E> Outcome<E> {
    /// Runs `hook` with the reply's usage, if it states any, once the body has ended or is dropped.
    /// That is at once for a reply that is already whole. The usage is as the provider's rate limits
    /// count it; the attempt chain has all that is billed.
    pub(crate) fn on_end(&mut self, hook: impl FnOnce(Option<Usage>) + Send + Sync + 'static) {
        if let Some(usage) = self.class.usage {
            return hook(Some(usage.for_rate_limits()));
        }
        self.on_itemized_end(|usage| {
            let stated = usage.filter(|usage| !usage.is_estimate);
            hook(stated.map(|usage| usage.summary().for_rate_limits()));
        });
    }

    /// The same with every detail, and with an estimate for a stream that stated no usage.
    fn on_itemized_end(
        &mut self,
        hook: impl FnOnce(Option<&ItemizedUsage>) + Send + Sync + 'static,
    ) {
        let Exchange { reply, class } = &mut **self;
        let Reply::Response(response) = reply else {
            return hook(None);
        };
        // A scanner would find nothing in compressed bytes, and take the stream for stalled.
        let is_plain = !is_encoded(response.headers());
        let events = is_plain && is_event_stream(response.headers());
        let json = is_plain && is_json(response.headers());
        let body = response.body_mut();
        if !body.is_open() {
            let usage = match body.tracker() {
                Some(tracker) if !matches!(tracker.scanner, Scanner::Nothing) => tracker.usage(),
                _ if events => {
                    let mut scanner = EventScanner::new();
                    scanner.feed(&Reader::new(), body.held());
                    scanner.usage().or_else(|| scanner.estimate())
                }
                _ => json.then(|| usage_in(body.held())).flatten(),
            };
            // Kept so that the layers above need not scan the body again.
            let stated = usage.as_ref().filter(|usage| !usage.is_estimate);
            class.usage = stated.map(ItemizedUsage::summary);
            return hook(usage.as_ref());
        }
        let held = body.held().clone();
        let tracker = body.tracker_mut();
        if matches!(tracker.scanner, Scanner::Nothing) && (events || json) {
            tracker.scanner = match events {
                true => Scanner::events(Reader::new()),
                false => Scanner::Json(JsonUsage::default()),
            };
            tracker.catch_up(&held);
        }
        tracker.on_end(hook);
    }
}

/// Has what the attempt used and cost written into the attempt chain. The report, the monitor and
/// the budgets all read it from there, so they agree.
pub(super) fn note_usage<E>(request: &Outgoing, outcome: &mut Outcome<E>, index: usize) {
    if !outcome.class.delivery.may_be_billed() {
        return;
    }
    let pricing = request.pricing().filter(|_| !request.is_free());
    if pricing.is_none() && request.call.profile() != Profile::Llm {
        return;
    }
    let headers = outcome.response().map(http::Response::headers);
    let fallback = match outcome.class.delivery {
        Delivery::Unknown => request.unanswered_usage(),
        _ if headers.is_some_and(is_event_stream) => request.streamed_usage(),
        _ => request.likely_usage(),
    };
    let call = request.call.shared.clone();
    let note = move |usage: Option<&ItemizedUsage>| {
        // An estimate needs a request for a model.
        let is_usable = |usage: &&ItemizedUsage| !usage.is_estimate || fallback.is_estimate;
        let mut usage = usage.filter(is_usable).unwrap_or(&fallback).clone();
        usage.complete_from(&fallback);
        let cost = pricing.and_then(|pricing| pricing.cost(&usage));
        call.lock().attempts[index].charge(&usage, cost);
    };
    match request.is_billed_by_usage() {
        true => outcome.on_itemized_end(note),
        false => note(None),
    }
}
