use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use leeway_testkit::ClosedPort;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tower::Layer;

use super::HttpClient;
use crate::testing::{Client, get, post, text};
use crate::{ClassifiedRetryLayer, Monitor};

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
const BEGUN: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n";
const ENDED: &str = "0\r\n\r\n";

/// A server that the test plays by hand.
struct Peer(TcpListener);

struct Socket(BufReader<TcpStream>);

impl Peer {
    async fn listen() -> (Self, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        (Self(listener), url)
    }

    async fn accept(&self) -> Socket {
        Socket(BufReader::new(self.0.accept().await.unwrap().0))
    }
}

impl Socket {
    /// Reads a request with no body, and returns its head.
    async fn answer(&mut self, reply: &str) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).await.unwrap(), 0);
        }
        self.write(reply).await;
        head
    }

    async fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    async fn is_closed(&mut self) -> bool {
        !matches!(self.0.read(&mut [0]).await, Ok(1))
    }
}

/// A client with one connection, on which a call has been answered with `reply`.
async fn connected(
    reply: &str,
) -> (
    HttpClient,
    Peer,
    String,
    Socket,
    http::Response<crate::Body>,
) {
    let (client, (peer, url)) = (HttpClient::new().unwrap(), Peer::listen().await);
    let call = client.spawn(get(&url));
    let mut socket = peer.accept().await;
    socket.answer(reply).await;
    (client, peer, url, socket, call.await.unwrap())
}

#[tokio::test]
async fn the_call_after_a_stream_has_ended_takes_its_connection() {
    let (client, peer, url, mut socket, stream) = connected(BEGUN).await;
    let with_user = url.replace("//", "//me:secret@");
    let host = format!("host: {}\r\n", url.trim_start_matches("http://"));
    let next = async {
        assert_eq!(text(stream).await, "a");
        text(client.send(get(&format!("{url}/next?q=1"))).await).await
    };
    let server = async {
        socket.write(ENDED).await;
        socket.answer(OK).await
    };
    let (reply, head) = tokio::join!(next, server);
    assert_eq!(reply, "ok");
    assert!(
        head.starts_with("GET /next?q=1 HTTP/1.1\r\n") && head.contains(&host),
        "{head}"
    );

    let _call = client.spawn(get(&format!("{with_user}?q=2")));
    let head = peer.accept().await.answer(OK).await;
    assert!(
        head.starts_with("GET /?q=2 ") && head.contains(&host) && !head.contains("secret"),
        "{head}"
    );
}

#[tokio::test]
async fn an_open_stream_holds_up_no_other_call_and_closes_when_dropped() {
    let (client, peer, url, mut socket, mut stream) = connected(BEGUN).await;
    let call = client.spawn(get(&url));
    peer.accept().await.answer(OK).await;
    assert_eq!(text(call.await.unwrap()).await, "ok");
    stream.frame().await;
    drop(stream);
    assert!(socket.is_closed().await);
}

#[tokio::test]
async fn a_cancelled_call_closes_its_connection_so_that_nobody_gets_its_reply() {
    let (client, _peer, url, mut socket, first) = connected(OK).await;
    text(first).await;
    let call = client.spawn(get(&url));
    socket.answer("").await;
    call.abort();
    assert!(socket.is_closed().await);
}

#[tokio::test]
async fn a_connection_that_the_server_has_closed_is_not_used() {
    let (client, peer, url, mut socket, first) = connected(OK).await;
    text(first).await;
    socket.0.shutdown().await.unwrap();
    assert!(socket.is_closed().await);
    let call = client.spawn(post(&url, ""));
    peer.accept().await.answer(OK).await;
    assert_eq!(call.await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_request_that_may_have_arrived_is_not_sent_again() {
    let (client, _peer, url, mut socket, first) = connected(OK).await;
    text(first).await;
    let hang_up = async move { socket.answer("").await };
    let (sent, _) = tokio::join!(client.try_send(post(&url, "")), hang_up);
    assert!(!sent.unwrap_err().is_connect());
}

#[tokio::test]
async fn idle_connections_close_in_time_and_their_origin_is_forgotten() {
    let (client, _peer, _, mut socket, first) = connected(OK).await;
    text(first).await;
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(101)).await;
    tokio::time::resume();
    assert!(socket.is_closed().await);
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(11)).await;
    assert_eq!(client.0.origin_count(), 0);
}

#[tokio::test]
async fn dropping_the_client_closes_its_connections() {
    let (client, _peer, _, mut socket, first) = connected(OK).await;
    text(first).await;
    assert_eq!(Arc::strong_count(&client.0), 1);
    drop(client);
    assert!(socket.is_closed().await);
}

#[tokio::test]
async fn a_failed_connect_is_retried_and_a_bad_url_is_not() {
    let closed = ClosedPort::reserve();
    let refused = closed.url();
    for (url, sends) in [(&*refused, 5), ("/path", 0), ("ftp://127.0.0.1/", 0)] {
        let monitor = Monitor::new();
        let retry = ClassifiedRetryLayer::new().backoff(Duration::ZERO, Duration::ZERO);
        let client = retry
            .monitor(monitor.clone())
            .layer(HttpClient::new().unwrap());
        let error = client.try_send(post(url, "")).await.unwrap_err();
        assert_eq!(error.is_connect(), sends > 0, "{error}");
        assert_eq!(monitor.snapshot().total.attempts, sends);
    }
}

#[tokio::test]
async fn debug_output_shows_no_password_of_a_url() {
    let (client, (peer, url)) = (HttpClient::new().unwrap(), Peer::listen().await);
    let call = client.spawn(get(&url.replace("//", "//me:secret@")));
    peer.accept().await.answer(OK).await;
    call.await.unwrap();
    let shown = format!("{client:?}");
    assert!(!shown.contains("secret"), "{shown}");
}

#[test]
fn an_origin_is_forgotten_with_the_runtime_that_swept_it() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (client, ..) = runtime.block_on(connected(OK));
    assert_eq!(client.0.origin_count(), 1);
    drop(runtime);
    assert_eq!(client.0.origin_count(), 0);
}
