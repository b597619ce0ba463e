use std::io::ErrorKind;

use leeway_testkit::{ClosedPort, Reply, Upstream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::ms;

async fn ask(url: &str) -> std::io::Result<TcpStream> {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).await?;
    stream
        .write_all(b"GET /a HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n")
        .await?;
    Ok(stream)
}

async fn read_all(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

#[tokio::test]
async fn a_server_answers_resets_and_cuts_streams() {
    let cut = Reply::events().event(ms(0), "a").then_reset();
    let server = Upstream::silent()
        .script([Reply::normal(), Reply::reset(), cut])
        .serve();
    let exchange = async || read_all(ask(&server.url()).await.unwrap()).await;
    assert!(exchange().await.contains(r#""uri":"/a""#));
    assert_eq!(exchange().await, "");
    assert!(
        exchange().await.ends_with("data: a\n\n\r\n"),
        "the event comes, but no last chunk"
    );
    assert_eq!(server.received(), 3);
}

#[tokio::test]
async fn dropping_a_server_closes_its_connections() {
    let provider = Upstream::silent().always(Reply::events().then_stall());
    let server = provider.serve();
    let mut stream = ask(&server.url()).await.unwrap();
    stream.read_u8().await.unwrap();
    drop(server);
    read_all(stream).await;
    assert_eq!((provider.peak_open(), provider.open()), (1, 0));
}

#[tokio::test]
async fn a_closed_port_refuses() {
    let port = ClosedPort::reserve();
    assert_eq!(
        ask(&port.url()).await.unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
}
