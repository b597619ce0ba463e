use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use futures_util::stream;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use leeway_testkit::ClosedPort;
use tonic::body::Body;
use tonic::transport::{Endpoint, server::TcpIncoming};
use tonic::{Code, Request, Status, Streaming};
use tonic_health::pb::HealthCheckRequest as Message;
use tonic_prost::ProstCodec;
use tower_leeway::clients::GrpcChannel;
use tower_leeway::{Budget, CallOptions};

use super::*;

/// A server that plays its script, and then echoes each message as it comes. A call with `fail` in
/// its metadata ends with a failure in the trailers.
struct Echo {
    url: String,
    seen: Arc<Mutex<Vec<HeaderMap>>>,
}

impl Echo {
    fn serve(script: impl IntoIterator<Item = Response<Body>>) -> Self {
        let script = Arc::new(Mutex::new(VecDeque::from_iter(script)));
        let listener = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            record.lock().unwrap().push(request.headers().clone());
            let scripted = script.lock().unwrap().pop_front();
            async { Ok::<_, Infallible>(scripted.unwrap_or_else(|| echo(request))) }
        });
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, listener));
        Self { url, seen }
    }

    fn seen(&self) -> Vec<HeaderMap> {
        self.seen.lock().unwrap().clone()
    }
}

fn echo(request: http::Request<Body>) -> Response<Body> {
    let code = if request.headers().contains_key("fail") {
        5
    } else {
        0
    };
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", code.into());
    trailers.insert("x-trailer", 7.into());
    let body = request
        .into_body()
        .with_trailers(async { Some(Ok(trailers)) });
    let response = Response::builder().header("content-type", "application/grpc");
    response.body(Body::new(body)).unwrap()
}

fn exhausted() -> Response<Body> {
    let mut response = Status::resource_exhausted("slow down").into_http();
    response
        .headers_mut()
        .insert("grpc-retry-pushback-ms", 20.into());
    response
}

fn endpoint(url: &str) -> Endpoint {
    url.parse().unwrap()
}

fn message(text: &str) -> Message {
    Message {
        service: text.into(),
    }
}

async fn unary(
    channel: &GrpcChannel,
    request: Request<Message>,
) -> Result<tonic::Response<Message>, Status> {
    let mut client = tonic::client::Grpc::new(channel.clone());
    client
        .unary(
            request,
            "/Echo/Unary".parse().unwrap(),
            ProstCodec::default(),
        )
        .await
}

fn hello() -> Request<Message> {
    let mut request = Request::new(message("hello"));
    request
        .metadata_mut()
        .insert("x-api-key", SECRET.parse().unwrap());
    request
}

#[tokio::test]
async fn a_unary_call_gets_through_a_rate_limit_with_its_trailers() {
    let server = Echo::serve([exhausted()]);
    let channel = GrpcChannel::new(LeewayLayer::default(), endpoint(&server.url));
    let reply = unary(&channel, hello()).await.unwrap();
    assert_eq!(reply.metadata().get("x-trailer").unwrap(), "7");
    assert_eq!(
        (reply.into_inner(), server.seen().len()),
        (message("hello"), 2)
    );
}

#[tokio::test]
async fn a_call_fails_over_to_the_backups_own_channel() {
    let (limited, closed) = (Echo::serve([exhausted()]), ClosedPort::reserve());
    for main in [limited.url.clone(), closed.url()] {
        let backup = Echo::serve([]);
        let stack = failover(Profile::Generic, &main, &backup.url);
        let channel = GrpcChannel::with_fallbacks(stack, endpoint(&main), [endpoint(&backup.url)]);
        unary(&channel, hello()).await.unwrap();
        assert_eq!(backup.seen()[0]["authorization"], "Bearer backup-key");
        assert!(!backup.seen()[0].contains_key("x-api-key"));
    }
}

#[tokio::test]
async fn a_provider_with_no_endpoint_is_skipped_and_has_its_key_sent_nowhere() {
    let (main, backup) = (Echo::serve([exhausted()]), Echo::serve([]));
    let stack = failover(Profile::Generic, &main.url, &backup.url);
    let channel = GrpcChannel::new(stack, endpoint(&main.url));
    unary(&channel, hello()).await.unwrap();
    assert_eq!((main.seen().len(), backup.seen().len()), (2, 0));
    assert!(
        main.seen()
            .iter()
            .all(|it| !it.contains_key("authorization"))
    );
}

#[tokio::test]
async fn a_bidirectional_stream_is_not_buffered() {
    let server = Echo::serve([]);
    let channel = GrpcChannel::new(LeewayLayer::new(Profile::Search), endpoint(&server.url));
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    sender.send(message("0")).unwrap();
    let messages = Request::new(stream::poll_fn(move |cx| receiver.poll_recv(cx)));
    let mut client = tonic::client::Grpc::new(channel);
    let call = client.streaming(
        messages,
        "/Echo/Both".parse().unwrap(),
        ProstCodec::default(),
    );
    let mut replies: Streaming<Message> = call.await.unwrap().into_inner();
    assert_eq!(replies.message().await.unwrap(), Some(message("0")));
    for text in ["1", "2"] {
        sender.send(message(text)).unwrap();
        assert_eq!(replies.message().await.unwrap(), Some(message(text)));
    }
    drop(sender);
    let trailers = replies.trailers().await.unwrap().unwrap();
    assert_eq!(trailers.get("x-trailer").unwrap(), "7");
}

#[tokio::test]
async fn failures_arrive_as_they_are_and_are_never_cached() {
    let server = Echo::serve([Status::not_found("no such row").into_http()]);
    let channel = GrpcChannel::new(LeewayLayer::new(Profile::Search), endpoint(&server.url));
    let mut messages = Vec::new();
    for _ in 0..3 {
        let mut request = hello();
        request.metadata_mut().insert("fail", 1.into());
        let status = unary(&channel, request).await.unwrap_err();
        assert_eq!(status.code(), Code::NotFound);
        messages.push(status.message().to_owned());
    }
    assert_eq!(messages, ["no such row", "", ""]);
    assert_eq!(server.seen().len(), 3);
}

#[tokio::test]
async fn a_refusal_or_a_proxys_429_is_a_status_with_the_advice() {
    let limited = Response::builder().status(429).header("retry-after", 600);
    let server = Echo::serve([limited.body(Body::empty()).unwrap()]);
    let channel = GrpcChannel::new(LeewayLayer::default(), endpoint(&server.url));
    let mut over_budget = hello();
    over_budget
        .extensions_mut()
        .insert(CallOptions::new().budget(Budget::calls(0)));
    for (request, words) in [(over_budget, "budget"), (hello(), "10 minutes")] {
        let status = unary(&channel, request).await.unwrap_err();
        assert_eq!(status.code(), Code::ResourceExhausted);
        assert!(status.message().contains(words), "{status}");
    }
    assert_eq!(server.seen().len(), 1);
}

#[tokio::test]
async fn a_timeout_limits_the_wait() {
    let mut limited = exhausted();
    limited
        .headers_mut()
        .insert("grpc-retry-pushback-ms", 30_000.into());
    let server = Echo::serve([limited]);
    let channel = GrpcChannel::new(LeewayLayer::default(), endpoint(&server.url));
    let mut request = hello();
    request.set_timeout(Duration::from_secs(10));
    let status = unary(&channel, request).await.unwrap_err();
    assert_eq!(status.message(), "slow down");
    assert!(status.metadata().contains_key("x-leeway-advice"));
}
