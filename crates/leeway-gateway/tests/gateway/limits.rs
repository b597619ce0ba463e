use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use leeway_testkit::{Reply, Server, Upstream};
use tokio::net::TcpStream;
use tower_leeway::Body;

use crate::harness::{Gateway, soon, until, until_closed};

const MIB: usize = 1 << 20;
const GET: &str = "GET / HTTP/1.1\r\nhost: localhost\r\n\r\n";

async fn gateway(server: &Server, setting: &str) -> Gateway {
    let route = format!(
        "route = [{{ provider = [{{ url = '{}' }}] }}]",
        server.url()
    );
    Gateway::with_file(&format!("server.{setting}\n{route}"), &[]).await
}

#[tokio::test]
async fn a_body_over_32_mib_gets_413_however_it_is_sent() {
    let provider = Upstream::silent().always(Reply::ok());
    let server = provider.serve();
    let gateway = Gateway::before(&server.url()).await;
    let status = async |body: Body| gateway.send(gateway.post("/"), body).await.status;
    let chunks = (0..33).map(|_| Ok::<_, std::io::Error>(Frame::data(Bytes::from(vec![0; MIB]))));

    assert_eq!(status(vec![0; 32 * MIB + 1].into()).await, 413);
    assert_eq!(
        status(Body::new(StreamBody::new(futures_util::stream::iter(
            chunks
        ))))
        .await,
        413
    );
    let asks_first = "expect: 100-continue\r\ncontent-length: 99999999999\r\n";
    assert!(
        gateway
            .raw("POST /", asks_first)
            .await
            .starts_with("HTTP/1.1 413")
    );
    assert_eq!(provider.received(), 0);

    assert_eq!(status(vec![0; 32 * MIB].into()).await, 200);
    assert_eq!(provider.requests()[0].body.len(), 32 * MIB);
}

#[tokio::test]
async fn bodies_past_the_memory_bound_are_refused_until_others_end() {
    let provider = Upstream::silent().script([Reply::hang()]);
    let server = provider.serve();
    let gateway = gateway(&server, "max_buffered = '1 KiB'").await;
    let body = "x".repeat(600);
    let status = async || gateway.send(gateway.post("/"), body.clone()).await.status;

    let head = "POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: 600\r\n\r\n";
    let holder = gateway.connect(&[head, &body].concat()).await;
    until(async || provider.received() == 1).await;
    assert_eq!(status().await, 503);

    drop(holder);
    until(async || status().await == 200).await;
}

#[tokio::test]
async fn a_connection_past_the_bound_is_told_so() {
    let provider = Upstream::silent().script([Reply::hang()]);
    let server = provider.serve();
    let gateway = gateway(&server, "max_connections = 1").await;

    let holder = gateway.connect(GET).await;
    until(async || provider.received() == 1).await;
    let refusal = gateway.fetch("/").await;
    assert_eq!((refusal.status, refusal.header("retry-after")), (503, "1"));

    drop(holder);
    until(async || gateway.fetch("/").await.status == 200).await;
}

#[tokio::test]
async fn a_slow_head_or_body_is_cut_off() {
    let server = Upstream::silent().serve();
    let gateway = gateway(&server, "client_timeout = '500ms'").await;

    let silent = gateway.connect("").await;
    let half_a_head = gateway.connect("GET / HTTP/1.1\r\nhost: local").await;
    let half_a_body = gateway.raw("POST /", "content-length: 9\r\n\r\nabc").await;

    assert!(half_a_body.starts_with("HTTP/1.1 408"), "{half_a_body}");
    assert_eq!(
        join(until_closed(silent), until_closed(half_a_head)).await,
        ("".into(), "".into())
    );
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_stream() {
    let endless = Reply::ok().then_repeat(Duration::from_millis(1), vec![b'x'; MIB]);
    let provider = Upstream::silent().script([endless]);
    let server = provider.serve();
    let gateway = gateway(&server, "client_timeout = '500ms'").await;

    let _deaf = gateway.connect(GET).await;
    until(async || provider.received() == 1 && provider.open() == 0).await;
}

#[tokio::test]
async fn a_slow_provider_is_not_taken_for_a_slow_client() {
    let pause = Duration::from_millis(1200);
    let reply = Reply::events()
        .after(pause)
        .event(Duration::ZERO, 1)
        .event(pause, 2);
    let server = Upstream::silent().script([reply]).serve();
    let gateway = gateway(&server, "client_timeout = '500ms'").await;
    assert_eq!(gateway.fetch("/").await.text(), "data: 1\n\ndata: 2\n\n");
}

#[cfg(unix)]
#[tokio::test]
async fn sigterm_drains_streams_and_then_exits() {
    let reply = Reply::events()
        .event(Duration::ZERO, 1)
        .event(Duration::from_secs(2), 2);
    let server = Upstream::silent().script([reply]).serve();
    let mut gateway = Gateway::before(&server.url()).await;
    let _idle = gateway.connect("").await;
    let stream = gateway.open(gateway.get("/"), "").await.into_body();

    gateway.terminate().await;
    until(async || TcpStream::connect(&gateway.address).await.is_err()).await;

    assert_eq!(
        soon(stream.collect()).await.unwrap().to_bytes(),
        "data: 1\n\ndata: 2\n\n"
    );
    assert!(gateway.exit_status().await.success());
}

#[cfg(unix)]
#[tokio::test]
async fn a_stream_that_outlasts_the_drain_is_cut() {
    let reply = Reply::events().event(Duration::ZERO, 1).then_stall();
    let server = Upstream::silent().script([reply]).serve();
    let mut gateway = gateway(&server, "drain_timeout = '200ms'").await;
    let stream = gateway.open(gateway.get("/"), "").await.into_body();

    gateway.terminate().await;

    assert!(soon(stream.collect()).await.is_err());
    assert_eq!(gateway.exit_status().await.code(), Some(1));
}
