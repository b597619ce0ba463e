//! The calls that the measurements make.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, request};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tower::BoxError;

pub(crate) type Client = hyper_util::client::legacy::Client<HttpConnector, Full<Bytes>>;

pub(crate) fn client() -> Client {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    hyper_util::client::legacy::Builder::new(TokioExecutor::new()).build(connector)
}

pub(crate) fn words(bytes: usize) -> String {
    "the ".repeat(bytes / 4)
}

pub(crate) fn prompt(model: &str, bytes: usize) -> Full<Bytes> {
    let text = words(bytes);
    format!(r#"{{"model":"{model}","messages":[{{"role":"user","content":"{text}"}}]}}"#).into()
}

pub(crate) fn chat(base: &str, query: &str) -> request::Builder {
    Request::post(format!("{base}/v1/chat/completions{query}"))
        .header("content-type", "application/json")
}

/// Reads a response to its end, and returns its status and the size of its body.
pub(crate) async fn drain<B>(response: Response<B>) -> Result<(u16, usize), BoxError>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    let (status, mut size) = (response.status().as_u16(), 0);
    let mut body = pin!(response.into_body());
    while let Some(frame) = body.frame().await {
        size += frame.map_err(Into::into)?.data_ref().map_or(0, Bytes::len);
    }
    Ok((status, size))
}

/// In microseconds.
pub(crate) fn percentile(times: &mut [Duration], percent: usize) -> f64 {
    let rank = times.len() * percent / 100;
    times.select_nth_unstable(rank).1.as_secs_f64() * 1e6
}
