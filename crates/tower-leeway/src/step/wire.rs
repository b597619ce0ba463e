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

use super::arrival::Carried;
use super::judge::{self, Timing};
use super::shell::Replay;
use super::{Next, Outcome, Outgoing, Refusal, Repeat};
use crate::advice::Reason;
use crate::call::HandOff;
use crate::clock::{self, after, before};
use crate::monitor::AttemptSpan;
use crate::report::Fate;
use crate::{Body, Profile};

/// The inner service, and the means to make its requests.
pub(super) struct Wire<S, B> {
    /// With a body that can be sent only once. The lock spares both from having to be `Sync`.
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
            let deadline = request.deadline();
            match before(deadline, pin!(poll_fn(|cx| service.poll_ready(cx)))).await {
                Some(Err(error)) => return judge::unready(error),
                Some(Ok(())) if clock::now() < deadline => {}
                _ => return Refusal::deadline().into(),
            }
            // Checked here too, since a hedge and a retry may both have seen one send left.
            let Some(hand_off) = (request.call).hand_off(&request.leg, request.max_attempts())
            else {
                let cause = "It has had all of its attempts.";
                return Refusal::because(Reason::ProviderDown, cause).into();
            };
            let Some(mut built) = self.build(&mut request.head, &request.body, request.keep) else {
                hand_off.withdraw();
                let cause = "Its body can be sent only once.";
                return Refusal::because(Reason::BadRequest, cause).into();
            };
            if !ends_the_stack::<S>() {
                built
                    .extensions_mut()
                    .insert(Carried::of(request, hand_off.id));
            }
            (hand_off, service.call(built))
        };
        let mut limit = attempt_limit(request, hand_off.sent);
        let (span, mut outcome) = {
            let mut response = pin!(response);
            let span = AttemptSpan::new(request, &hand_off);
            loop {
                let outcome = match before(limit, pin!(span.over(response.as_mut()))).await {
                    Some(Ok(response)) => judge::unjudged(response.map(Body::new)),
                    Some(Err(error)) => judge::error(request, error),
                    // A layer beneath may be queueing the call, and times the real attempt itself.
                    None if limit < request.deadline() && hand_off.is_claimed() => {
                        limit = request.deadline();
                        continue;
                    }
                    None => timed_out(request, timing(&hand_off, limit)),
                };
                break (span, outcome);
            }
        };
        clock::expire();
        judge::response(request, &mut outcome, timing(&hand_off, limit)).await;
        // A stream that said nothing in time is closed, or it would run on and be billed unseen.
        let is_open = |response: &Response<Body>| response.body().is_open();
        if outcome.finding.fate == Fate::Unknown && outcome.response().is_some_and(is_open) {
            outcome = timed_out(request, timing(&hand_off, limit));
        }
        let index = hand_off.finish(|attempt| {
            attempt.verdict = outcome.finding.verdict();
            attempt.fate = outcome.finding.fate;
            attempt.status = outcome.response().map(Response::status);
        });
        span.end(&outcome, index.is_some());
        match index {
            Some(index) => note_usage(request, &mut outcome, index),
            None => request.adopt_inner_settings(),
        }
        outcome
    }
}

/// Whether no layer of ours can lie beneath `S`, so that the call need not be carried down.
#[cfg_attr(not(feature = "client"), expect(clippy::extra_unused_type_parameters))]
fn ends_the_stack<S: 'static>() -> bool {
    #[cfg(feature = "client")]
    return std::any::TypeId::of::<S>() == std::any::TypeId::of::<crate::HttpClient>();
    #[cfg(not(feature = "client"))]
    false
}

fn timing(hand_off: &HandOff<'_>, limit: Instant) -> Timing {
    let sent = hand_off.sent;
    Timing { sent, limit }
}

/// When to give up on an attempt that starts now.
fn attempt_limit(request: &Outgoing, now: Instant) -> Instant {
    let deadline = request.deadline();
    let timeout = request.limit(|limits| limits.attempt_timeout).or_else(|| {
        // Giving up early helps only where the call can then be sent again.
        let leg = &request.leg;
        let resendable = leg.may_be_resent() && request.repeat() == Repeat::Anywhere;
        resendable.then(|| request.profile().attempt_timeout())?
    });
    timeout.map_or(deadline, |timeout| after(now, timeout).min(deadline))
}

/// The outcome of an attempt that was given up at `timing.limit`.
pub(crate) fn timed_out<E>(request: &Outgoing, timing: Timing) -> Outcome<E> {
    let mut outcome = Outcome::from(match timing.limit >= request.deadline() {
        true => Refusal::deadline(),
        false => Refusal::because(Reason::TimedOut, "The service did not answer."),
    });
    outcome.finding.fate = Fate::Unknown;
    outcome.finding.hurried = timing.is_hurried(request);
    outcome
}

/// Has the reply's usage written into the attempt chain, where anybody could want it.
fn note_usage<E>(request: &Outgoing, outcome: &mut Outcome<E>, index: usize) {
    let wanted = request.profile() == Profile::Llm || request.leg.price.is_some();
    if wanted && request.is_billed_by_usage() && outcome.finding.fate == Fate::Served {
        let call = request.call.clone();
        outcome.on_end(move |usage| call.record().attempts[index].usage = usage);
    }
}
