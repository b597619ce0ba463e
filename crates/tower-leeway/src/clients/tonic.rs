//! The stack between a tonic client and its channels.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Request, Response, Uri};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use super::limit_time;
use crate::call::advice::{Advice, AdviceTexts, Reason};
use crate::call::body::Body;
use crate::call::frame::ResponseFuture;
use crate::call::report::Report;
use crate::layers::stack::LeewayLayer;
use crate::util::url::{host_label, same_origin};

const NO_ENDPOINT: &str =
    "This provider has no endpoint. Add one with GrpcChannel::with_fallbacks.";

/// The metadata that holds the advice on a server's own failure, whose message stays as it is.
const ADVICE: &str = "x-leeway-advice";

/// A channel for tonic's generated clients, with the stack inside.
///
/// ```no_run
/// use tonic::transport::Endpoint;
/// use tower_leeway::{LeewayLayer, clients::GrpcChannel};
///
/// let endpoint = Endpoint::from_static("http://localhost:50051");
/// let channel = GrpcChannel::new(LeewayLayer::default(), endpoint);
/// ```
///
/// A request that is complete when the call is made, as a unary one is, can be sent again. Any
/// other is passed on as it comes, once. No reply is cached. A refusal is a [`Status`] whose
/// message is the advice.
#[derive(Clone)]
pub struct GrpcChannel {
    stack: BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>,
    origin: Uri,
}

impl GrpcChannel {
    /// A channel to `endpoint`, which connects on first use.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, as tonic's channel does.
    pub fn new(stack: LeewayLayer, endpoint: Endpoint) -> Self {
        Self::with_fallbacks(stack, endpoint, [])
    }

    /// The same, with an endpoint for each other provider of the stack's failover layer. A provider
    /// that has none is sent nothing.
    pub fn with_fallbacks(
        stack: LeewayLayer,
        endpoint: Endpoint,
        fallbacks: impl IntoIterator<Item = Endpoint>,
    ) -> Self {
        let origin = endpoint.uri().clone();
        let channels: Arc<[_]> = std::iter::once(endpoint)
            .chain(fallbacks)
            .map(|endpoint| (endpoint.uri().clone(), endpoint.connect_lazy()))
            .collect();
        let transport = service_fn(move |request| send(channels.clone(), request));
        Self {
            stack: BoxCloneSyncService::new(stack.layer(transport)),
            origin,
        }
    }
}

/// A tonic channel ignores the request's host. With only one, a failover would take each
/// provider's key to the same server.
async fn send(
    channels: Arc<[(Uri, Channel)]>,
    request: Request<Body>,
) -> Result<Response<tonic::body::Body>, BoxError> {
    let is_its = |(origin, _): &&(Uri, Channel)| same_origin(origin, request.uri());
    let Some((_, channel)) = channels.iter().find(is_its) else {
        tracing::error!(host = host_label(request.uri()), "{NO_ENDPOINT}");
        let advice =
            AdviceTexts::new().advise_with_cause(Reason::BadRequest, None, Some(NO_ENDPOINT));
        return Ok(advice.to_response().map(tonic::body::Body::new));
    };
    let request = request.map(tonic::body::Body::new);
    Ok(channel.clone().oneshot(request).await?)
}

impl Service<Request<tonic::body::Body>> for GrpcChannel {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = ResponseFuture<BoxError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<tonic::body::Body>) -> Self::Future {
        let Self { stack, origin } = self.clone();
        ResponseFuture::new(async move {
            let mut request = request.map(Body::new);
            let mut uri = origin.into_parts();
            uri.path_and_query = request.uri().path_and_query().cloned();
            *request.uri_mut() = Uri::from_parts(uri)?;
            if let Some(timeout) = timeout(request.headers()) {
                limit_time(request.extensions_mut(), timeout);
            }
            request.body_mut().hold_if_ready();
            Ok(with_advice(stack.oneshot(request).await?))
        })
    }
}

fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(number.parse().ok()?)
}

fn with_advice(mut response: Response<Body>) -> Response<Body> {
    let Some(advice) = Report::of(&response).and_then(Report::advice).cloned() else {
        return response;
    };
    let headers = response.headers_mut();
    if let Ok(text) = advice.text().parse() {
        headers.insert(ADVICE, text);
    }
    if headers.contains_key(Status::GRPC_STATUS) {
        return response;
    }
    // A refusal, or a proxy's HTTP error: tonic would report only the HTTP status.
    let code = code(&advice, response.status());
    let (mut status, ()) = Status::new(code, advice.text()).into_http().into_parts();
    let (mut head, _) = response.into_parts();
    head.status = status.status;
    head.headers.remove(CONTENT_LENGTH);
    if let Some(wait) = advice.retry_after() {
        let millis = u64::try_from(wait.as_millis()).unwrap_or(u64::MAX);
        status
            .headers
            .insert("grpc-retry-pushback-ms", millis.into());
    }
    head.headers.extend(status.headers);
    Response::from_parts(head, Body::empty())
}

fn code(advice: &Advice, status: http::StatusCode) -> Code {
    match (advice.reason(), status.as_u16()) {
        (Reason::RateLimited | Reason::BudgetSpent | Reason::CreditSpent, _) => {
            Code::ResourceExhausted
        }
        (Reason::ProviderDown | Reason::Overloaded | Reason::BudgetUnchecked, _)
        | (Reason::OutcomeUnknown, 502 | 503) => Code::Unavailable,
        (Reason::TimedOut, _) | (Reason::OutcomeUnknown, 504) => Code::DeadlineExceeded,
        (Reason::OutcomeUnknown, _) => Code::Unknown,
        (Reason::Unauthorized | Reason::BadRequest, 403) => Code::PermissionDenied,
        (Reason::Unauthorized, _) => Code::Unauthenticated,
        (Reason::BadRequest, 404) => Code::Unimplemented,
        (Reason::BadRequest, _) => Code::Internal,
    }
}

impl fmt::Debug for GrpcChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcChannel")
            .field("host", &host_label(&self.origin))
            .finish_non_exhaustive()
    }
}
