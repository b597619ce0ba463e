//! A provider that keeps no state and always reports a vast quota. The query chooses its reply.
//!
//! | Query | Reply |
//! |---|---|
//! | `ticks=MS` | Events at this interval, each with the time of its sending |
//! | `wait=MS` | A completion, this much later |
//! | `json=KIB`, `error=KIB`, `event=KIB` | A success, a 400 or one event, of this size |
//! | Any other | A completion |

use std::convert::Infallible;
use std::iter::{once, repeat_n};
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpSocket;
use tokio::time::{Instant, sleep};
use tower::BoxError;
use tower_leeway::Body;

use crate::traffic::words;

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";
const OPENING: &str = r#"{"choices":[{"message":{"role":"assistant","content":""#;
const CLOSING: &str = r#""}}],"usage":{"prompt_tokens":250,"completion_tokens":150}}"#;
const EVENT_OPENING: &str = r#"data: {"choices":[{"delta":{"content":""#;
const EVENT_CLOSING: &str = "\"}}]}\n\n";

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Returns its base URL.
pub(crate) async fn start() -> Result<String, BoxError> {
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let listener = socket.listen(8192)?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).expect("a TCP socket");
            let io = TokioIo::new(stream);
            tokio::spawn(http1::Builder::new().serve_connection(io, service_fn(answer)));
        }
    });
    Ok(url)
}

/// How long ago each of the `ticks` events in `chunk` was sent.
pub(crate) fn ages(chunk: &[u8]) -> impl Iterator<Item = Duration> {
    let now = EPOCH.elapsed();
    let events = str::from_utf8(chunk)
        .unwrap_or_default()
        .split_inclusive("\n\n");
    events.filter_map(move |event| {
        let stamp = event
            .strip_prefix(EVENT_OPENING)?
            .strip_suffix(EVENT_CLOSING)?;
        Some(now - Duration::from_nanos(stamp.parse().ok()?))
    })
}

async fn answer(request: Request<Incoming>) -> Result<Response<Body>, BoxError> {
    let (head, mut body) = request.into_parts();
    while body.frame().await.transpose()?.is_some() {}
    let wish = head.uri.query().and_then(|query| query.split_once('='));
    let (name, amount) = wish.unwrap_or_default();
    let millis = || amount.parse().map(Duration::from_millis);
    if name == "wait" {
        sleep(millis()?).await;
    }
    let (status, kind, body) = match name {
        "ticks" => (200, EVENTS, ticks(millis()?)),
        "json" => (200, JSON, padded(OPENING, amount.parse()?, CLOSING)),
        "error" => (
            400,
            JSON,
            padded(r#"{"error":{"message":""#, amount.parse()?, "\"}}"),
        ),
        "event" => (
            200,
            EVENTS,
            padded(EVENT_OPENING, amount.parse()?, EVENT_CLOSING),
        ),
        _ => (200, JSON, [OPENING, &words(750), CLOSING].concat().into()),
    };
    let mut response = Response::builder()
        .status(status)
        .header("content-type", kind);
    for unit in ["requests", "tokens"] {
        response = response
            .header(format!("x-ratelimit-limit-{unit}"), "1000000000000")
            .header(format!("x-ratelimit-remaining-{unit}"), "999900000000")
            .header(format!("x-ratelimit-reset-{unit}"), "6ms");
    }
    Ok(response.body(body)?)
}

/// The first pause is random, so that streams opened together do not tick together.
fn ticks(interval: Duration) -> Body {
    let pauses = [Duration::ZERO, interval.mul_f64(fastrand::f64())];
    let pauses = stream::iter(pauses).chain(stream::repeat(interval));
    streamed(pauses.then(|pause| async move {
        sleep(pause).await;
        let stamp = EPOCH.elapsed().as_nanos();
        format!("{EVENT_OPENING}{stamp}{EVENT_CLOSING}").into()
    }))
}

fn padded(opening: &'static str, kib: usize, closing: &'static str) -> Body {
    let padding = repeat_n(Bytes::from(words(1024)), kib);
    let chunks = once(opening.into())
        .chain(padding)
        .chain(once(closing.into()));
    streamed(stream::iter(chunks))
}

fn streamed(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    let frames = chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk)));
    Body::new(StreamBody::new(frames))
}
