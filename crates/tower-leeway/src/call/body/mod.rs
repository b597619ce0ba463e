//! The one body type that every layer answers with.

mod erased;
mod error;
mod error_event;
mod tracker;

#[cfg(test)]
mod tests;

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::Full;
use sync_wrapper::SyncWrapper;
use tokio::time::Instant;
use tower::BoxError;

use crate::util::clock::before;
use erased::Erased;
pub use error::BodyError;
pub(crate) use error_event::ErrorEvent;
pub(crate) use tracker::{BodyTimeouts, Scanner, Tracker};

type Stream = Pin<Box<dyn HttpBody<Data = Bytes, Error = BoxError> + Send>>;

/// An HTTP body: bytes, a stream, or both. It is `Send + Sync`, and keeps trailers and size hints.
///
/// Every layer responds with this type, however many are stacked. It also serves as the request
/// body where your own does not implement `From<Bytes>`.
///
/// ```
/// use http_body_util::BodyExt;
/// use tower_leeway::Body;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let body = Body::new(String::from("any other body"));
/// assert_eq!(body.collect().await?.to_bytes(), "any other body");
/// # Ok(()) }
/// ```
#[derive(Default)]
pub struct Body {
    /// Taken from the source and not yet delivered.
    held: Bytes,
    rest: Rest,
    tracker: Option<Box<Tracker>>,
}

/// What follows the held bytes.
#[derive(Default)]
enum Rest {
    #[default]
    Nothing,
    /// The hint is a copy because the stream need not be `Sync`.
    Stream(SyncWrapper<Stream>, SizeHint),
    Trailers(Box<HeaderMap>),
    Error(BoxError),
}

