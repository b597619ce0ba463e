//! An HTTP client to put beneath the layers.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderValue, Request, Response, Version};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Client, Error};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower::Service;
use tower_http::decompression::Decompression;

use super::gzip;
use crate::{Body, ResponseFuture};

const ENCODINGS: HeaderValue = HeaderValue::from_static("gzip,deflate,br");
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a connection open through middleboxes while a model thinks in silence.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// A pooling hyper client with rustls and the system's trust roots. It decompresses replies, so that
/// the layers can read their usage and errors. Clones share the pool.
///
/// It speaks HTTP/1.1: hyper would put all HTTP/2 calls to a host on one connection, where those
/// past the server's stream limit would queue unseen. It follows no redirects and uses no proxy;
/// for those, put the layers on reqwest.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_leeway::{HttpClient, LeewayLayer, Profile};
///
/// let client = ServiceBuilder::new()
///     .layer(LeewayLayer::new(Profile::Llm))
///     .service(HttpClient::new()?);
/// # Ok::<_, std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct HttpClient(Arc<Pool>);

#[derive(Debug)]
struct Pool {
    connector: HttpsConnector<HttpConnector>,
    client: Client<HttpsConnector<HttpConnector>, Body>,
}

impl HttpClient {
    /// A client for `https` and `http` URLs.
    ///
    /// # Errors
    ///
    /// If the system has no trust roots.
    pub fn new() -> io::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = HttpsConnectorBuilder::new()
            .with_provider_and_platform_verifier(rustls::crypto::aws_lc_rs::default_provider())?
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        Ok(Self::over(connector))
    }

    /// A client with the same trust roots that shares no connections with this one. A program with
    /// a runtime on each thread wants one for each, so that no call has to wake another thread.
    #[must_use]
    pub fn with_own_pool(&self) -> Self {
        Self::over(self.0.connector.clone())
    }

    fn over(connector: HttpsConnector<HttpConnector>) -> Self {
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(connector.clone());
        Self(Arc::new(Pool { connector, client }))
    }
}

impl Service<Request<Body>> for HttpClient {
    type Response = Response<Body>;
    type Error = Error;
    type Future = ResponseFuture<Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        // A server's request keeps the version that it arrived with, which hyper would refuse.
        *request.version_mut() = request.version().min(Version::HTTP_11);
        gzip::ask_for(ENCODINGS, request.headers_mut());
        let response = Decompression::new(&self.0.client).no_gzip().call(request);
        ResponseFuture::new(async { Ok(gzip::unpack(response.await?.map(Body::new))) })
    }
}

#[cfg(test)]
mod tests {
    use http::Method;
    use http_body_util::BodyExt;
    use leeway_testkit::{Provider, Reply};
    use tower::ServiceExt;

    use super::*;
    use crate::testing::{Client, RequestExt, get, text};

    #[tokio::test]
    async fn a_request_that_arrived_over_http2_is_sent() {
        let server = Provider::silent().serve();
        let mut request = get(server.url().as_ref());
        *request.version_mut() = Version::HTTP_2;
        assert_eq!(HttpClient::new().unwrap().send(request).await.status(), 200);
    }

    #[tokio::test]
    async fn a_reply_with_an_encoding_and_no_body_is_whole() {
        for (method, status) in [(Method::HEAD, 200), (Method::GET, 204), (Method::GET, 304)] {
            let reply = Reply::status(status).body("");
            let provider = Provider::silent().always(reply.header("content-encoding", "gzip"));
            let server = provider.serve();
            let mut request = get(server.url().as_ref());
            *request.method_mut() = method;
            assert_eq!(
                text(HttpClient::new().unwrap().send(request).await).await,
                ""
            );
        }
    }

    #[tokio::test]
    async fn a_gzip_reply_of_several_members_is_whole() {
        let mut members = Vec::new();
        for part in ["one, ", "two"] {
            let packed = Provider::silent().always(Reply::ok().body(part).gzip());
            let body = packed.oneshot(get("/")).await.unwrap().into_body();
            members.extend(body.collect().await.unwrap().to_bytes());
        }
        let reply = Reply::ok().header("content-encoding", "gzip").body(members);
        let server = Provider::silent().always(reply).serve();
        let response = HttpClient::new().unwrap().send(get(&server.url())).await;
        assert_eq!(text(response).await, "one, two");
        let asked = server.requests().remove(0);
        assert_eq!(asked.header("accept-encoding"), Some("gzip,deflate,br"));
    }

    #[tokio::test]
    async fn a_range_is_asked_for_uncompressed() {
        let provider = Provider::silent();
        let server = provider.serve();
        let request = get(server.url().as_ref()).header("range", "bytes=5-9");
        HttpClient::new().unwrap().send(request).await;
        let sent = provider.requests();
        assert_eq!(sent[0].header("accept-encoding"), Some("identity"));
    }
}
