//! Providers that reject the calls beyond a limit.

use leeway_testkit::Quota;
use tower::ServiceBuilder;

use super::*;
use crate::failover::BreakerState;
use crate::{ClassifiedRetryLayer, Monitor, RateHeaderLayer};

fn failed(provider: &Upstream) -> usize {
    provider.received() - provider.accepted()
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_learned_whatever_its_rejections_look_like() {
    let statuses = [429, 503, 529];
    let worded = statuses.map(Reply::too_many_concurrent);
    let with_wait = statuses.map(|status| Reply::status(status).header("retry-after", 1));
    for rejection in worded
        .into_iter()
        .chain(statuses.map(Reply::status))
        .chain(with_wait)
    {
        let provider = provider(Slots::rejecting(12, rejection.clone()));
        let ((stack, layer), start) = (stack(), Instant::now());
        work(&stack.layer(provider.clone()), 80, 1000, ask).await;
        assert!(
            slots_used(1000, start) > 11.3,
            "{rejection:?}: {}",
            slots_used(1000, start)
        );
        assert!(
            failed(&provider) <= 35,
            "{rejection:?}: {}",
            failed(&provider)
        );
        assert_eq!(learned(&layer), [(12, LimitCause::Rejections)]);
    }
}

#[tokio::test(start_paused = true)]
async fn layers_stacked_by_hand_learn_it_too() {
    let (provider, start) = (provider(Slots::rejecting(12, 429)), Instant::now());
    let client = ServiceBuilder::new()
        .layer(ClassifiedRetryLayer::new().profile(Profile::Llm))
        .layer(RateHeaderLayer::new())
        .layer(ConcurrencyLimitLayer::new(1000).learn_limits(true))
        .service(provider.clone());
    work(&client, 80, 1000, ask).await;
    assert!(slots_used(1000, start) > 11.3 && failed(&provider) <= 35);
}

#[tokio::test(start_paused = true)]
async fn a_plain_limit_learns_nothing() {
    let slots = || provider(Slots::rejecting(2, Reply::too_many_concurrent(429)));
    let layer = ConcurrencyLimitLayer::new(10);
    layer.layer(slots()).send_all((0..10).map(|_| ask())).await;
    let off = layer.clone().learn_limits(false);
    stack()
        .0
        .concurrency(off)
        .layer(slots())
        .send_all((0..10).map(|_| ask()))
        .await;
    assert_eq!(learned(&layer), []);
}

#[tokio::test(start_paused = true)]
async fn the_next_call_goes_when_one_ends_and_has_not_used_up_its_sends() {
    for rejection in [Reply::status(429), Reply::too_many_concurrent(429)] {
        let slots = Slots::rejecting(3, rejection.header("retry-after", 1));
        let provider = Upstream::silent().slots(slots).latency(secs(11));
        work(&stack().0.layer(provider.clone()), 5, 5, ask).await;
        // A call that was just rejected still keeps to the second that it was told.
        assert!(provider.elapsed() <= secs(23), "{:?}", provider.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_number_of_sends_that_the_user_chose_still_holds() {
    let slots = Slots::rejecting(1, Reply::too_many_concurrent(429));
    let provider = Upstream::silent().slots(slots).latency(secs(1));
    let client = stack().0.max_attempts(1).layer(provider.clone());
    let responses = client.send_all([ask(), ask()]).await;
    assert!(
        responses
            .iter()
            .map(|response| response.status())
            .eq([200, 429])
    );
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_serves_everyone_at_full_speed_with_its_breaker_closed() {
    for rejection in [Reply::server_busy(), Reply::status(503)] {
        let slots = Slots::rejecting(2, rejection).queue(6);
        let (provider, monitor) = (
            Upstream::silent().slots(slots).latency(secs(1)),
            Monitor::new(),
        );
        let client = stack().0.monitor(monitor.clone()).layer(provider.clone());
        work(&client, 60, 60, ask).await;
        assert!(provider.elapsed() < ms(30_500), "{:?}", provider.elapsed());
        let breakers = monitor.snapshot().breakers;
        assert_eq!(
            (breakers[0].state, breakers[0].trips),
            (BreakerState::Closed, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_unsafe_to_repeat_is_not_sent_again_after_a_bare_503() {
    let provider = provider(Slots::rejecting(2, 503));
    let client = LeewayLayer::new(Profile::Generic).layer(provider.clone());
    let responses = client
        .send_all((0..100).map(|_| post("http://a.test/jobs", "new")))
        .await;
    assert_eq!(provider.received(), 100);
    assert!(
        responses
            .iter()
            .filter(|response| response.status() == 200)
            .count()
            >= 85
    );
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_rises_falls_or_is_shared_is_followed() {
    for rejection in [Reply::status(429), Reply::too_many_concurrent(429)] {
        let slots = Slots::rejecting(10, rejection).limit_from(secs(30), 40);
        let slots = slots.rival_from(secs(60), 34).rival_from(secs(120), 20);
        let (provider, (stack, layer)) = (provider(slots), stack());
        let client = stack.layer(provider.clone());
        let watch = async {
            for (at, slots) in [(29, 10), (45, 40), (75, 6), (140, 20)] {
                sleep(secs(at) - provider.elapsed()).await;
                let limit = learned(&layer)[0].0;
                assert!((slots..=slots + 1).contains(&limit), "{limit} at {at} s");
            }
        };
        tokio::join!(work(&client, 100, 2500, ask), watch);
        assert!(failed(&provider) < 100, "{}", failed(&provider));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_kept_beside_it_and_waiting_for_a_slot_takes_no_quota() {
    let rejection = Reply::too_many_concurrent(429);
    // The slots bind until they are raised, and then the rate does.
    let slots = Slots::rejecting(4, rejection).limit_from(secs(60), 100);
    let provider = Upstream::openai()
        .quota(Quota::per_second(10))
        .slots(slots)
        .latency(secs(1));
    let (stack, monitor) = (stack().0, Monitor::new());
    let client = stack.monitor(monitor.clone()).layer(provider.clone());
    let watch = async {
        sleep(ms(30_500)).await;
        let snapshot = monitor.snapshot();
        let limit = &snapshot.concurrency_limits[0];
        assert_eq!(
            (&*limit.provider, limit.model.as_deref()),
            ("a.test", Some("m"))
        );
        assert_eq!((limit.limit, limit.in_flight, limit.waiting), (4, 4, 46));
        assert_eq!(snapshot.quotas[0].in_flight, 4);
        #[cfg(feature = "prometheus")]
        assert!(crate::monitor::prometheus([("r", &monitor)]).contains(
            r#"leeway_concurrency_limit{route="r",provider="a.test",model="m",cause="rejections"} 4"#
        ));
    };
    tokio::join!(work(&client, 50, 1240, ask), watch);
    assert!(
        provider.elapsed() < secs(175) && failed(&provider) < 20,
        "{:?} {}",
        provider.elapsed(),
        failed(&provider)
    );
}

#[tokio::test(start_paused = true)]
async fn neither_a_rate_nor_random_faults_pass_for_a_limit() {
    let noisy = |status| {
        let fails =
            |request: &Received| fastrand::Rng::with_seed(!request.number as u64).f64() < 0.05;
        Upstream::silent().fault(move |request| fails(request).then(|| Reply::status(status)))
    };
    let limited = || Upstream::silent().quota(Quota::per_second(20));
    for make in [
        &(|| noisy(503)) as &dyn Fn() -> Upstream,
        &|| noisy(429),
        &limited,
    ] {
        let mut times = Vec::new();
        for learn in [false, true] {
            let provider = make().latency_with(varied(secs(1)));
            let layer = ConcurrencyLimitLayer::per_provider(8192).learn_limits(learn);
            let client = stack().0.concurrency(layer).layer(provider.clone());
            let caller = |_| async {
                for _ in 0..40 {
                    client.send(ask()).await;
                }
            };
            join_all((0..40).map(caller)).await;
            times.push(provider.elapsed().as_secs_f64());
        }
        assert!(times[1] < 1.1 * times[0], "{times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_still_an_outage() {
    let provider = provider(Slots::rejecting(4, 503)).outage(secs(20)..secs(3600), 503);
    let client = stack().0.layer(provider.clone());
    let responses = client.send_all((0..200).map(|_| ask())).await;
    let reasons = responses.iter().filter_map(reason);
    assert!(reasons.clone().count() > 100);
    assert!(
        reasons
            .clone()
            .all(|reason| reason == crate::advice::Reason::ProviderDown)
    );
    assert!(provider.elapsed() < secs(600), "{:?}", provider.elapsed());
}

#[tokio::test(start_paused = true)]
async fn streams_can_be_gathered_unread_under_a_learned_limit() {
    // This provider frees a slot when it has written the stream, whether or not that is read.
    let stream = Reply::events()
        .event(ms(1), content("a"))
        .event(ms(1), "[DONE]");
    let provider = Upstream::silent().always(stream);
    provider.enqueue(Reply::normal());
    provider.enqueue(Reply::too_many_concurrent(429).after(ms(1)));
    let ((stack, layer), request) = (stack(), || chat(json!({"stream": true})));
    let responses = stack
        .layer(provider.clone())
        .send_all((0..100).map(|_| request()))
        .await;
    assert!(responses.iter().all(|response| response.status() == 200));
    assert_eq!(learned(&layer).len(), 1);
    assert!(provider.elapsed() < secs(10), "{:?}", provider.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_reset_forgets_the_limit() {
    let (stack, layer) = stack();
    work(
        &stack.layer(provider(Slots::rejecting(2, Reply::server_busy()))),
        10,
        20,
        ask,
    )
    .await;
    assert_eq!(learned(&layer).len(), 1);
    stack.reset();
    assert_eq!(learned(&layer), []);
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_refills_in_under_a_second_is_paced_as_a_rate() {
    for (size, rate) in [(3, 25), (8, 30), (16, 80), (40, 300)] {
        fastrand::seed(size);
        let bucket = Quota::bucket(size, secs(size) / rate);
        let provider =
            (Upstream::silent().quota(bucket).network_delay(ms(8))).latency_with(varied(ms(150)));
        let ((stack, layer), calls) = (stack(), 40 * rate as usize);
        work(&stack.layer(provider.clone()), rate as usize, calls, ask).await;
        let (time, failed) = (provider.elapsed(), failed(&provider));
        assert!(time < secs(45), "{size} at {rate}: {time:?}");
        assert!(failed < calls * 3 / 100, "{size} at {rate}: {failed}");
        assert_eq!(learned(&layer), [], "{size} at {rate}");
    }
}

#[tokio::test(start_paused = true)]
async fn any_number_of_rejections_in_a_row_may_lower_a_limit() {
    let provider = provider(Slots::rejecting(100, Reply::too_many_concurrent(429)));
    let client = stack().0.layer(provider.clone());
    work(&client, 150, 600, ask).await;
    (0..90).for_each(|_| provider.enqueue(Reply::too_many_concurrent(429).after(ms(200))));
    work(&client, 150, 600, ask).await;
}

#[tokio::test(start_paused = true)]
async fn a_5xx_from_a_full_server_counts_as_a_call() {
    let provider = provider(Slots::rejecting(1, Reply::too_many_concurrent(503)));
    let budget = crate::Budget::calls(10);
    let options = CallOptions::new().budget(budget.clone()).max_attempts(1);
    let client = stack().0.layer(provider.clone());
    client
        .send_all([(); 2].map(|()| ask().with(options.clone())))
        .await;
    assert_eq!((failed(&provider), budget.spent().calls), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_keeps_falling_does_not_have_the_whole_queue_rejected() {
    let falls = (1..=6).map(|step| (secs(4 * step), 60 - 8 * step as usize));
    let slots = falls.fold(Slots::rejecting(60, 503), |slots, (at, limit)| {
        slots.limit_from(at, limit)
    });
    let provider = provider(slots);
    work(&stack().0.layer(provider.clone()), 1500, 1500, ask).await;
    assert!(failed(&provider) < 300, "{}", failed(&provider));
}
