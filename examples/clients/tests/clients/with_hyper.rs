use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tower::{Layer, ServiceExt};
use tower_leeway::Body;

use super::*;

async fn get(stack: LeewayLayer, server: &Server) -> Response<Body> {
    let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
    let request = Request::get(server.url()).header("x-api-key", SECRET);
    let request = request.body(Full::default()).unwrap();
    stack.layer(client).oneshot(request).await.unwrap()
}

#[tokio::test]
async fn gets_through_a_429() {
    let server = limited_once();
    get(LeewayLayer::default(), &server).await;
    assert_eq!(server.statuses(), [429, 200]);
}

#[tokio::test]
async fn fails_over() {
    let (main, backup) = (always(503), Upstream::openai().serve());
    let stack = failover(Profile::Generic, &main.url(), &backup.url());
    assert_eq!(get(stack, &main).await.status(), 200);
    assert_has_only_its_own_key(&backup);
}

#[tokio::test]
async fn streams() {
    let server = endless();
    let mut body = get(LeewayLayer::default(), &server).await.into_body();
    let frame = body.frame().await.unwrap().unwrap();
    assert_eq!(frame.into_data().unwrap(), "data: first\n\n");
}
