//! A narrow failure stays narrow, and nothing is paid for twice on a guess.

use std::time::Duration;

use tokio::time::timeout;

use super::*;

fn prompt(model: &str, number: u32) -> http::Request<Body> {
    chat(json!({"model": model, "user": format!("caller {number}")}))
}

/// Starts a call every `gap`, and gives each one's status and time.
async fn steadily(
    client: &impl Client,
    gap: Duration,
    requests: impl Iterator<Item = http::Request<Body>>,
) -> Vec<(u16, Duration)> {
    let calls = requests.enumerate().map(async |(number, request)| {
        sleep(gap * number as u32).await;
        let (response, took) = client.timed(request).await;
        (response.status().as_u16(), took)
    });
    futures_util::future::join_all(calls).await
}

fn holds(sent: &leeway_testkit::Received, text: &str) -> bool {
    String::from_utf8_lossy(&sent.body).contains(text)
}

#[tokio::test(start_paused = true)]
async fn a_lone_provider_that_fails_at_random_serves_all_that_five_sends_would() {
    for (percent, least) in [(30, 595), (60, 535)] {
        let dice = parking_lot::Mutex::new(fastrand::Rng::with_seed(percent));
        let a = Upstream::silent()
            .latency(ms(300))
            .fault(move |_| (dice.lock().u64(..100) < percent).then(|| 529.into()));
        let client = stacked(&ProviderFailoverLayer::per_origin(), &[&a]);
        let results = steadily(&client, ms(100), (0..600).map(|number| prompt("m", number))).await;
        let served = results.iter().filter(|(status, _)| *status == 200).count();
        assert!(served >= least, "{served} served with {percent}% failing");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_model_prompt_or_key_delays_no_other_call() {
    let kinds: [fn(u32) -> http::Request<Body>; 3] = [
        |number| prompt("broken", number),
        |_| chat(json!({"user": "broken"})),
        |number| prompt("m", number).header("authorization", "Bearer broken"),
    ];
    for broken in kinds {
        let a = Upstream::silent().latency(ms(200)).fault(|sent| {
            (holds(sent, "broken") || sent.headers.contains_key("authorization"))
                .then(|| 500.into())
        });
        let client = stacked(&ProviderFailoverLayer::per_origin(), &[&a]);
        // The healthy calls begin only once the others have failed for a while.
        let is_healthy = |number: u32| number >= 100 && number.is_multiple_of(10);
        let requests = (0..1000).map(|number| {
            if is_healthy(number) {
                prompt("m", number)
            } else {
                broken(number)
            }
        });
        for (number, result) in (0..).zip(steadily(&client, ms(100), requests).await) {
            assert!(
                !is_healthy(number) || result == (200, ms(200)),
                "{number}: {result:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_is_down_is_thinned_beside_a_healthy_one() {
    let a = Upstream::silent().fault(|sent| holds(sent, "broken").then(|| 529.into()));
    let layer = ProviderFailoverLayer::per_origin();
    let requests = (0..1000).map(|number| prompt(["m", "broken"][number as usize % 2], number));
    steadily(&stacked(&layer, &[&a]), ms(50), requests).await;
    assert!(a.received() < 500 + 200, "{}", a.received());
    assert_eq!(
        (layer.health()[0].state, layer.health()[0].failing_routes),
        (BreakerState::Closed, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_over_many_routes_and_keys_is_one_outage() {
    let a = Upstream::silent().outage(secs(0)..secs(30), 500);
    let client = stacked(&ProviderFailoverLayer::per_origin(), &[&a]);
    let word = |number: u32| {
        number
            .to_string()
            .bytes()
            .map(|digit| char::from(digit + 49))
            .collect::<String>()
    };
    let requests = (0..600).map(|number| {
        get(&format!("http://a.test/{}", word(number))).header("authorization", &word(number))
    });
    let results = steadily(&client, ms(50), requests).await;
    assert!(results.iter().all(|(status, _)| *status == 200));
    assert!(a.received() < 700, "{}", a.received());
}

#[tokio::test(start_paused = true)]
async fn callers_who_give_up_on_a_hung_provider_spare_later_ones() {
    let (a, b) = (Upstream::openai().always(Reply::hang()), Upstream::openai());
    let layer = failover(2);
    let client = stacked(&layer, &[&a, &b]);
    let calls = (0..120).map(async |number| {
        sleep(secs(number.into())).await;
        timeout(secs(30), client.send(prompt("m", number)))
            .await
            .is_ok()
    });
    let served = futures_util::future::join_all(calls).await;
    assert!(
        served[35..].iter().all(|is_served| *is_served),
        "{served:?}"
    );
    assert!(layer.health()[0].trips > 0);
}

#[tokio::test(start_paused = true)]
async fn a_call_within_its_providers_usual_time_is_sent_once() {
    for latency in [7, 9] {
        let upstreams = [(); 2].map(|()| Upstream::openai().latency(secs(latency)));
        let client = stacked(&failover(2).deadline(secs(10)), &upstreams.each_ref());
        for number in 0..10 {
            assert_eq!(server(&client.send(prompt("m", number)).await), "a");
        }
        // Before any answer, nothing tells nine seconds from a hang.
        assert_eq!(upstreams[1].received(), usize::from(latency == 9));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_search_gets_all_the_time_left_and_then_is_known_to_be_slow() {
    let a = Upstream::silent().latency(secs(12));
    let client = LeewayLayer::new(Profile::Search).layer(a.clone());
    for (query, sends) in [("one", 2), ("two", 3)] {
        assert_eq!(
            client
                .send(get(&format!("http://a.test/?q={query}")))
                .await
                .status(),
            200
        );
        assert_eq!(a.received(), sends);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_at_the_only_provider_is_sent_again_beside_itself() {
    for layer in [ProviderFailoverLayer::per_origin(), failover(1)] {
        let a = Upstream::openai().script([Reply::normal(), Reply::hang(), Reply::hang()]);
        let client = stacked(&layer, &[&a]);
        client.send(ask()).await;
        let (response, took) = client.timed(ask()).await;
        assert_eq!(
            (response.status().as_u16(), took, a.in_flight()),
            (200, secs(450), 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeat_that_has_to_queue_is_not_overdue_itself() {
    let a = Upstream::openai().script([Reply::normal(), Reply::hang(), limited(20)]);
    let client = stacked(&failover(1), &[&a]);
    client.send(ask()).await;
    let hung = client.spawn(ask());
    sleep(secs(290)).await;
    client.send(prompt("m", 1)).await;
    assert_eq!(
        (hung.await.unwrap().status().as_u16(), a.received()),
        (200, 5)
    );
}

#[tokio::test(start_paused = true)]
async fn a_failing_provider_that_is_also_full_is_waited_for() {
    let quota = || leeway_testkit::Quota::bucket(1, secs(1));
    let a = Upstream::openai()
        .quota(quota())
        .fault(|sent| (sent.number % 2 == 0).then(|| 503.into()));
    let client = stacked(&failover(2), &[&a, &Upstream::openai().quota(quota())]);
    let responses = client
        .send_all((0..300).map(|number| prompt("m", number)))
        .await;
    assert!(responses.iter().all(|response| response.status() == 200));
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_is_reported_soon() {
    let client = stacked(&failover(1), &[&Upstream::silent().always(500)]);
    let results = steadily(&client, secs(1), (0..300).map(|number| prompt("m", number))).await;
    assert!(results.iter().all(|(status, _)| *status >= 500));
    let longest = results[100..].iter().map(|(_, took)| *took).max().unwrap();
    assert!(longest < secs(45), "{longest:?}");
}

#[tokio::test(start_paused = true)]
async fn one_repeat_shows_whether_a_whole_batch_hangs() {
    let a = Upstream::openai().outage(secs(0)..secs(60), Reply::hang());
    let responses = stacked(&failover(1), &[&a])
        .send_all((0..50).map(|number| prompt("m", number)))
        .await;
    assert!(responses.iter().all(|response| response.status() == 200));

    let slow = Upstream::openai().latency(secs(400));
    stacked(&failover(1), &[&slow])
        .send_all((0..50).map(|number| prompt("m", number)))
        .await;
    assert!(slow.received() <= 52, "{}", slow.received());
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_keeps_flapping_is_ridden_out_by_backoff() {
    let start = tokio::time::Instant::now();
    let is_down = move || start.elapsed().as_millis() % 3200 < 2200;
    let a = Upstream::silent()
        .latency(secs(5))
        .fault(move |_| is_down().then(|| 502.into()));
    let results = steadily(
        &stacked(&failover(1), &[&a]),
        ms(100),
        (0..900).map(|number| prompt("m", number)),
    )
    .await;
    let last_third = results[600..].iter().map(|(_, took)| *took);
    // Five sends with their backoff take under eight seconds.
    assert!(
        last_third.clone().max() < Some(secs(5 + 8)),
        "{:?}",
        last_third.max()
    );
}

#[tokio::test(start_paused = true)]
async fn an_overdue_attempt_counts_against_the_providers_that_a_call_may_use() {
    let a = Upstream::openai().script([Reply::normal(), limited(20)]);
    let b = Upstream::openai().script([Reply::normal(), Reply::reset()]);
    let c = Upstream::openai().script([Reply::normal(), Reply::hang()]);
    let client = stacked(&failover(3).max_providers(2), &[&a, &b, &c]);
    client.send(ask()).await;
    for number in 0..3 {
        let before = [&a, &b, &c].map(Upstream::received);
        client.send(prompt("m", number)).await;
        let after = [&a, &b, &c].map(Upstream::received);
        assert!(
            (0..3).any(|at| before[at] == after[at]),
            "{before:?} {after:?}"
        );
    }
}
