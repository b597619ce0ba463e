//! Fifty agents share one rate-limited API key: first with the retries that SDKs have built in, and
//! then with tower-leeway. The provider is simulated on loopback, so no key or network is needed.

mod agents;
mod plain_retry;
mod progress;

use std::time::Duration;

use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use leeway_testkit::{Quota, Server, Upstream};
use tower::{BoxError, ServiceBuilder};
use tower_leeway::{LeewayLayer, Profile};

use agents::{AGENTS, CALLS};
use plain_retry::{MAX_SENDS, PlainRetry};

const REQUESTS_A_MINUTE: u64 = 1800;
const REQUESTS_LEFT: u64 = 30;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    println!(
        "{AGENTS} agents make {CALLS} calls to a simulated OpenAI that allows {REQUESTS_A_MINUTE} a minute,\n\
         with {REQUESTS_LEFT} left. Neither client is told that. Each sends a call up to {MAX_SENDS} times.\n"
    );
    let http = Client::builder(TokioExecutor::new()).build_http();

    let client = ServiceBuilder::new()
        .retry(PlainRetry::default())
        .service(http.clone());
    let plain = agents::run("plain retry", client, provider()).await?;

    let client = ServiceBuilder::new()
        .layer(LeewayLayer::new(Profile::Llm))
        .service(http);
    let leeway = agents::run("tower-leeway", client, provider()).await?;

    progress::print_table([plain, leeway]);
    Ok(())
}

/// A fresh provider for each client, with the same quota and the same latency for each prompt.
fn provider() -> Server {
    Upstream::openai()
        .quota(Quota::per_minute(REQUESTS_A_MINUTE).starting_at(REQUESTS_LEFT))
        .network_delay(Duration::from_millis(10))
        .latency_with(|request| Duration::from_millis(100 + request.body.len() as u64 / 4))
        .serve()
}
