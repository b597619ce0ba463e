//! What the layers show of themselves. These tests have a process of their own, for its subscriber.

#[cfg(any(feature = "reqwest", feature = "tonic"))]
mod clients;
mod secrets;
#[cfg(any(feature = "config", feature = "redis"))]
mod settings;
mod traces;

use std::cell::RefCell;
use std::io;
use std::sync::Once;

use http::Request;
use leeway_testkit::Network;
use tower_leeway::{Body, Provider, ProviderFailoverLayer};
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

thread_local! {
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct ThisThread;

impl io::Write for ThisThread {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Logs every event, and every span as it closes, to the thread that it came from.
fn start_logging() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let format = tracing_subscriber::fmt()
            .with_max_level(Level::TRACE)
            .with_ansi(false);
        format
            .without_time()
            .with_span_events(FmtSpan::CLOSE)
            .with_writer(|| ThisThread)
            .init();
    });
    take_log();
}

fn take_log() -> String {
    String::from_utf8(LOG.take()).unwrap()
}

fn chat(uri: &str, stream: bool) -> Request<Body> {
    let body = serde_json::json!({
        "model": "m",
        "messages": [{"role": "user", "content": "hello"}],
        "stream": stream,
        "stream_options": {"include_usage": true},
    });
    Request::post(uri).body(body.to_string().into()).unwrap()
}

fn two_providers() -> ProviderFailoverLayer {
    let providers = ["a", "b"].map(|name| Provider::new(name, format!("http://{name}.test/v1")));
    ProviderFailoverLayer::new(providers).unwrap()
}

fn network(a: &leeway_testkit::Upstream, b: &leeway_testkit::Upstream) -> Network {
    Network::new().host("a.test", a).host("b.test", b)
}
