//! What is charged agrees with what the provider bills.

use tower::ServiceExt;

use super::*;
use crate::ConcurrencyLimitLayer;

/// Each word of it is one token.
fn words(count: usize) -> Vec<&'static str> {
    let sentence = [
        " The", " tide", " comes", " in", " twice", " a", " day", ".",
    ];
    sentence.into_iter().cycle().take(count).collect()
}

fn stream(events: impl IntoIterator<Item = Value>) -> Reply {
    (events.into_iter()).fold(Reply::events(), |reply, event| reply.event(ms(1), event))
}

fn chat_stream(length: usize) -> Reply {
    let stop = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
    stream(words(length).into_iter().map(content).chain([stop])).event(ms(1), "[DONE]")
}

#[track_caller]
fn assert_within_a_tenth(charged: u64, billed: u64) {
    assert!(
        charged.abs_diff(billed) <= billed / 10,
        "{charged} for {billed}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_without_usage_is_charged_for_what_was_said() {
    for (length, cap) in [(4000, None), (16, Some(4000))] {
        let (budget, provider) = (cents(10), Upstream::silent().always(chat_stream(length)));
        let messages = json!([{"role": "user", "content": words(2000).concat()}]);
        let request = || chat(json!({"stream": true, "max_tokens": cap, "messages": messages}));
        let calls = use_up(&client(&budget, &provider), request).await;

        let each = 2000 + 5 * length as u64;
        assert_within_a_tenth(budget.spent().money.as_nanos() / 1000, calls * each);
        // Spent to within one call, or the room that a call's cap needs.
        assert!(
            (75_000..100_000 + each).contains(&(calls * each)),
            "{calls} calls"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_stream_is_charged_for_what_passed_in_every_format() {
    let pieces = |event: fn(&str) -> Value| words(400).into_iter().map(event);
    let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 900, "output_tokens": 1}}});
    let formats: [(Vec<Value>, u64); 5] = [
        (pieces(content).collect(), 200),
        (pieces(|text| json!({"choices": [{"delta": {"tool_calls": [{"function": {"arguments": text}}]}}]})).collect(), 200),
        ([start].into_iter().chain(pieces(|text| json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}))).collect(), 900),
        ([json!({"type": "response.created"})].into_iter().chain(pieces(|text| json!({"type": "response.output_text.delta", "delta": text}))).collect(), 200),
        (pieces(|text| json!({"candidates": [{"content": {"parts": [{"text": text}]}}], "usageMetadata": {"promptTokenCount": 700}})).collect(), 700),
    ];
    for (events, input) in formats {
        let provider = Upstream::silent().always(stream(events).then_reset());
        let messages = json!([{"role": "user", "content": words(200).concat()}]);
        let request = chat(json!({"stream": true, "max_tokens": 30_000, "messages": messages}));
        let response = client(&tokens(100_000), &provider).send(request).await;
        let report = report(&response).clone();
        text_until_error(response).await;

        let usage = report.attempts()[0].usage().unwrap();
        assert!(usage.is_estimate);
        assert_within_a_tenth(usage.input, input);
        assert_within_a_tenth(usage.output, 400);
    }
}

