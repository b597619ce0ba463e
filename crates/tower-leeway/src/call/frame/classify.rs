//! Reaches the verdict on one attempt, reading as little of the body as that takes.

use std::time::SystemTime;

use http::{Response, StatusCode};
use http_body::Body as _;
use tokio::time::Instant;

use super::read_ahead::{BodyKind, read_ahead};
use super::{Classification, Exchange, Outcome, Outgoing, Refusal, Repeat, Reply};
use crate::call::advice::Advice;
use crate::call::body::{Body, BodyError};
use crate::call::report::{Delivery, Report, Source};
use crate::inspect::reading::transport::WasRedirected;
use crate::inspect::reading::transport::failed_to_connect;
use crate::inspect::reading::{ErrorKind, Expected, Reading, Verdict, is_event_stream};

/// A body up to this size has most likely come with its headers, and then needs no timer.
const SMALL_BYTES: u64 = 8 << 10;

#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub(super) sent: Instant,
    /// When the attempt is given up.
    pub(super) limit: Instant,
}

pub(super) fn error<E: 'static>(request: &Outgoing, error: E) -> Outcome<E> {
    #[cfg(any(feature = "client", feature = "reqwest"))]
    if crate::inspect::reading::transport::is_invalid_request(&error) {
        return unready(error);
    }
    let users_test = request
        .call
        .settings
        .hook(|hooks| hooks.connect_test.as_ref());
    let unreached = failed_to_connect(&error) || users_test.is_some_and(|test| test(&error));
    failure(
        error,
        if unreached {
            Delivery::Unreached
        } else {
            Delivery::Unknown
        },
    )
}

/// By tower's contract, a service that fails to become ready is finished.
pub(super) fn unready<E>(error: E) -> Outcome<E> {
    let mut outcome = failure(error, Delivery::NotSent);
    outcome.class.reading.forbids_retry = true;
    outcome
}

fn failure<E>(error: E, delivery: Delivery) -> Outcome<E> {
    let class = Classification::new(Source::Upstream, delivery, Reading::new(Verdict::Transient));
    Outcome::new(Reply::Error(error), class)
}

/// The outcome for a response, with a verdict yet to be reached.
pub(super) fn unclassified<E>(response: Response<Body>) -> Outcome<E> {
    let class = Classification::new(
        Source::Upstream,
        Delivery::Served,
        Reading::new(Verdict::Success),
    );
    Outcome::new(Reply::Response(response), class)
}

/// Reaches the verdict on a response, unless a layer of ours beneath has done so.
pub(super) async fn response<E>(request: &Outgoing, outcome: &mut Outcome<E>, timing: Timing) {
    let Exchange {
        reply: Reply::Response(response),
        class,
    } = &mut **outcome
    else {
        return;
    };
    let report = response.extensions_mut().remove::<Report>();
    if let Some(report) = report.filter(|report| report.record.is(&request.call.shared)) {
        *class = report.class;
        return;
    }
    if let Some(advice) = response.extensions_mut().remove::<Advice>() {
        *class = Refusal::from(advice).into();
        return;
    }

    let is_streamed = response.body().is_open() || response.body().tracker().is_some();
    let (status, headers) = (response.status(), response.headers());
    let kind = BodyKind {
        is_stream: is_streamed && status.is_success() && is_event_stream(headers),
        expected: request.expected_body().given(status, headers),
    };
    let body = response.body_mut();
    let is_small = || {
        body.size_hint()
            .exact()
            .is_some_and(|size| size <= SMALL_BYTES)
    };
    if !kind.is_stream && !request.call.settings.ignores_bodies && body.is_open() && is_small() {
        body.hold_if_ready();
    }
    // Boxed, so that calls which are still queueing do not carry it.
    let gave_up =
        response.body().is_open() && Box::pin(read_ahead(request, response, timing, kind)).await;
    (class.delivery, class.reading) = conclude(request, response, kind, gave_up);
    // The request may have taken effect, and only the page that it led to been turned away.
    if class.delivery == Delivery::Rejected
        && response.extensions().get::<WasRedirected>().is_some()
        && request.repeat() != Repeat::Anywhere
    {
        class.delivery = Delivery::Failed;
        if class.reading.verdict == Verdict::RateLimited {
            class.reading.verdict = Verdict::Transient;
        }
    }
    if class.reading.error_kind == Some(ErrorKind::BrokenReply) {
        explain_broken_reply(response.body_mut(), class, kind.expected);
    }
}

fn conclude(
    request: &Outgoing,
    response: &Response<Body>,
    kind: BodyKind,
    gave_up: bool,
) -> (Delivery, Reading) {
    let (status, headers, body) = (response.status(), response.headers(), response.body());
    let stream = body.tracker().filter(|_| kind.is_stream);
    let (expected, evidence) = match (status.is_success(), stream, body.whole()) {
        (false, ..) => (Expected::Anything, &body.held()[..]),
        (true, None, Some(whole)) => (kind.expected, &whole[..]),
        (true, ..) => (Expected::Anything, &[][..]),
    };
    let reader = request.call.reader();
    let mut reading = reader.read_expecting(expected, status, headers, evidence, SystemTime::now);

    let has_content = stream.is_some_and(|stream| stream.has_content);
    // Once there is content the reply belongs to the caller, whatever follows it, unless it was held.
    if has_content && !(body.is_broken() && request.wants_whole_reply()) {
        return (delivery_of(request, status, &reading), reading);
    }
    let error_event = stream.and_then(|stream| stream.failure.clone());
    // After content the request has taken effect, though its error may say that it was turned away.
    let error_event = error_event.filter(|_| !has_content || request.repeat() == Repeat::Anywhere);
    let is_broken = reading.verdict == Verdict::Success && (gave_up || body.is_broken());
    if let Some(failure) = error_event.or_else(|| is_broken.then(Reading::broken_reply)) {
        reading = Reading {
            quotas: reading.quotas,
            resource: reading.resource,
            ..failure
        };
    }
    match has_content {
        true => (Delivery::Unknown, reading),
        false => (delivery_of(request, status, &reading), reading),
    }
}

fn delivery_of(request: &Outgoing, status: StatusCode, reading: &Reading) -> Delivery {
    match (reading.verdict, reading.error_kind) {
        (Verdict::Success, _) => Delivery::Served,
        (_, Some(ErrorKind::BrokenReply)) => Delivery::Unknown,
        // Only a model server is taken at its word: other APIs say "server busy" of any failure.
        (_, Some(ErrorKind::ServerBusy | ErrorKind::ModelLoading)) if request.asks_for_answer() => {
            Delivery::Rejected
        }
        (Verdict::Transient, _) if status != StatusCode::TOO_MANY_REQUESTS => Delivery::Failed,
        _ => Delivery::Rejected,
    }
}

/// Gives the advice its cause, and keeps a model's broken answer from being taken for a whole one.
/// Another API's reply stays as it came, since that API may mean it so.
#[cold]
fn explain_broken_reply(body: &mut Body, class: &mut Classification, expected: Expected) {
    if expected == Expected::Answer && body.whole().is_some() {
        body.end_here(Some(BodyError::BROKEN));
    }
    let refusal = match body.error() {
        Some(error) => Refusal::broken_reply(error),
        None => Refusal::broken_reply(&BodyError::BROKEN.into()),
    };
    class.refusal = Some(Box::new(refusal));
}
