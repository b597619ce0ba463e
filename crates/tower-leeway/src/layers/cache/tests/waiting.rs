//! How long a follower waits for its leader.

use super::*;
use crate::{ClassifiedRetryLayer, ConcurrencyLimitLayer, LeewayLayer};

/// Keeps a layer with one slot busy for an hour, with a queue that moves each minute.
fn queue_an_hour(client: &impl Client) {
    for number in 0..60 {
        client.spawn(post(&format!("http://a.test/job/{number}"), ""));
    }
}

async fn assert_all_served_after_an_hour(client: impl Client, provider: &Upstream) {
    queue_an_hour(&client);
    let responses = client.send_all((0..5).map(|_| get(URL))).await;
    for response in &responses {
        assert_eq!(response.status(), 200);
        assert_eq!(report(response).waited().as_secs(), 3600);
    }
    assert_eq!(provider.received(), 61);
}

#[tokio::test(start_paused = true)]
async fn followers_lose_nothing_behind_a_leader_that_queues_for_an_hour() {
    let stack = || LeewayLayer::default().concurrency(ConcurrencyLimitLayer::new(1));
    for stack in [stack(), stack().max_wait(secs(7200))] {
        let provider = Upstream::silent().latency(secs(60));
        assert_all_served_after_an_hour(stack.layer(provider.clone()), &provider).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_above_the_cache_does_not_time_a_waiting_follower_out() {
    let provider = Upstream::silent().latency(secs(60));
    let client = ServiceBuilder::new()
        .layer(ClassifiedRetryLayer::new())
        .layer(DedupeCacheLayer::new())
        .layer(ConcurrencyLimitLayer::new(1))
        .service(provider.clone());
    assert_all_served_after_an_hour(client, &provider).await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_keeps_a_deadline_that_was_chosen_for_it() {
    let stack = LeewayLayer::default().concurrency(ConcurrencyLimitLayer::new(1));
    let client = stack.layer(Upstream::silent().latency(secs(60)));
    queue_an_hour(&client);
    client.spawn(get(URL));
    sleep(secs(1)).await;
    let hasty = get(URL).with(CallOptions::new().deadline(secs(100)));
    let (response, time) = client.timed(hasty).await;
    assert_eq!(
        (reason(&response), time),
        (Some(Reason::TimedOut), secs(100))
    );
}

#[tokio::test(start_paused = true)]
async fn the_time_that_a_provider_takes_is_no_part_of_a_followers_wait() {
    let provider = Upstream::silent().latency(secs(5));
    let client = (LeewayLayer::default().max_wait(secs(1))).layer(provider.clone());
    let responses = client.send_all([get(URL), get(URL)]).await;
    assert_eq!(report(&responses[1]).source(), Source::Shared);
    assert_eq!(report(&responses[1]).waited(), secs(0));
}

#[tokio::test(start_paused = true)]
async fn followers_of_a_call_that_hangs_do_not_each_wait_a_deadline_in_turn() {
    let client = DedupeCacheLayer::new().profile(Profile::Llm);
    let client = client.layer(Upstream::silent().always(Reply::hang()));
    let start = Instant::now();
    client.send_all((0..5).map(|_| get(URL))).await;
    assert_eq!(start.elapsed(), secs(600));
}

#[tokio::test(start_paused = true)]
async fn a_shut_provider_is_reported_at_once_though_an_identical_call_waits_it_out() {
    let provider = Upstream::silent().script([Reply::status(429).header("retry-after", 3000)]);
    let client = LeewayLayer::default().layer(provider);
    client.spawn(get(URL).with(CallOptions::new().max_wait(secs(7200))));
    sleep(secs(1)).await;
    let (response, time) = client.timed(get(URL)).await;
    assert_eq!(
        (reason(&response), time),
        (Some(Reason::RateLimited), secs(0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_takes_over_does_not_start_its_wait_anew() {
    let client = crate::LeewayLayer::default()
        .max_wait(secs(60))
        .concurrency(crate::ConcurrencyLimitLayer::new(1))
        .layer(Upstream::silent().always(Reply::hang()));
    let _holding_the_slot = client.spawn(post("/job", ""));
    let start = Instant::now();
    client.send_all((0..5).map(|_| get(URL))).await;
    assert_eq!(start.elapsed().as_secs(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_fails_fast_follows_only_its_like() {
    let provider = Upstream::silent().script([Reply::status(429).header("retry-after", 30)]);
    let client = crate::LeewayLayer::default().layer(provider.clone());
    let hasty = || get(URL).with(CallOptions::new().fail_fast(true));
    let patient = client.spawn(get(URL));
    sleep(secs(1)).await;
    let (response, took) = client.timed(hasty()).await;
    assert_eq!((response.status().as_u16(), took), (429, secs(0)));
    assert_eq!(patient.await.unwrap().status(), 200);

    let provider = Upstream::silent().latency(secs(1));
    search(&provider).send_all([hasty(), hasty()]).await;
    assert_eq!(provider.received(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_does_not_follow_one_that_may_queue_for_longer_than_it_can() {
    let provider = Upstream::silent().script([Reply::status(429).header("retry-after", 40)]);
    let client = crate::LeewayLayer::default().layer(provider.clone());
    let leader = client.spawn(get("http://a.test/"));
    tokio::time::sleep(secs(1)).await;

    let hurried = get("http://a.test/").with(CallOptions::new().max_wait(secs(1)));
    let (response, time) = client.timed(hurried).await;
    assert_eq!((response.status().as_u16(), time), (429, secs(0)));
    assert_eq!(leader.await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn an_urgent_call_does_not_follow_a_batch_call() {
    let provider = Upstream::silent().script([Reply::ok().after(secs(20))]);
    let client = search(&provider);
    let _batch = client.spawn(get(URL).with(CallOptions::new().priority(Priority::BATCH)));
    sleep(ms(1)).await;
    assert!(
        client
            .timed(get(URL).with(CallOptions::new().priority(Priority::URGENT)))
            .await
            .1
            < secs(1)
    );
}

#[tokio::test(start_paused = true)]
async fn followers_that_came_late_to_a_failing_leader_try_once_more_together() {
    let provider = Upstream::silent().script([500; 5]).network_delay(ms(5));
    let client = LeewayLayer::default().layer(provider.clone());
    let early = [client.spawn(get(URL)), client.spawn(get(URL))];
    sleep(secs(1)).await;
    let late = client.send_all((0..10).map(|_| get(URL))).await;
    assert!(late.iter().all(|response| response.status() == 200));
    for call in early {
        assert_eq!(call.await.unwrap().status(), 500);
    }
    assert_eq!(provider.received(), 6);
}
