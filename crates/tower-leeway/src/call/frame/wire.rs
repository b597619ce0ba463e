//! The bottom edge of a service: one send through the inner service.

use std::future::poll_fn;
use std::pin::pin;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body as HttpBody;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{BoxError, Service};

use super::classify::{self, Timing};
use super::shell::Replay;
use super::usage::note_usage;
use super::{CallContext, Next, Outcome, Outgoing, Refusal, Repeat, Reply};
use crate::call::HandOff;
use crate::call::advice::Reason;
use crate::call::body::Body;
use crate::call::readiness::poll_inner;
use crate::call::report::Delivery;
use crate::call::spans::AttemptSpan;
use crate::inspect::reading::transport::TransportCause;
use crate::util::clock::{after, before};

/// An attempt is taken to hang when it has lasted this many times as long as any lately has.
pub(crate) const FAR_PAST_USUAL: u32 = 3;

/// The inner service, and the means to make its requests.
pub(super) struct Wire<S, B> {
    /// The service, and the request's body if that can be sent only once. The lock spares both from having to be `Sync`.
    service: Mutex<(S, Option<B>)>,
    rebuild: Option<fn(Bytes) -> B>,
}

impl<S, B> Wire<S, B> {
    /// Also returns the body, if it is to be collected.
    #[inline]
    pub(super) fn new(inner: S, body: B, replay: Option<Replay<B>>) -> (Self, Option<Body>) {
        let (once, unread) = match &replay {
            Some(replay) => (None, Some((replay.open)(body))),
            None => (Some(body), None),
        };
        let wire = Self {
            service: Mutex::new((inner, once)),
            rebuild: replay.map(|replay| replay.rebuild),
        };
        (wire, unread)
    }

    #[inline]
    fn build(&self, head: &mut Parts, body: &Option<Bytes>, keep: bool) -> Option<Request<B>> {
        let body = match body.clone().zip(self.rebuild) {
            Some((bytes, rebuild)) => rebuild(bytes),
            None => self.service.lock().1.take()?,
        };
        let mut built = Request::new(body);
        *built.method_mut() = head.method.clone();
        *built.uri_mut() = head.uri.clone();
        *built.version_mut() = head.version;
        if keep {
            built.headers_mut().clone_from(&head.headers);
            built.extensions_mut().clone_from(&head.extensions);
        } else {
            std::mem::swap(built.headers_mut(), &mut head.headers);
            std::mem::swap(built.extensions_mut(), &mut head.extensions);
        }
        Some(built)
    }
}

impl<S, B, R> Next for Wire<S, B>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send + 'static,
    B: Send + 'static,
    R: HttpBody + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Error = S::Error;

    async fn send(&self, request: &mut Outgoing) -> Outcome<S::Error> {
        // In a block, so that the future keeps no room for the service or the request.
        let (hand_off, response) = {
            let mut service = self.service.lock().0.clone();
            let deadline = request.call.deadline();
            let ready = poll_fn(|cx| poll_inner(|| service.poll_ready(cx)));
            let ready = before(deadline, pin!(ready)).await;
            let now = Instant::now();
            match ready {
                Some(Err(error)) => return classify::unready(error),
                Some(Ok(())) if now < deadline => {}
                _ => return Refusal::deadline().into(),
            }
            // Checked here too, since a hedge and a retry may both have seen one send left.
            let Some(hand_off) = request.call.shared.hand_off(
                &request.call.attempt,
                request.call.max_attempts(),
                now,
            ) else {
                let cause = "It has had all of its attempts.";
                return Refusal::because(Reason::ProviderDown, cause)
                    .by("max_attempts")
                    .into();
            };
            let Some(mut built) = self.build(&mut request.head, &request.body, request.keep) else {
                hand_off.withdraw();
                let cause = "Its body can be sent only once.";
                return Refusal::because(Reason::BadRequest, cause).into();
            };
            built
                .extensions_mut()
                .insert(CallContext::for_send(request, &hand_off));
            (hand_off, service.call(built))
        };
        let mut limit = attempt_limit(request, hand_off.sent);
        let (span, mut outcome) = {
            let mut response = pin!(response);
            let span = AttemptSpan::new(request, &hand_off);
            loop {
                let outcome = match before(limit, pin!(span.over(response.as_mut()))).await {
                    Some(Ok(response)) => classify::unclassified(response.map(Body::new)),
                    Some(Err(error)) => classify::error(request, error),
                    // A layer beneath may be queueing the call, and times the real attempt itself.
                    None if limit < request.call.deadline() && hand_off.is_claimed() => {
                        limit = request.call.deadline();
                        continue;
                    }
                    None => timed_out(request, limit),
                };
                break (span, outcome);
            }
        };

        classify::response(request, &mut outcome, timing(&hand_off, limit)).await;
        // A stream that said nothing in time is closed, or it would run on and be billed unseen.

        if outcome.class.delivery == Delivery::Unknown && outcome.is_open() {
            outcome = timed_out(request, limit);
        }
        if outcome.class.turned_away().is_some() {
            hand_off.withdraw();
            span.end(&outcome, false);
            request.call.adopt_inner_settings();
            return outcome;
        }
        let index = hand_off.finish(|attempt| {
            attempt.verdict = outcome.class.verdict();
            attempt.delivery = outcome.class.delivery;
            attempt.status = outcome.response().map(Response::status);
            if let Reply::Error(error) = &outcome.reply {
                attempt.transport_cause = Some(TransportCause::of(error));
            }
        });
        span.end(&outcome, index.is_some());
        if let (Some(index), Reply::Error(_)) = (index, &outcome.reply) {
            let attempt = request.call.record().attempts[index].clone();
            crate::call::events::connection_failed(&attempt);
        }
        match index {
            Some(index) => note_usage(request, &mut outcome, index),
            None => request.call.adopt_inner_settings(),
        }
        outcome
    }
}

fn timing(hand_off: &HandOff<'_>, limit: Instant) -> Timing {
    let sent = hand_off.sent;
    Timing { sent, limit }
}

/// When to give up on an attempt that starts now.
fn attempt_limit(request: &Outgoing, now: Instant) -> Instant {
    let (call, deadline) = (&request.call, request.call.deadline());
    if let Some(timeout) = call.limit(|limits| limits.attempt_timeout) {
        return after(now, timeout).min(deadline);
    }
    let Some(default) = call
        .profile()
        .attempt_timeout()
        .filter(|_| call.attempt.may_be_resent())
    else {
        return deadline;
    };
    let timeout = default.max(call.attempt.usual_time.unwrap_or_default() * FAR_PAST_USUAL);
    // The attempt may be billed, so it is given up only for another that will have as long.
    let leaves_time = after(now, timeout * 2) <= deadline;
    match leaves_time && request.repeat() == Repeat::Anywhere && call.sends_left() > 0 {
        true => now + timeout,
        false => deadline,
    }
}

/// The outcome of an attempt that was given up at `limit`.
pub(crate) fn timed_out<E>(request: &Outgoing, limit: Instant) -> Outcome<E> {
    let mut outcome = Outcome::from(match limit >= request.call.deadline() {
        true => Refusal::deadline(),
        false => {
            Refusal::because(Reason::TimedOut, "The service did not answer.").by("attempt_timeout")
        }
    });
    outcome.class.delivery = Delivery::Unknown;

    outcome
}
