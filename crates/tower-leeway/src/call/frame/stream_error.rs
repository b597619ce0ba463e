//! Ends a stream that breaks with an error event, since SDKs hide the cause of a body's error.
//!
//! It reads the stream that leaves the stack, which a translation may have put in another format
//! than the provider's.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http::header::CONTENT_LENGTH;
use http_body::{Body as HttpBody, Frame};
use tower::BoxError;

use super::{Outgoing, Refusal, Repeat};
use crate::call::advice::{AdviceTexts, Reason};
use crate::call::body::{Body, BodyError, ErrorEvent};
use crate::call::{Profile, events};
use crate::inspect::reading::is_encoded;
use crate::inspect::reading::{EventFramer, EventScanner, Reader, StreamFormat, is_event_stream};

type Polled = Option<Result<Frame<Bytes>, BoxError>>;

/// Has a model's event stream end with an error event if it breaks. With `keeps_error`, the body's
/// error still follows that event.
pub(super) fn end_with_event(request: &Outgoing, response: &mut Response<Body>, keeps_error: bool) {
    let headers = response.headers();
    let may_break = response.body().whole().is_none();
    if !may_break || !is_event_stream(headers) || is_encoded(headers) {
        return;
    }
    let (format, scanner) = match request.asks_for_answer() {
        true => (
            StreamFormat::of_path(request.head.uri.path()),
            EventScanner::for_answer(),
        ),
        false if request.call.profile() == Profile::Llm => (None, EventScanner::new()),
        false => return,
    };
    response.headers_mut().remove(CONTENT_LENGTH);
    *response.body_mut() = Body::new(Guarded {
        body: std::mem::take(response.body_mut()),
        framer: EventFramer::default(),
        scanner,
        format,
        has_error_event: false,
        texts: request.call.advice_texts(),
        is_repeatable: request.repeat() == Repeat::Anywhere,
        keeps_error,
        end: None,
    });
}

/// A stream that passes on only whole, well-formed events, so that one of ours can follow them.
struct Guarded {
    body: Body,
    framer: EventFramer,
    scanner: EventScanner,
    /// The format of the caller's endpoint, for a stream that breaks before it has shown its own.
    format: Option<StreamFormat>,
    has_error_event: bool,
    texts: AdviceTexts,
    is_repeatable: bool,
    keeps_error: bool,
    /// What follows the last bytes, once the inner body is done with.
    end: Option<Polled>,
}

impl Guarded {
    /// The stream's next bytes, which are none if it has ended.
    fn poll_bytes(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        loop {
            if let Some(event) = self.framer.next_event() {
                let progress = self.scanner.feed(&Reader::new(), &event);
                self.has_error_event |= progress.failure.is_some();
                return Poll::Ready(match progress.is_malformed {
                    true => self.break_off(BodyError::BROKEN.into()),
                    false => event,
                });
            }
            match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                Some(Ok(frame)) if frame.is_data() => {
                    self.framer.push(&frame.into_data().unwrap_or_default());
                }
                Some(Err(error)) => return Poll::Ready(self.break_off(error)),
                end => return Poll::Ready(self.finish(end)),
            }
        }
    }

    fn finish(&mut self, end: Polled) -> Bytes {
        let rest = self.framer.take_rest();
        self.scanner.feed(&Reader::new(), &rest);
        if self.scanner.is_unfinished() {
            return self.break_off(BodyError::CUT.into());
        }
        self.end = Some(end);
        rest
    }

    /// Closes the provider's stream, and returns the event that tells the caller why.
    fn break_off(&mut self, error: BoxError) -> Bytes {
        self.body = Body::empty();
        // The caller has the whole answer, or the provider's own account of what went wrong.
        if self.scanner.is_finished() || self.has_error_event {
            self.end = Some(None);
            return Bytes::new();
        }
        let refusal = Refusal::broken_reply(&error);
        let reason = if self.is_repeatable {
            refusal.reason
        } else {
            Reason::OutcomeUnknown
        };
        events::stream_broke(reason);
        let format =
            (self.scanner.format().or(self.format)).filter(|_| !self.framer.is_mid_event());
        self.end = Some((self.keeps_error || format.is_none()).then_some(Err(error)));
        let advice = self.texts.advise_with_cause(reason, None, refusal.cause);
        let response = advice.to_plain_response();
        let event = ErrorEvent::of_response(response.status(), response.body().held());
        let number = self.scanner.next_sequence_number();
        format.map_or_else(Bytes::new, |format| event.encode(format, number))
    }
}

impl HttpBody for Guarded {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let this = self.get_mut();
        if this.end.is_none() {
            let bytes = ready!(this.poll_bytes(cx));
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
        }
        Poll::Ready(this.end.as_mut().and_then(Option::take))
    }
}
