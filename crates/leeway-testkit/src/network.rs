//! Several providers behind one service.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower::{BoxError, Service};

use crate::{Body, ResponseFuture, Upstream};

/// A service that hands each request to the provider at its URI's host, as an HTTP client would.
///
/// A host with no provider refuses the connection.
///
/// ```
/// use leeway_testkit::{Network, Upstream};
///
/// let (primary, fallback) = (Upstream::openai().always(503), Upstream::openai());
/// let client = Network::new().host("a.test", &primary).host("b.test", &fallback);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Network {
    hosts: Arc<HashMap<String, Upstream>>,
}

impl Network {
    /// A network with no hosts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Puts `provider` at `host`, which is a name alone, or a name and a port.
    pub fn host(mut self, host: impl Into<String>, provider: &Upstream) -> Self {
        Arc::make_mut(&mut self.hosts).insert(host.into(), provider.clone());
        self
    }
}

impl<B> Service<Request<B>> for Network
where
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = io::Error;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ResponseFuture {
        let provider = request.uri().authority().and_then(|authority| {
            self.hosts
                .get(authority.as_str())
                .or_else(|| self.hosts.get(authority.host()))
        });
        match provider {
            Some(provider) => provider.clone().call(request),
            None => ResponseFuture::refused(),
        }
    }
}
