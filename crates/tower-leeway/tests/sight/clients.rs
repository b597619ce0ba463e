//! Secrets planted in a client and its requests show in no adapter or error.

use leeway_testkit::ClosedPort;
use tower_leeway::{LeewayLayer, Provider, ProviderFailoverLayer};

use crate::secrets::{SECRET, Shown};
use crate::start_logging;

/// A stack whose one provider is out of reach, and the URL of a request for it.
fn unreachable(port: &ClosedPort) -> (LeewayLayer, String) {
    start_logging();
    let provider = Provider::new("a", port.url()).secret_query("otter", SECRET);
    let failover = ProviderFailoverLayer::new([provider]).unwrap();
    let stack = LeewayLayer::default().failover(failover).max_attempts(1);
    (stack, format!("{}/items?odd={SECRET}", port.url()))
}

#[cfg(feature = "reqwest")]
fn builder() -> reqwest::ClientBuilder {
    let header = ("x-zebra".parse().unwrap(), SECRET.parse().unwrap());
    reqwest::Client::builder().default_headers(http::HeaderMap::from_iter([header]))
}

#[cfg(feature = "reqwest")]
#[tokio::test]
async fn a_reqwest_client_shows_no_secret() {
    let (mut shown, port) = (Shown::default(), ClosedPort::reserve());
    let (stack, url) = unreachable(&port);
    let client = tower_leeway::clients::ReqwestClient::new(stack, builder()).unwrap();
    let request = client.get(&url).header("x-walrus", SECRET);
    shown.add((&client, &request));
    shown.error(&request.send().await.unwrap_err());
    let invalid = client.get(&url).bearer_auth(format!("{SECRET}\n"));
    shown.error(&invalid.send().await.unwrap_err());
    shown.assert_clean(&["ReqwestClient", "error sending request", "builder error"]);
}

#[cfg(feature = "reqwest-middleware")]
#[tokio::test]
async fn the_middleware_shows_no_secret() {
    let (mut shown, port) = (Shown::default(), ClosedPort::reserve());
    let (stack, url) = unreachable(&port);
    let middleware = tower_leeway::clients::LeewayMiddleware::new(stack).account(SECRET);
    let middleware = middleware.fallback(builder()).unwrap();
    shown.add(&middleware);
    let client = tower_leeway::clients::middleware_chain(builder()).unwrap();
    let request = client.with(middleware).build().get(url);
    shown.error(&request.send().await.unwrap_err());
    shown.assert_clean(&["LeewayMiddleware", "error sending request"]);
}

#[cfg(feature = "async-openai")]
#[tokio::test]
async fn an_openai_client_shows_no_secret() {
    use tower_leeway::clients::{OpenAiService, ReqwestClient};

    let (mut shown, port) = (Shown::default(), ClosedPort::reserve());
    let http = ReqwestClient::new(unreachable(&port).0, builder()).unwrap();
    let config = async_openai::config::OpenAIConfig::new().with_api_base(port.url());
    let client = http.openai(config.with_api_key(SECRET).with_org_id(SECRET));
    shown.add((client, OpenAiService::new(http)));
    shown.assert_clean(&["OpenAiClient", "OpenAiService"]);
}

#[cfg(feature = "rig")]
#[tokio::test]
async fn an_sdks_error_shows_no_secret() {
    use rig_http::http_client::HttpClientExt;

    let (mut shown, port) = (Shown::default(), ClosedPort::reserve());
    let (stack, url) = unreachable(&port);
    let client = tower_leeway::clients::ReqwestClient::new(stack, builder()).unwrap();
    let request = http::Request::get(url).header("x-walrus", SECRET);
    let outcome = client.send_streaming(request.body("").unwrap()).await;
    shown.error(&outcome.err().unwrap());
    shown.assert_clean(&["SendError", "error sending request"]);
}

#[cfg(feature = "tonic")]
#[tokio::test]
async fn a_grpc_channel_shows_no_secret() {
    use tower::ServiceExt;

    let (mut shown, port) = (Shown::default(), ClosedPort::reserve());
    let (stack, url) = unreachable(&port);
    let endpoint = tonic::transport::Endpoint::from_shared(url).unwrap();
    let channel = tower_leeway::clients::GrpcChannel::new(stack, endpoint);
    shown.add(&channel);
    let request = http::Request::post("/a.B/C").header("authorization", SECRET);
    let call = channel.oneshot(request.body(tonic::body::Body::empty()).unwrap());
    shown.error(&*call.await.unwrap_err());
    shown.assert_clean(&["GrpcChannel", "call failed"]);
}
