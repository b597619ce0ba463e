//! Many event streams at once, directly and through the gateway.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tower::BoxError;

use crate::origin::ages;
use crate::program::Program;
use crate::traffic::{chat, client, percentile, prompt};

const OPENING_AT_ONCE: usize = 64;
/// Events that piled up while the other streams opened are read in this time, and not counted.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long, default_value_t = 5000)]
    streams: usize,
    /// The time between the events of one stream
    #[arg(long, default_value_t = 250)]
    interval_ms: u64,
    #[arg(long, default_value_t = 1000)]
    prompt_bytes: usize,
    #[arg(long, default_value_t = 10)]
    seconds: u64,
}

pub(crate) async fn run(args: &Args, origin: &str) -> Result<(), BoxError> {
    let gateway = Program::start(origin, "")?;
    for (name, base) in [("direct", origin), ("gateway", &gateway.url)] {
        let bodies = open(args, base).await?;
        let from = Instant::now() + SETTLING;
        let until = from + Duration::from_secs(args.seconds);
        let readers: JoinSet<_> = (bodies.into_iter())
            .map(|body| read(body, from, until))
            .collect();
        let delays: Result<Vec<_>, _> = readers.join_all().await.into_iter().collect();
        let mut delays = delays?.concat();
        println!(
            "{name:8} {} events, median {:.0} µs, 99th percentile {:.0} µs",
            delays.len(),
            percentile(&mut delays, 50),
            percentile(&mut delays, 99),
        );
    }
    println!("the gateway's peak: {:.0} MB resident", gateway.peak_mb()?);
    Ok(())
}

async fn open(args: &Args, base: &str) -> Result<Vec<Incoming>, BoxError> {
    let (client, query) = (client(), format!("?ticks={}", args.interval_ms));
    let body = prompt("gpt-4o", args.prompt_bytes);
    let calls = stream::iter(0..args.streams).map(|_| async {
        let response = client
            .request(chat(base, &query).body(body.clone())?)
            .await?;
        match response.status().is_success() {
            true => Ok(response.into_body()),
            false => Err(format!("a stream got {}", response.status()).into()),
        }
    });
    calls.buffer_unordered(OPENING_AT_ONCE).try_collect().await
}

async fn read(
    mut body: Incoming,
    from: Instant,
    until: Instant,
) -> Result<Vec<Duration>, BoxError> {
    let mut delays = Vec::new();
    while let Ok(frame) = timeout_at(until, body.frame()).await {
        let frame = frame.ok_or("a stream ended early")??;
        if let Some(chunk) = frame.data_ref().filter(|_| Instant::now() >= from) {
            delays.extend(ages(chunk));
        }
    }
    Ok(delays)
}
