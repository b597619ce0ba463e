//! Reads as much of a response's body as its verdict needs, and sets the timers for the rest.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response};
use http_body::Body as _;
use tokio::time::Instant;

use super::Outgoing;
use super::classify::Timing;
use crate::call::body::{Body, BodyError, BodyTimeouts, Scanner};
use crate::call::{Call, Profile};
use crate::inspect::reading::is_encoded;
use crate::inspect::reading::{Expected, StreamFormat, is_json};
use crate::util::clock::after;

/// How much of an error's body is read for the verdict.
const MAX_ERROR_BYTES: usize = 64 << 10;
/// How much of a success is held back while it may yet turn out to be an error.
const MAX_HELD_BYTES: usize = 1 << 20;
/// How much is held back for a call that wants whole replies: about 100,000 events of a chat stream.
const MAX_WHOLE_BYTES: usize = 32 << 20;
/// How long a body that should follow its headers at once is waited for.
const BODY_TIME: Duration = Duration::from_secs(2);
/// The same for JSON of unknown length from an arbitrary API, which may be an endless feed.
const FEED_TIME: Duration = Duration::from_millis(100);
/// How long the opening events of a stream are held back, unless a first-content timeout is set.
const OPENING_TIME: Duration = Duration::from_secs(10);

/// What is known of a response's body before any of it is read.
#[derive(Clone, Copy)]
pub(super) struct BodyKind {
    /// It is a successful event stream that is read as it comes.
    pub(super) is_stream: bool,
    pub(super) expected: Expected,
}

impl Outgoing {
    /// Whether the request is known to ask a language model for an answer. Most paths are not enough,
    /// since a chat app has a `/messages` too. A local server needs no model's name.
    pub(super) fn asks_for_answer(&self) -> bool {
        let is_for_completions = || self.head.uri.path().ends_with("/completions");
        self.is_inference() && (is_for_completions() || self.model().is_some())
    }

    /// Whether the reply is held back until it is complete.
    pub(super) fn wants_whole_reply(&self) -> bool {
        self.call.limit(|limits| limits.whole_replies) == Some(true)
            && !self.call.settings.ignores_bodies
            && self.asks_for_answer()
    }

    /// What the body of a success must be for this request.
    pub(super) fn expected_body(&self) -> Expected {
        match self.head.method {
            _ if self.call.settings.ignores_bodies => Expected::Anything,
            Method::HEAD => Expected::Anything,
            Method::GET => Expected::Document,
            Method::POST if self.call.profile() == Profile::Search => Expected::Document,
            Method::POST if self.asks_for_answer() => Expected::Answer,
            _ => Expected::CompleteOrEmpty,
        }
    }
}

/// A note in the call's record, which holds while a reply that has begun is read to its end.
#[derive(Clone)]
struct Receiving(Weak<()>);

impl Call {
    /// Whether an attempt is holding back a reply that has begun to come. However long that takes,
    /// the provider does not hang, and a second attempt would only be a second bill.
    pub(crate) fn is_receiving(&self) -> bool {
        let record = self.record();
        let note = record.notes.get::<Receiving>();
        note.is_some_and(|Receiving(held)| held.strong_count() > 0)
    }
}

/// Reads the start of an open body, or all of it for a call that wants whole replies. Returns
/// whether the attempt's time ran out before any content came.
pub(super) async fn read_ahead(
    request: &Outgoing,
    response: &mut Response<Body>,
    timing: Timing,
    kind: BodyKind,
) -> bool {
    set_scanner_and_timers(request, response, timing, kind);
    if read_start(request, response, timing, kind).await {
        return true;
    }
    if response.status().is_success() && request.wants_whole_reply() {
        let receiving = Arc::new(());
        request
            .call
            .record()
            .notes
            .insert(Receiving(Arc::downgrade(&receiving)));
        read_whole(response.body_mut()).await;
    }
    if response.body().is_open() && is_json(response.headers()) {
        check_end_of_json(request, response.body_mut(), kind.expected);
    }
    false
}

fn set_scanner_and_timers(
    request: &Outgoing,
    response: &mut Response<Body>,
    timing: Timing,
    kind: BodyKind,
) {
    let call = &request.call;
    let idle = call.limit(|limits| limits.idle_timeout);
    let first_content = call.limit(|limits| limits.first_content_timeout);
    // A stream that is held back must not be silent for ever, whatever the profile.
    let profile = if request.wants_whole_reply() {
        Profile::Llm
    } else {
        call.profile()
    };
    let timeouts = BodyTimeouts {
        first_content: (first_content.filter(|_| kind.is_stream))
            .map(|time| after(timing.sent, time)),
        idle: idle.or(profile.idle_timeout()),
        // A long download or a healthy stream is not cut by a deadline that nobody chose.
        end: call.chosen_time().map(|_| call.deadline()),
    };
    let is_watched = kind.is_stream && !call.settings.ignores_bodies;
    let is_readable = is_watched && !is_encoded(response.headers());
    if is_watched || timeouts != BodyTimeouts::default() {
        let body = response.body_mut();
        let held = body.held().clone();
        let tracker = body.tracker_mut();
        tracker.timeouts = timeouts;
        if is_readable && matches!(tracker.scanner, Scanner::Nothing) {
            tracker.scanner = match kind.expected {
                Expected::Answer => Scanner::answer(call.reader().clone()),
                _ => Scanner::events(call.reader().clone()),
            };
            tracker.catch_up(&held);
        }
    }
}

