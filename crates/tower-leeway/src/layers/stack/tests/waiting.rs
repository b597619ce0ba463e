//! A queue that moves loses nobody, and a refusal says truly how long to wait.

use futures_util::StreamExt;
use futures_util::future::join_all;
use leeway_testkit::{Quota, Reply, Upstream};
use tower::{Layer, ServiceExt};

use crate::testing::*;
use crate::{Body, CallOptions, LeewayLayer, Profile};

fn numbered(number: u32) -> http::Request<Body> {
    chat(serde_json::json!({"user": number.to_string()}))
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_takes_far_longer_than_the_deadline_is_served_whole() {
    for quota in [Quota::bucket(50, secs(60)), Quota::window(50, secs(60))] {
        let client =
            LeewayLayer::new(Profile::Llm).layer(Upstream::openai().quota(quota).latency(secs(1)));
        let batch = || (0..1000).map(numbered);
        let joined = join_all(batch().map(|request| client.send(request))).await;
        let spawned = client.send_all(batch()).await;
        let streamed = client.clone().call_all(futures_util::stream::iter(batch()));
        let streamed: Vec<_> = streamed.map(Result::unwrap).collect().await;
        for responses in [joined, spawned, streamed] {
            assert!(responses.iter().all(|response| response.status() == 200));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn layers_stacked_by_hand_let_a_call_queue_as_long() {
    let provider = Upstream::openai().quota(Quota::bucket(1, secs(60)));
    let client =
        crate::ClassifiedRetryLayer::new().layer(crate::RateHeaderLayer::new().layer(provider));
    let responses = client.send_all((0..30).map(numbered)).await;
    assert!(responses.iter().all(|response| response.status() == 200));
}

#[tokio::test(start_paused = true)]
async fn a_chosen_wait_is_not_cut_to_the_default_deadline() {
    for profile in [Profile::Llm, Profile::Search] {
        let provider = Upstream::silent().script([Reply::status(429).header("retry-after", 7000)]);
        let client = LeewayLayer::new(profile)
            .max_wait(secs(7200))
            .layer(provider);
        let (response, took) = client.timed(get("http://a.test/")).await;
        assert!(response.status() == 200 && took >= secs(7000), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_admits_nothing_ends_every_wait() {
    let client = LeewayLayer::new(Profile::Llm).layer(Upstream::silent().always(429));
    let calls = join_all((0..100).map(|number| client.timed(numbered(number)))).await;
    for (response, took) in calls {
        assert!(response.status() == 429 && took < secs(100), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_states_how_long_a_new_call_would_wait() {
    let provider = Upstream::openai().quota(Quota::bucket(120, secs(60)));
    let client = LeewayLayer::new(Profile::Llm).layer(provider);
    let _batch: Vec<_> = (0..600)
        .map(|number| client.spawn(numbered(number)))
        .collect();
    tokio::time::sleep(secs(1)).await;
    let hasty = numbered(600).with(CallOptions::new().max_wait(secs(10)));
    let stated = report(&client.send(hasty).await).retry_after().unwrap();
    let (_, took) = client.timed(numbered(601)).await;
    assert!(
        took > secs(200) && stated.abs_diff(took) < took / 20,
        "{stated:?} for {took:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_category_that_lengthens_the_deadline_lengthens_the_wait_too() {
    let provider = Upstream::silent().script([Reply::status(429).header("retry-after", 20)]);
    let client = LeewayLayer::default().deadline(secs(5)).layer(provider);
    let options = CallOptions::new().category(crate::Category::Llm);
    assert_eq!(client.send(get("/").with(options)).await.status(), 200);
}