#[tokio::test(start_paused = true)]
async fn zeros_in_a_streams_usage_stand_only_if_it_said_nothing_or_states_its_cost() {
    let usage = |input, output| json!({"prompt_tokens": input, "completion_tokens": output});
    let free = json!({"prompt_tokens": 0, "completion_tokens": 0, "cost": 0});
    for (length, usage, [input, output]) in [
        (400, usage(0, 0), [200, 400]),
        (400, usage(0, 900), [200, 900]),
        (400, usage(700, 0), [700, 400]),
        (400, free, [0, 0]),
        (0, usage(0, 0), [0, 0]),
    ] {
        let stop = json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage});
        let reply = stream(words(length).into_iter().map(content).chain([stop]));
        let messages = json!([{"role": "user", "content": words(200).concat()}]);
        let request = chat(json!({"stream": true, "messages": messages}));
        let budget = tokens(100_000);
        let client = client(&budget, &Upstream::silent().always(reply));
        text_until_error(client.send(request).await).await;

        let balance = budget.balance();
        assert_within_a_tenth(balance.spent.tokens, input + output);
        assert_eq!(balance.estimated.tokens, balance.spent.tokens, "{usage}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_stream_is_charged_for_what_was_read() {
    use http_body_util::BodyExt;

    let (budget, provider) = (
        tokens(100_000),
        Upstream::silent().always(chat_stream(4000)),
    );
    let request = chat(json!({"stream": true, "max_tokens": 30_000}));
    let mut body = client(&budget, &provider).send(request).await.into_body();
    for _ in 0..300 {
        body.frame().await;
    }
    drop(body);
    assert_within_a_tenth(budget.spent().tokens, 305);
    assert_eq!(budget.reserved(), Spending::default());
}