/// Reads an error, a short JSON reply, or a stream up to its first content. Returns whether the
/// attempt's time ran out first.
async fn read_start(
    request: &Outgoing,
    response: &mut Response<Body>,
    timing: Timing,
    BodyKind { is_stream, .. }: BodyKind,
) -> bool {
    let Some((max_bytes, time)) = limits_of_start(request, response, is_stream) else {
        return false;
    };
    let limit = after(Instant::now(), time).min(timing.limit);
    let is_success = response.status().is_success();
    // Unless it is asked for events, Gemini streams a JSON array.
    let streams_array =
        StreamFormat::of_path(request.head.uri.path()) == Some(StreamFormat::Gemini);
    let enough = |body: &Body, chunk: &Bytes| match body.tracker().filter(|_| is_stream) {
        Some(tracker) => tracker.has_content || tracker.failure.is_some(),
        None => is_success && streams_array && body.held().is_empty() && chunk.starts_with(b"["),
    };
    let body = response.body_mut();
    body.read_ahead(max_bytes, limit, enough).await;
    // Some providers send their 200 at once, and then blanks until the answer or an error.
    let is_blank = |bytes: &Bytes| bytes.trim_ascii_start().is_empty();
    let is_unanswered = is_success && !is_stream && body.is_open() && is_blank(body.held());
    if is_unanswered
        && request.call.profile() == Profile::Llm
        && request.call.attempt.may_be_resent()
    {
        let begun = |_: &Body, chunk: &Bytes| !is_blank(chunk);
        body.read_ahead(max_bytes, timing.limit, begun).await;
        if is_blank(body.held()) {
            return body.is_open() && Instant::now() >= timing.limit;
        }
        if !(streams_array && body.held().trim_ascii_start().starts_with(b"[")) {
            let limit = after(Instant::now(), time).min(timing.limit);
            body.read_ahead(max_bytes, limit, |_, _| false).await;
        }
    }
    let is_silent = is_stream && body.tracker().is_some_and(|tracker| !tracker.has_content);
    is_silent && body.is_open() && Instant::now() >= timing.limit
}

/// How many bytes of the body to read before the verdict, and for how long.
fn limits_of_start(
    request: &Outgoing,
    response: &Response<Body>,
    is_stream: bool,
) -> Option<(usize, Duration)> {
    let (call, status) = (&request.call, response.status());
    if call.settings.ignores_bodies {
        return None;
    }
    if status.as_u16() >= 400 {
        return Some((MAX_ERROR_BYTES, BODY_TIME));
    }
    if is_stream && request.wants_whole_reply() {
        return Some((MAX_HELD_BYTES, Duration::MAX));
    }
    if is_stream {
        let chosen = call.limit(|limits| limits.first_content_timeout);
        let is_for_model = call.profile() == Profile::Llm || request.asks_for_answer();
        let time = chosen.or(is_for_model.then_some(OPENING_TIME));
        return Some((
            MAX_HELD_BYTES,
            time.filter(|_| call.attempt.may_be_resent())?,
        ));
    }
    let size = response.body().size_hint();
    let is_short_json =
        status.is_success() && is_json(response.headers()) && size.lower() <= MAX_HELD_BYTES as u64;
    let may_be_feed = size.exact().is_none() && call.profile() == Profile::Generic;
    let time = if may_be_feed { FEED_TIME } else { BODY_TIME };
    is_short_json.then_some((MAX_HELD_BYTES, time))
}

/// Reads a model's answer to its end, for as long as the body's own timers allow. Past the size limit
/// the body is left open, and the caller gets it as it comes.
async fn read_whole(body: &mut Body) {
    let from_now = |time| after(Instant::now(), time);
    let has_failed = |body: &Body| {
        body.tracker()
            .is_some_and(|tracker| tracker.failure.is_some())
    };
    let is_finished = |body: &Body| body.tracker().is_some_and(|tracker| tracker.is_finished());
    let is_decided = |body: &Body| has_failed(body) || is_finished(body);
    if !is_decided(body) {
        body.read_ahead(MAX_WHOLE_BYTES, from_now(Duration::MAX), |body, _| {
            is_decided(body)
        })
        .await;
    }
    if has_failed(body) {
        // An error before any content is the provider's reply, and stays whole.
        if body.tracker().is_some_and(|tracker| tracker.has_content) {
            body.end_here(Some(BodyError::BROKEN));
        }
    } else if is_finished(body) {
        // Only the usage and a closing event are left, which are not worth paying twice for.
        body.read_ahead(MAX_WHOLE_BYTES, from_now(BODY_TIME), |_, _| false)
            .await;
        if body.is_broken() && is_finished(body) {
            body.end_here(None);
        }
    }
}

/// JSON that is too long or slow to hold back ends in an error if it turns out to be cut short, so
/// that no cache keeps it.
fn check_end_of_json(request: &Outgoing, body: &mut Body, expected: Expected) {
    let expected = match expected {
        Expected::Anything => return,
        // A feed, such as a watch of Kubernetes, may end without having had anything to report.
        Expected::Document if request.call.profile() == Profile::Generic => {
            Expected::CompleteOrEmpty
        }
        expected => expected,
    };
    let held = body.held().clone();
    body.tracker_mut().expect_json(expected, &held);
}
