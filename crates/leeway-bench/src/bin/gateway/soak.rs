//! Calls that each bring a new key, model, run, conversation and query, and ask to be cached.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};
use tower::BoxError;

use crate::program::Program;
use crate::traffic::{chat, client, drain, prompt};

const IN_FLIGHT: usize = 64;
const READINGS: u32 = 20;
/// With the default lifetime, every run after the table has filled would be refused for an hour,
/// and would reach none of the other tables.
const ROUTE: &str = "run_budget = { calls = 100 }\nrun_lifetime = '1m'";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long, default_value_t = 1_000_000)]
    calls: u32,
    #[arg(long, default_value_t = 600)]
    seconds: u64,
}

pub(crate) async fn run(args: &Args, origin: &str) -> Result<(), BoxError> {
    let (gateway, client) = (&Program::start(origin, ROUTE)?, &client());
    let (start, length) = (Instant::now(), Duration::from_secs(args.seconds));
    let calls = stream::iter(0..args.calls).map(|number| async move {
        sleep_until(start + length * number / args.calls).await;
        let request = chat(&gateway.url, &format!("?q={number}"))
            .header("authorization", format!("Bearer key-{number}"))
            .header("x-run-id", number)
            .header("x-leeway-affinity", number)
            .header("x-leeway-freshness", "5m")
            .body(prompt(&format!("model-{number}"), 1000))?;
        drain(client.request(request).await?).await
    });
    let mut replies = calls.buffer_unordered(IN_FLIGHT).zip(stream::iter(1..));
    let mut statuses = BTreeMap::<u16, u32>::new();
    println!("seconds    calls  resident MB  processor s  statuses");
    while let Some((reply, done)) = replies.next().await {
        *statuses.entry(reply?.0).or_default() += 1;
        if done % args.calls.div_ceil(READINGS) == 0 {
            println!(
                "{:7} {done:8} {:12.0} {:12.1}  {statuses:?}",
                start.elapsed().as_secs(),
                gateway.resident_mb()?,
                gateway.processor_time()?.as_secs_f64(),
            );
        }
    }
    Ok(())
}
