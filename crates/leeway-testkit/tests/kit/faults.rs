use std::io::{ErrorKind, Read};

use http_body_util::BodyExt;
use leeway_testkit::{Body, Network, Quota, Reply, Upstream};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use crate::{get, json_of, ms, secs, send, with_header};

async fn open(provider: &Upstream) -> Body {
    provider
        .clone()
        .oneshot(get("/"))
        .await
        .unwrap()
        .into_body()
}

async fn next(body: &mut Body) -> bytes::Bytes {
    body.frame().await.unwrap().unwrap().into_data().unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_script_comes_first_and_then_the_faults() {
    let provider = Upstream::silent()
        .script([500])
        .outage(secs(0)..secs(2), 503)
        .key("right");
    for key in ["right", "right", "wrong", "right"] {
        send(&provider, with_header(get("/"), "x-api-key", key)).await;
        sleep(secs(1)).await;
    }
    assert_eq!(provider.statuses(), [500, 503, 401, 200]);
}

#[tokio::test(start_paused = true)]
async fn a_provider_recovers_when_told() {
    let provider = Upstream::silent().always(429);
    send(&provider, get("/")).await;
    provider.recover();
    let echo = json_of(&send(&provider, get("/a?b")).await);
    assert_eq!((&echo["number"], &echo["uri"]), (&2.into(), &"/a?b".into()));
    assert_eq!((provider.accepted(), provider.rejected()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_normal_reply_can_be_held_back() {
    let provider = Upstream::openai()
        .quota(Quota::per_minute(10))
        .script([Reply::normal().after(secs(3))]);
    let response = send(&provider, get("/")).await;
    assert_eq!(response.headers()["x-ratelimit-remaining-requests"], "9");
    assert_eq!(provider.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn connections_are_refused_reset_or_left_hanging() {
    let provider = Upstream::silent().script([Reply::refuse(), Reply::reset(), Reply::hang()]);
    let call = || provider.clone().oneshot(get("/"));
    assert_eq!(
        call().await.unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
    assert_eq!(call().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert!(timeout(secs(3600), call()).await.is_err());
    let refused: Vec<_> = provider
        .requests()
        .iter()
        .map(|request| request.refused)
        .collect();
    assert_eq!((refused, provider.open()), (vec![true, false, false], 0));
}

#[tokio::test(start_paused = true)]
async fn streams_keep_time_and_end_as_scripted() {
    let event = || Reply::events().event(ms(200), "a");
    let provider = Upstream::silent().script([
        event().then_reset(),
        event().then_ping(secs(1)),
        event().then_stall(),
    ]);

    let mut cut = open(&provider).await;
    assert_eq!(
        (next(&mut cut).await, provider.elapsed()),
        ("data: a\n\n".into(), ms(200))
    );
    assert!(cut.frame().await.unwrap().is_err());

    let mut pinging = open(&provider).await;
    next(&mut pinging).await;
    assert_eq!(
        (next(&mut pinging).await, provider.elapsed()),
        (": ping\n\n".into(), ms(1400))
    );

    let mut stalled = open(&provider).await;
    next(&mut stalled).await;
    assert!(timeout(secs(3600), stalled.frame()).await.is_err());

    assert_eq!((provider.open(), provider.peak_in_flight()), (2, 1));
    drop((pinging, stalled));
    assert_eq!((provider.open(), provider.peak_open()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn gzip_arrives_a_byte_at_a_time_before_its_trailers() {
    let reply = Reply::ok()
        .body("hello")
        .gzip()
        .byte_by_byte()
        .trailer("grpc-status", 0);
    let mut body = open(&Upstream::silent().always(reply)).await;
    let first = next(&mut body).await;
    let rest = body.collect().await.unwrap();
    assert_eq!(
        (
            first.len(),
            rest.trailers().unwrap()["grpc-status"].as_bytes()
        ),
        (1, &b"0"[..])
    );
    let mut text = String::new();
    let packed = [first, rest.to_bytes()].concat();
    flate2::read::GzDecoder::new(&packed[..])
        .read_to_string(&mut text)
        .unwrap();
    assert_eq!(text, "hello");
}

#[tokio::test(start_paused = true)]
async fn a_network_routes_by_host() {
    let (a, b) = (Upstream::silent(), Upstream::silent().without_record());
    let network = Network::new().host("a.test", &a).host("b.test", &b);
    network
        .clone()
        .oneshot(get("http://b.test:8080/"))
        .await
        .unwrap();
    let error = network.oneshot(get("http://c.test/")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
    assert_eq!((a.received(), b.received(), b.requests().len()), (0, 1, 0));
}
