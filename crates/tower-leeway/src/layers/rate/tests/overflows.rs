//! Rejections that a concurrency layer beneath has explained.

use std::sync::Arc;

use leeway_testkit::{Quota, Upstream};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::util::MapResponseLayer;

use super::*;
use crate::call::Overflow;
use crate::testing::{Client as _, secs};

type Mark = Arc<Mutex<Option<Overflow>>>;

/// A client whose rejections carry whatever the mark is set to.
fn marking(provider: &Upstream) -> (impl crate::testing::Client, Mark) {
    let mark = Mark::default();
    let current = mark.clone();
    let add_mark = MapResponseLayer::new(move |mut response: Response<leeway_testkit::Body>| {
        if let Some(overflow) = *current.lock() {
            response.extensions_mut().insert(overflow);
        }
        response
    });
    let client = RateHeaderLayer::new().layer(add_mark.layer(provider.clone()));
    (client, mark)
}

#[tokio::test(start_paused = true)]
async fn an_overflow_holds_nobody_back() {
    let provider = Upstream::silent().script([429; 20]);
    let (client, mark) = marking(&provider);
    *mark.lock() = Some(Overflow::Known);
    for _ in 0..20 {
        assert_eq!(client.timed(get("/")).await.1, Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_was_measured_from_overflows_is_dropped() {
    let provider = Upstream::silent().quota(Quota::per_second(2));
    let (client, mark) = marking(&provider);
    for _ in 0..200 {
        client.send(get("/")).await;
    }
    *mark.lock() = Some(Overflow::Discovered);
    provider.enqueue(429);
    client.send(get("/")).await;

    let (_provider, start) = (provider.always(200), Instant::now());
    client.send_all((0..20).map(|_| get("/"))).await;
    assert_seconds(start.elapsed(), 0.0..=1.0);
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_slots_does_not_end_a_long_pause() {
    for overflow in [Overflow::Suspected, Overflow::Discovered] {
        let slow = leeway_testkit::Reply::status(429).after(secs(2));
        let long = leeway_testkit::Reply::status(429).header("retry-after", 3600);
        let provider = Upstream::silent().script([slow, long]);
        let (client, mark) = marking(&provider);
        let first = client.spawn(get("/one"));
        tokio::time::sleep(secs(1)).await;
        client.send(get("/one")).await;
        *mark.lock() = Some(overflow);
        first.await.unwrap();
        client.send(get("/one")).await;
        assert_eq!(provider.received(), 2);
    }
}