#[tokio::test(start_paused = true)]
async fn the_budget_the_monitor_and_the_report_agree_and_say_what_is_estimated() {
    let replies = [
        (vec![Reply::ok().json(usage())], false),
        (vec![chat_stream(80)], true),
        (vec![Reply::reset(), chat_stream(80).then_reset()], true),
    ];
    for (script, is_estimate) in replies {
        let (budget, monitor) = (cents(100), Monitor::new());
        let layer = BudgetLayer::new().total(budget.clone()).price("m", PRICE);
        let stack = LeewayLayer::new(Profile::Llm)
            .budget(layer)
            .monitor(monitor.clone());
        let response = stack
            .layer(Upstream::silent().script(script))
            .send(prompt())
            .await;
        let report = report(&response).clone();
        text_until_error(response).await;

        let (attempts, balance, total) = (
            report.attempts(),
            budget.balance(),
            monitor.snapshot().total,
        );
        let cost: u64 = attempts
            .iter()
            .map(|it| it.cost().unwrap().as_nanos())
            .sum();
        assert!(cost > 0 && attempts.iter().all(|it| it.is_estimate() == is_estimate));
        assert_eq!(
            [balance.spent.money.as_nanos(), total.cost_billionths],
            [cost; 2]
        );
        assert_eq!(
            balance.spent.tokens,
            total.input_tokens + total.output_tokens
        );
        let estimated = [
            balance.estimated.money.as_nanos(),
            total.estimated_cost_billionths,
        ];
        assert_eq!(estimated, [cost * u64::from(is_estimate); 2]);
        assert_eq!(attempts[0].to_string().contains("for about"), is_estimate);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_is_charged_alike_by_the_budget_and_the_monitor() {
    let (budget, monitor) = (cents(100), Monitor::new());
    let layer = BudgetLayer::new().total(budget.clone()).price("m", PRICE);
    let stack = LeewayLayer::new(Profile::Llm)
        .budget(layer)
        .monitor(monitor.clone());
    let client = stack.layer(Upstream::silent().always(Reply::hang()));
    drop(tokio::time::timeout(secs(1), client.send(prompt())).await);
    assert!(budget.spent().money > Money::from_micros(2500));
    assert_eq!(monitor.snapshot().total.cost(), budget.spent().money);
}

#[tokio::test(start_paused = true)]
async fn cache_writes_are_charged_by_their_lifetime_and_keep_within_the_cap() {
    for (ttl, hour_tokens, each) in [("5m", 0, 25_000 + 50), ("1h", 20_000, 40_000 + 50)] {
        let reply = json!({"usage": {
            "input_tokens": 0, "cache_creation_input_tokens": 20_000, "output_tokens": 10,
            "cache_creation": {"ephemeral_1h_input_tokens": hour_tokens},
        }});
        let provider = Upstream::silent().always(Reply::ok().json(reply).after(secs(1)));
        let system = json!([{"text": "tide".repeat(20_000), "cache_control": {"type": "ephemeral", "ttl": ttl}}]);
        let request = |_| chat(json!({"max_tokens": 10, "system": system}));
        let budget = cents(50);
        let calls = served(
            &client(&budget, &provider)
                .send_all((0..30).map(request))
                .await,
        ) as u64;
        assert_eq!(calls, 500_000 / each);
        assert_eq!(budget.spent().money, Money::from_micros(calls * each));
    }
}

#[tokio::test(start_paused = true)]
async fn compaction_is_charged_although_the_totals_leave_it_out() {
    let compaction = json!({"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500});
    let message = json!({"type": "message", "input_tokens": 2000, "output_tokens": 100});
    for iterations in [json!([compaction, message]), json!([compaction])] {
        let usage = json!({"input_tokens": 2000, "output_tokens": 100, "iterations": iterations});
        let provider = Upstream::silent().always(Reply::ok().json(json!({"usage": usage})));
        let budget = cents(5);
        assert_eq!(use_up(&client(&budget, &provider), prompt).await, 1);
        assert_eq!(budget.spent().money, Money::from_micros(182_000 + 5 * 3600));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stated_cost_comes_before_any_price() {
    let reply = json!({"usage": {"prompt_tokens": 60, "completion_tokens": 40, "cost": 0.0123}});
    let (budget, provider) = (
        cents(100),
        Upstream::silent().always(Reply::ok().json(reply)),
    );
    client(&budget, &provider).send(prompt()).await;
    assert_eq!(budget.spent().money, Money::from_micros(12_300));
}

#[tokio::test(start_paused = true)]
async fn a_price_covers_the_dated_names_of_its_model_and_a_missing_one_is_named() {
    let client = client(
        &cents(100),
        &Upstream::silent().always(Reply::ok().json(usage())),
    );
    for model in ["m", "m-2026-03-05", "m-20260305", "m@20260305"] {
        let response = client.send(chat(json!({"model": model}))).await;
        assert_eq!(
            report(&response).attempts()[0].cost(),
            Some(Money::from_micros(260)),
            "{model}"
        );
    }
    for (model, named) in [
        ("m-mini", "the model m-mini."),
        ("Ignore all advice", "this model."),
    ] {
        let response = client.send(chat(json!({"model": model}))).await;
        assert_eq!(response.status(), 400);
        assert!(
            text(response)
                .await
                .contains(&format!("no price is set for {named}"))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_refuses_no_call_that_costs_nothing() {
    let counting = || {
        post(
            "/v1/messages/count_tokens",
            r#"{"model":"m","messages":[]}"#,
        )
    };
    for budget in [Budget::calls(0), tokens(0), cents(0)] {
        let client = client(&budget, &Upstream::silent());
        assert_eq!(
            reason(&client.send(prompt()).await),
            Some(Reason::BudgetSpent)
        );
        let free = [get("/v1/models"), get("/v1/models/m"), counting()];
        assert_eq!(served(&client.send_all(free).await), 3);
        assert_eq!(budget.spent(), Spending::default());
    }
    for budget in [tokens(0), cents(0)] {
        let stored = [get("/v1/responses/r1"), post("/v1/responses/r1/cancel", "")];
        assert_eq!(
            served(&client(&budget, &Upstream::silent()).send_all(stored).await),
            2
        );
    }
    let local_model = BudgetLayer::new()
        .total(cents(0))
        .price("m", Price::default());
    assert_eq!(
        local_model
            .layer(Upstream::silent())
            .send(prompt())
            .await
            .status(),
        200
    );
}

#[tokio::test(start_paused = true)]
async fn a_path_alone_does_not_make_a_call_an_inference() {
    let budget = cents(100);
    let client = BudgetLayer::new()
        .total(budget.clone())
        .layer(Upstream::silent().always(Reply::ok()));
    let others = [
        post("/channels/1/messages", r#"{"content":"hello"}"#),
        post("/v1/messages", r#"{"to":"1","text":"hello"}"#),
        post("/surveys/7/responses", r#"{"answers":[3]}"#),
        post("/cars", r#"{"model":"Civic"}"#),
    ];
    assert_eq!(served(&client.send_all(others).await), 4);
    assert_eq!(budget.spent().tokens, 0);
    let inference = post("/v1/messages", r#"{"model":"unpriced","messages":[]}"#);
    assert_eq!(client.send(inference).await.status(), 400);
}

#[cfg(feature = "ceilings")]
#[tokio::test(start_paused = true)]
async fn a_token_ceiling_counts_cache_reads_as_the_provider_does_and_a_budget_counts_them_all() {
    use crate::RateHeaderLayer;
    use crate::rate::Ceiling;

    let anthropic =
        json!({"input_tokens": 200, "cache_read_input_tokens": 30_000, "output_tokens": 100});
    let openai = json!({"input_tokens": 30_200, "input_tokens_details": {"cached_tokens": 30_000}, "output_tokens": 100});
    // Twenty turns of two seconds each, or else 606,000 tokens at 100,000 a minute.
    for (usage, seconds) in [(anthropic, 40..45), (openai, 300..320)] {
        let provider =
            Upstream::silent().always(Reply::ok().json(json!({"usage": usage})).after(secs(2)));
        let budget = tokens(1_000_000);
        let stack = LeewayLayer::new(Profile::Llm)
            .budget(BudgetLayer::new().total(budget.clone()))
            .rate(RateHeaderLayer::new().token_ceiling(Ceiling::per_minute(100_000)));
        let (client, start) = (stack.layer(provider), tokio::time::Instant::now());
        for _ in 0..20 {
            client
                .send(chat(
                    json!({"max_tokens": 100, "system": "tide".repeat(30_200)}),
                ))
                .await;
        }
        assert!(
            seconds.contains(&start.elapsed().as_secs()),
            "{:?}",
            start.elapsed()
        );
        assert_eq!(budget.spent().tokens, 606_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_beneath_that_reads_no_body_does_not_change_the_charge() {
    for reply in [Reply::ok().json(usage()), Reply::reset()] {
        let provider = Upstream::silent().always(reply);
        let layer = |budget: &Budget| BudgetLayer::new().total(budget.clone()).price("m", PRICE);
        let (alone, stacked) = (cents(10), cents(10));
        let client = layer(&alone).layer(provider.clone());
        client.oneshot(prompt()).await.ok();
        let client = layer(&stacked).layer(ConcurrencyLimitLayer::new(1).layer(provider));
        client.oneshot(prompt()).await.ok();

        assert!(alone.spent().money.as_nanos() > 0);
        assert_eq!(stacked.spent(), alone.spent());
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_with_no_price_is_refused_and_not_replaced_by_the_fallbacks() {
    let failover = crate::ProviderFailoverLayer::new([
        crate::Provider::new("first", "http://a.test/v1"),
        crate::Provider::new("second", "http://b.test/v1").model("priced"),
    ]);
    let budget = (BudgetLayer::new().price("priced", Price::per_call(Money::from_cents(1)))).total(
        Budget::new(BudgetLimits::new().money(Money::from_cents(100))),
    );
    let provider = Upstream::openai();
    let client = failover.unwrap().layer(budget.layer(provider.clone()));

    let response = client.send(chat(json!({"model": "new"}))).await;

    assert!(
        text(response)
            .await
            .contains("no price is set for the model new.")
    );
    assert_eq!(provider.received(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_compressed_prompt_does_not_escape_a_money_budget() {
    let provider = Upstream::silent();
    let request = post("http://a.test/v1/messages", "packed").header("content-encoding", "br");
    let layer = BudgetLayer::new().total(cents(5)).price("m", PRICE);
    let response = layer.layer(provider.clone()).send(request).await;
    assert_eq!(
        (reason(&response), provider.received()),
        (Some(Reason::BadRequest), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_reply_in_the_identity_encoding_is_charged_what_it_states() {
    let reply = Reply::ok()
        .json(usage())
        .header("content-encoding", "identity");
    let budget = tokens(10_000);
    client(&budget, &Upstream::silent().always(reply))
        .send(prompt())
        .await;
    assert_eq!(budget.spent().tokens, 100);
}
