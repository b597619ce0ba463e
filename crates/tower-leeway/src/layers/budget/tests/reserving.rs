//! Calls whose cost is not known beforehand neither overshoot a budget nor starve.

use tokio::time::Instant;

use super::*;

fn replying(input: u64, output: u64, time: Duration) -> Upstream {
    Upstream::silent().always(Reply::ok().json(usage_of(input, output)).after(time))
}

#[tokio::test(start_paused = true)]
async fn a_burst_with_input_of_unknown_size_is_over_by_one_call_at_most() {
    let part = |part: Value| json!({"messages": [{"role": "user", "content": [part]}]});
    for extra in [
        json!({"previous_response_id": "resp_1"}),
        json!({"conversation": "conv_1"}),
        json!({"cachedContent": "cachedContents/1"}),
        part(
            json!({"type": "document", "source": {"type": "base64", "data": "JVBERi0x".repeat(999)}}),
        ),
        part(json!({"type": "document", "source": {"type": "url", "url": "https://a.test/a.pdf"}})),
        part(json!({"type": "file", "file": {"file_id": "file-1"}})),
        part(json!({"inlineData": {"mimeType": "application/pdf", "data": "JVBERi0x"}})),
    ] {
        for (limit, input) in [(50, 150_000), (500, 150_000), (500, 900_000)] {
            let (budget, mut extra) = (cents(limit), extra.clone());
            extra["max_tokens"] = 100.into();
            let client = client(&budget, &replying(input, 100, secs(5)));
            client.send_all((0..60).map(|_| chat(extra.clone()))).await;
            let (spent, limit) = (budget.spent().money.as_nanos() / 1000, limit * 10_000);
            assert!(
                (limit - 5000..=limit + input + 500).contains(&spent),
                "{spent} of {limit}: {extra}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn small_documents_are_all_served_and_text_ones_at_once() {
    let document = |kind| json!({"type": "document", "source": {"type": kind, "data": "tide"}});
    for (kind, at_once) in [("base64", 1), ("text", 20)] {
        let provider = replying(2000, 100, secs(30));
        let request =
            |_| chat(json!({"max_tokens": 100, "messages": [{"content": [document(kind)]}]}));
        let responses = client(&cents(50), &provider)
            .send_all((0..20).map(request))
            .await;
        assert_eq!(
            (served(&responses), provider.peak_in_flight()),
            (20, at_once)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_continues_a_reply_seen_here_reserves_only_its_size() {
    let reply = json!({"id": "resp_1", "usage": {"input_tokens": 9000, "output_tokens": 1000}});
    let provider = Upstream::silent().always(Reply::ok().json(reply).after(secs(1)));
    let client = client(&tokens(110_000), &provider);
    client.send(prompt()).await;
    let next = |_| chat(json!({"max_tokens": 500, "previous_response_id": "resp_1"}));
    client.send_all((0..30).map(next)).await;
    assert_eq!((provider.peak_in_flight(), provider.received()), (10, 11));
}

#[tokio::test(start_paused = true)]
async fn short_replies_do_not_open_the_way_for_a_burst_of_long_ones() {
    for (short_ones, length) in [(0, 15_000), (1, 8000), (1, 30_000), (50, 15_000)] {
        let short = (0..short_ones).map(|_| Reply::ok().json(usage_of(10, 5)));
        let provider = replying(10, length, secs(20)).script(short);
        let budget = tokens(200_000);
        let client = client(&budget, &provider);
        client
            .send_all((0..short_ones).map(|_| chat(json!({}))))
            .await;
        client.send_all((0..100).map(|_| chat(json!({})))).await;
        let most = if length <= 16_384 {
            200_010 + length
        } else {
            400_000
        };
        assert!(
            (199_000..most).contains(&budget.spent().tokens),
            "{budget:?} for {length}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn cheap_slow_calls_with_no_cap_are_all_served() {
    let (budget, start) = (tokens(100_000), Instant::now());
    let stack = LeewayLayer::new(Profile::Llm).budget(BudgetLayer::new().total(budget.clone()));
    let client = stack.layer(replying(10, 10, secs(100)));
    let responses = client.send_all((0..50).map(|_| chat(json!({})))).await;
    assert_eq!((served(&responses), budget.spent().tokens), (50, 1000));
    // Seven at a time, and so for longer than the default deadline.
    assert!(
        (secs(700)..secs(1000)).contains(&start.elapsed()),
        "{:?}",
        start.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_may_not_wait_is_told_that_others_hold_the_budget() {
    let client = client(&tokens(10_000), &replying(10, 10, secs(60)));
    let first = client.spawn(chat(json!({})));
    tokio::time::sleep(secs(1)).await;
    let hasty = chat(json!({})).with(CallOptions::new().max_wait(secs(5)));
    assert_eq!(reason(&client.send(hasty).await), Some(Reason::Overloaded));
    assert_eq!(first.await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn alone_the_layer_imposes_nothing_but_budgets() {
    let hour = secs(3600);
    let slow = Reply::events()
        .after(hour)
        .event(ms(1), content("a"))
        .event(hour, usage());
    let provider = Upstream::silent().script([slow.event(ms(1), "[DONE]"), Reply::status(503)]);
    let budget = tokens(10_000);
    let client = BudgetLayer::new()
        .total(budget.clone())
        .layer(provider.clone());
    let (response, time) = client.timed(prompt()).await;
    assert!(time < hour + secs(1) && text(response).await.contains("[DONE]"));
    assert_eq!(client.send(prompt()).await.status(), 503);
    assert_eq!((provider.received(), budget.spent().tokens), (2, 100));
}

#[tokio::test(start_paused = true)]
async fn attempts_that_overlap_at_one_provider_are_each_charged_once() {
    let served = || Reply::ok().json(usage());
    let provider = Upstream::silent().script([served(), Reply::hang(), served()]);
    let budget = tokens(1_000_000);
    let client = LeewayLayer::new(Profile::Llm)
        .budget(BudgetLayer::new().total(budget.clone()))
        .layer(provider.clone());
    client.send(prompt()).await;
    let response = client.send(prompt()).await;
    let attempts = report(&response).attempts();
    let usages = attempts.iter().filter_map(|it| it.usage());
    let of_second_call: u64 = usages.map(|usage| usage.total()).sum();
    assert_eq!(provider.received(), 3);
    assert_eq!(budget.spent().tokens, 100 + of_second_call);
}

#[tokio::test(start_paused = true)]
async fn two_layers_charge_the_budget_of_a_call_once_and_each_its_own() {
    let (outer, inner, own) = (tokens(9999), tokens(9999), Budget::calls(1));
    let layer = BudgetLayer::new();
    let client = ServiceBuilder::new()
        .layer(layer.clone().total(outer.clone()))
        .layer(layer.total(inner.clone()))
        .service(Upstream::silent().always(Reply::ok().json(usage())));
    assert_eq!(own.scope(client.send(prompt())).await.status(), 200);
    for budget in [outer, inner, own] {
        assert_eq!((budget.spent().calls, budget.spent().tokens), (1, 100));
    }
}
