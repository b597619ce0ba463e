//! Between reqwest's types and `http`'s. No body is copied.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Body as HttpBody, Frame};
use http_body_util::BodyExt;
use reqwest::{ResponseBuilderExt, Url};
use tower::BoxError;

use crate::call::advice::{Advice, Reason};
use crate::call::body::{Body, BodyError};
use crate::call::report::{Report, Source};
use crate::clients::limit_time;
use crate::inspect::credentials::{has_doubtful_name, is_secret_parameter};
use crate::inspect::reading::transport::WasRedirected;
use crate::util::url::pairs;

/// What is kept of the caller's request, to make its response.
pub(crate) struct Caller {
    url: Url,
    pub(super) has_timeout: bool,
}

/// Marks a response that came by way of a redirect.
#[derive(Clone)]
struct Redirected {
    from: Url,
    to: Url,
}

impl Caller {
    pub(crate) fn of(request: reqwest::Request) -> reqwest::Result<(Self, Request<Body>)> {
        let timeout = request.timeout().copied();
        let caller = Self {
            url: request.url().clone(),
            has_timeout: timeout.is_some(),
        };
        let mut request = Request::try_from(request)?.map(Body::new);
        if let Some(timeout) = timeout {
            limit_time(request.extensions_mut(), timeout);
        }
        Ok((caller, request))
    }

    pub(crate) fn answer(self, mut response: Response<Body>) -> reqwest::Result<reqwest::Response> {
        let local = Report::of(&response).filter(|report| report.source() == Source::Local);
        if let Some(advice) = local.and_then(Report::advice)
            && self.has_timeout
            && matches!(advice.reason(), Reason::TimedOut | Reason::OutcomeUnknown)
            && let Some(error) = timeout_error(advice)
        {
            return Err(without_query(error.with_url(self.url)));
        }
        let url = self.shown_url(response.extensions_mut().remove());
        // reqwest's extension for the URL is private, and only a builder can make one.
        if let Ok(carrier) = Response::builder().url(url).body(()) {
            let extensions = carrier.into_parts().0.extensions;
            response.extensions_mut().extend(extensions);
        }
        let wrap = |body: Body| reqwest::Body::wrap(body.map_err(as_reqwest_knows_it));
        Ok(response.map(wrap).into())
    }

    /// `error_for_status` prints the response's URL, so it holds no secret of the caller's and no
    /// parameter that a layer added.
    fn shown_url(self, redirected: Option<Redirected>) -> Url {
        let is_added = |pair: &str| {
            let has = |url: &Url| pairs(url.query()).any(|other| other == pair);
            redirected.as_ref().is_some_and(|hop| has(&hop.from)) && !has(&self.url)
        };
        let mut url = (redirected.as_ref().map_or(&self.url, |hop| &hop.to)).clone();
        let is_hidden =
            |pair: &str| is_secret_parameter(pair) || has_doubtful_name(pair) || is_added(pair);
        if pairs(url.query()).any(is_hidden) {
            let shown: Vec<_> = pairs(url.query()).filter(|pair| !is_hidden(pair)).collect();
            let query = shown.join("&");
            url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        }
        without_user(&mut url);
        url
    }
}

fn without_user(url: &mut Url) {
    // These fail only on a URL that cannot have a user.
    let _ = (url.set_username(""), url.set_password(None));
}

/// reqwest's errors print their URL, and a provider's key may be in it under any name.
pub(crate) fn without_query(mut error: reqwest::Error) -> reqwest::Error {
    if let Some(url) = error.url_mut() {
        url.set_query(None);
        without_user(url);
    }
    error
}

/// The request for one attempt.
pub(crate) fn outgoing(request: Request<Body>) -> reqwest::Result<reqwest::Request> {
    let request = request.map(|body| match body.whole() {
        // In this form reqwest can send it again after a redirect.
        Some(bytes) => reqwest::Body::from(bytes.clone()),
        None => reqwest::Body::wrap(body),
    });
    request.try_into()
}

/// The response to an attempt that was sent to `from`.
pub(crate) fn incoming(from: Url, response: reqwest::Response) -> Response<Body> {
    let to = (*response.url() != from).then(|| response.url().clone());
    let mut response = Response::from(response).map(Body::new);
    if let Some(to) = to {
        response.extensions_mut().insert(Redirected { from, to });
        response.extensions_mut().insert(WasRedirected);
    }
    response
}

/// Makes a stalled body answer to [`reqwest::Error::is_timeout`].
fn as_reqwest_knows_it(error: BoxError) -> BoxError {
    if error.downcast_ref().is_some_and(BodyError::is_timeout) {
        io::Error::new(ErrorKind::TimedOut, error).into()
    } else {
        error
    }
}

/// reqwest's errors have no constructor, but it wraps the error of any body that it reads.
fn timeout_error(advice: &Advice) -> Option<reqwest::Error> {
    struct TimedOut(Advice);

    impl HttpBody for TimedOut {
        type Data = Bytes;
        type Error = io::Error;

        fn poll_frame(
            self: std::pin::Pin<&mut Self>,
            _: &mut Context<'_>,
        ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
            let error = io::Error::new(ErrorKind::TimedOut, self.0.clone());
            Poll::Ready(Some(Err(error)))
        }
    }

    let body = pin!(reqwest::Body::wrap(TimedOut(advice.clone())));
    match body.poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Err(error))) => Some(error),
        _ => None,
    }
}
