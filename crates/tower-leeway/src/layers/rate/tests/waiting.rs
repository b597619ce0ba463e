//! Stated waits, backoff and spent credit.

use std::time::UNIX_EPOCH;

use leeway_testkit::{Dialect, Quota, Reply};
use tokio::time::sleep;

use super::*;

fn retry_after(seconds: u32) -> Reply {
    Reply::status(429).header("retry-after", seconds)
}

#[tokio::test(start_paused = true)]
async fn a_huge_wait_refuses_at_once_and_ends_when_the_provider_is_forgotten() {
    let provider = Upstream::silent().script([retry_after(1_209_600)]);
    let client = Client::new(&provider);
    let response = client
        .call_with(CallOptions::new().deadline(SECOND * 30))
        .await;
    assert_eq!(provider.elapsed(), Duration::ZERO);
    assert_seconds(advice(&response).1.unwrap(), 1_209_600.0..=1_209_601.0);

    sleep(SECOND * 60).await;
    assert_eq!(client.call().await.status(), 429);
    assert!(!client.handle.forget("other.test"));
    assert!(client.handle.forget("api.test"));
    assert_eq!(client.call().await.status(), 200);
    assert_eq!(provider.received(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_long_block_is_tried_by_one_new_call_every_five_minutes() {
    let provider = Upstream::silent().script([retry_after(86_400), retry_after(86_000)]);
    let client = Client::new(&provider);
    while client.call().await.status() != 200 {
        sleep(SECOND * 10).await;
    }
    assert_eq!(provider.times(), [0, 300, 600].map(Duration::from_secs));
    client.work(10, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_wait_stated_only_in_the_body_is_kept() {
    let detail =
        json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "39.5s"});
    let error =
        json!({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [detail]}});
    let provider = Upstream::silent().script([Reply::status(429).json(error)]);
    let options = CallOptions::new().max_attempts(3).deadline(SECOND * 60);
    assert_eq!(
        Client::new(&provider).call_with(options).await.status(),
        200
    );
    assert_eq!(provider.received(), 2);
    assert_seconds(provider.times()[1], 39.5..=39.6);
}

async fn time_of_retry_after_epoch_reset(provider: Upstream, reset_in: i64) -> Duration {
    let now = provider
        .wall_time()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs();
    provider.enqueue(
        Reply::status(429)
            .header("x-ratelimit-limit", 60)
            .header("x-ratelimit-remaining", 0)
            .header("x-ratelimit-reset", now.saturating_add_signed(reset_in)),
    );
    assert_eq!(Client::new(&provider).call().await.status(), 200);
    provider.times()[1]
}

#[tokio::test(start_paused = true)]
async fn an_epoch_reset_is_read_on_the_providers_clock() {
    let behind = Upstream::silent().clock_behind(SECOND * 90);
    assert_seconds(
        time_of_retry_after_epoch_reset(behind, 10).await,
        10.0..=11.0,
    );
    let ahead = Upstream::silent().clock_ahead(SECOND * 90);
    assert_seconds(
        time_of_retry_after_epoch_reset(ahead, 10).await,
        10.0..=11.0,
    );
}

#[tokio::test(start_paused = true)]
async fn a_reset_in_the_past_means_a_short_backoff() {
    assert_seconds(
        time_of_retry_after_epoch_reset(Upstream::silent(), -30).await,
        0.1..=2.0,
    );
}

#[tokio::test(start_paused = true)]
async fn callers_leave_a_pause_spread_out_and_never_early() {
    let limiter = parking_lot::Mutex::new(leeway_testkit::Limiter::new([Quota::window(5, SECOND)]));
    let provider = Upstream::silent()
        .latency(MILLI * 50)
        .fault(move |request| {
            let admission = limiter.lock().admit(request.at, Default::default());
            admission.err().map(|_| retry_after(2))
        });
    Client::new(&provider).work(50, 1).await;

    let requests = provider.requests();
    for rejected in requests
        .iter()
        .filter(|request| request.status.unwrap() == 429)
    {
        let pause = rejected.at + MILLI..rejected.at + SECOND * 2;
        assert!(!requests.iter().any(|request| pause.contains(&request.at)));
    }
    let mut after_a_pause = provider.times();
    after_a_pause.retain(|at| *at > SECOND);
    assert!(after_a_pause.windows(3).all(|times| times[2] > times[0]));
    assert!(provider.rejected() < 15, "{}", provider.rejected());
}

#[tokio::test(start_paused = true)]
async fn a_late_success_neither_lifts_a_pause_nor_raises_the_quota() {
    let stamped = |reply: Reply, left| {
        (reply.header("x-ratelimit-limit", 10))
            .header("x-ratelimit-remaining", left)
            .header("x-ratelimit-reset", 5)
    };
    let late = stamped(Reply::ok(), 9).after(SECOND);
    let provider = Upstream::silent().script([late, stamped(retry_after(5), 0)]);
    let client = Client::new(&provider);
    let first_then_third = async {
        client.call().await;
        assert_eq!(client.handle.quotas()[0].levels[0].remaining, 0);
        client.call().await;
    };
    let second = async {
        sleep(MILLI * 10).await;
        client.call_with(CallOptions::new().max_attempts(1)).await;
    };
    tokio::join!(first_then_third, second);
    assert_seconds(provider.times()[2], 5.01..=5.1);
}

#[tokio::test(start_paused = true)]
async fn spent_credit_fails_at_once_and_is_soon_probed() {
    let provider = Upstream::openai().always(Dialect::OpenAi.out_of_credit());
    let client = Client::new(&provider);
    for _ in 0..10 {
        assert_eq!(advice(&client.call().await).0, Reason::CreditSpent);
    }
    assert_eq!(
        (provider.received(), provider.elapsed()),
        (1, Duration::ZERO)
    );
    assert!(client.handle.quotas()[0].credit_spent);

    provider.recover();
    sleep(SECOND * 3).await;
    client.work(10, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_rejection_that_mentions_tokens_and_a_limit_is_waited_out() {
    let message = "Requests have exceeded the token rate limit of your current pricing tier.";
    let rejection = retry_after(2).json(json!({"error": {"code": "429", "message": message}}));
    let provider = Upstream::silent().script([rejection]);
    assert_eq!(
        Client::new(&provider)
            .send(chat("m", "k", 10, 10))
            .await
            .status(),
        200
    );
    assert_seconds(provider.times()[1], 2.0..=2.1);
}

#[tokio::test(start_paused = true)]
async fn a_standing_rejection_is_probed_within_seconds_and_then_at_growing_capped_intervals() {
    let provider = Upstream::silent().always(429);
    let client = Client::new(&provider);
    let call = |number| {
        let client = &client;
        async move {
            sleep(SECOND * number).await;
            client.call_with(CallOptions::new().max_attempts(1)).await
        }
    };
    join_all((0..600).map(call)).await;
    let gaps: Vec<_> = provider
        .times()
        .windows(2)
        .map(|pair| pair[1] - pair[0])
        .collect();
    assert!(gaps[..10].iter().all(|gap| *gap < SECOND * 5), "{gaps:?}");
    assert!(gaps[10..].is_sorted(), "{gaps:?}");
    assert_seconds(*gaps.last().unwrap(), 59.0..=61.0);
    assert!(gaps.len() < 60, "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lone_call_spreads_its_sends_over_the_time_that_it_has() {
    let provider = Upstream::silent().outage(Duration::ZERO..SECOND * 50, 429);
    assert_eq!(Client::new(&provider).call().await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn stray_rejections_under_light_traffic_do_not_slow_a_later_burst() {
    let provider = Upstream::silent().latency(MILLI * 100);
    let client = Client::new(&provider);
    for number in 0..12 {
        if number % 5 == 0 {
            provider.enqueue(429);
        }
        client.work(1, 1).await;
        sleep(SECOND * 10).await;
    }
    let start = provider.elapsed();
    client.work(100, 1).await;
    assert_seconds(provider.elapsed() - start, 0.0..=10.0);
}

#[tokio::test(start_paused = true)]
async fn a_stated_wait_that_proves_false_is_not_taken_for_the_length_of_a_window() {
    let provider = Upstream::silent().script([429, 429]);
    let client = Client::new(&provider);
    client.work(2, 3).await;
    provider.enqueue(retry_after(86_400));
    assert_eq!(client.call().await.status(), 429);
    sleep(SECOND * 301).await;
    let start = tokio::time::Instant::now();
    client.work(1, 30).await;
    assert_seconds(start.elapsed(), 0.0..=30.0);
}