impl Body {
    /// Wraps any other body. A `Body` is returned as it is.
    pub fn new<B>(body: B) -> Self
    where
        B: HttpBody + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let mut body = body;
        let any: &mut dyn Any = &mut body;
        if let Some(ours) = any.downcast_mut::<Self>() {
            return std::mem::take(ours);
        }
        if let Some(full) = any.downcast_mut::<Full<Bytes>>() {
            return match Pin::new(full).poll_frame(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default().into(),
                _ => Self::empty(),
            };
        }
        if body.is_end_stream() {
            return Self::empty();
        }
        let hint = body.size_hint();
        let stream = Erased { body };
        Self {
            rest: Rest::Stream(SyncWrapper::new(Box::pin(stream)), hint),
            ..Self::default()
        }
    }

    /// A body with no bytes.
    pub fn empty() -> Self {
        Self::default()
    }

    /// The bytes read ahead and not yet delivered.
    pub(crate) fn held(&self) -> &Bytes {
        &self.held
    }

    /// All of the body, if it has arrived intact and has no trailers.
    pub(crate) fn whole(&self) -> Option<&Bytes> {
        matches!(self.rest, Rest::Nothing).then_some(&self.held)
    }

    pub(crate) fn take_whole(&mut self) -> Option<Bytes> {
        self.whole()?;
        Some(std::mem::take(&mut self.held))
    }

    /// Whether more may still come from the peer.
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.rest, Rest::Stream(..))
    }

    /// Whether reading ahead met an error.
    pub(crate) fn is_broken(&self) -> bool {
        self.error().is_some()
    }

    /// The error that reading ahead met.
    pub(crate) fn error(&self) -> Option<&BoxError> {
        match &self.rest {
            Rest::Error(error) => Some(error),
            _ => None,
        }
    }

    /// Ends the body after the bytes that it holds, with `error` if there is one.
    pub(crate) fn end_here(&mut self, error: Option<BodyError>) {
        self.rest = error.map_or(Rest::Nothing, |error| Rest::Error(error.into()));
        if let Some(tracker) = &mut self.tracker {
            tracker.finish();
        }
    }

    pub(crate) fn tracker(&self) -> Option<&Tracker> {
        self.tracker.as_deref()
    }

    pub(crate) fn tracker_mut(&mut self) -> &mut Tracker {
        self.tracker.get_or_insert_default()
    }

    /// Reads ahead until the end, `max_bytes`, `limit`, or a chunk that is `enough`.
    /// The reader later gets the same bytes, trailers and error.
    pub(crate) async fn read_ahead(
        &mut self,
        max_bytes: usize,
        limit: Instant,
        mut enough: impl FnMut(&Self, &Bytes) -> bool,
    ) {
        // Most bodies come in one chunk, which is then never copied. Later ones are copied at once,
        // since a small chunk can keep a connection's whole buffer alive.
        let mut joined = Vec::new();
        let mut size = self.held.len();
        let reading = poll_fn(|cx| {
            while size <= max_bytes {
                let Some(chunk) = ready!(self.poll_chunk(cx)) else {
                    break;
                };
                size += chunk.len();
                let done = enough(self, &chunk);
                if self.held.is_empty() {
                    self.held = chunk;
                } else {
                    if joined.is_empty() {
                        joined.extend_from_slice(&self.held);
                    }
                    joined.extend_from_slice(&chunk);
                }
                if done {
                    break;
                }
            }
            Poll::Ready(())
        });
        before(limit, pin!(reading)).await;
        if !joined.is_empty() {
            self.held = joined.into_boxed_slice().into();
        }
    }

    /// Makes the body whole if it is one chunk that is ready now, with its end. It never waits.
    pub(crate) fn hold_if_ready(&mut self) {
        let cx = &mut Context::from_waker(Waker::noop());
        if self.held.is_empty()
            && let Poll::Ready(Some(first)) = self.poll_chunk(cx)
        {
            self.held = match self.poll_chunk(cx) {
                Poll::Ready(Some(second)) => [first, second].concat().into(),
                _ => first,
            };
        }
    }

    /// The stream's next bytes. `None` means that `rest` now says how it ended.
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let Rest::Stream(stream, hint) = &mut self.rest else {
            return Poll::Ready(None);
        };
        let stream = stream.get_mut();
        let (chunk, mut end) = match stream.as_mut().poll_frame(cx) {
            Poll::Ready(Some(Ok(frame))) => match frame.into_data() {
                Ok(chunk) => {
                    *hint = stream.size_hint();
                    (Some(chunk), stream.is_end_stream().then_some(Rest::Nothing))
                }
                Err(frame) => {
                    let trailers = frame.into_trailers().unwrap_or_default();
                    (None, Some(Rest::Trailers(Box::new(trailers))))
                }
            },
            Poll::Ready(Some(Err(error))) => (None, Some(Rest::Error(error))),
            Poll::Ready(None) => (None, Some(Rest::Nothing)),
            Poll::Pending => (None, None),
        };
        if let Some(tracker) = &mut self.tracker {
            let error = match end {
                Some(Rest::Nothing) => tracker.check_end(chunk.as_ref()),
                Some(_) => None,
                None => tracker.check_progress(chunk.as_ref(), cx),
            };
            end = error.map(|error| Rest::Error(error.into())).or(end);
        }
        let Some(end) = end else {
            return chunk.map_or(Poll::Pending, |chunk| Poll::Ready(Some(chunk)));
        };
        self.rest = end;
        if let Some(tracker) = &mut self.tracker {
            tracker.finish();
        }
        Poll::Ready(chunk)
    }
}

impl HttpBody for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.held.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.held)))));
        }
        if let Some(chunk) = ready!(self.poll_chunk(cx)) {
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        Poll::Ready(match std::mem::take(&mut self.rest) {
            Rest::Trailers(trailers) => Some(Ok(Frame::trailers(*trailers))),
            Rest::Error(error) => Some(Err(error)),
            Rest::Nothing | Rest::Stream(..) => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.whole().is_some_and(Bytes::is_empty)
    }

    fn size_hint(&self) -> SizeHint {
        let held = self.held.len() as u64;
        let (lower, upper) = match &self.rest {
            Rest::Nothing => (0, Some(0)),
            Rest::Stream(_, hint) => (hint.lower(), hint.upper()),
            // Given an exact size, a server would stop short of the trailers or the error.
            Rest::Trailers(_) | Rest::Error(_) => (0, None),
        };
        let mut hint = SizeHint::new();
        hint.set_lower(lower.saturating_add(held));
        if let Some(upper) = upper {
            hint.set_upper(upper.saturating_add(held));
        }
        hint
    }
}

impl From<Bytes> for Body {
    fn from(held: Bytes) -> Self {
        Self {
            held,
            rest: Rest::Nothing,
            tracker: None,
        }
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl From<&'static str> for Body {
    fn from(text: &'static str) -> Self {
        Bytes::from(text).into()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body")
            .field("size", &self.size_hint().exact())
            .finish_non_exhaustive()
    }
}
