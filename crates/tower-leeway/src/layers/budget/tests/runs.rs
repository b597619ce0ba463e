//! What counts against a run's budget, and which calls belong to it.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_hundred_concurrent_calls_send_exactly_the_budget() {
    let (budget, provider) = (Budget::calls(25), Upstream::openai().latency(secs(1)));
    let responses = client(&budget, &provider)
        .send_all((0..100).map(|_| prompt()))
        .await;
    assert_eq!(
        (
            served(&responses),
            provider.received(),
            budget.spent().calls
        ),
        (25, 25, 25)
    );
    let refused = responses.last().unwrap();
    assert_eq!(
        (refused.status().as_u16(), reason(refused)),
        (429, Some(Reason::BudgetSpent))
    );
    assert_eq!(refused.headers()["x-should-retry"], "false");
}

#[tokio::test(start_paused = true)]
async fn a_call_counts_once_however_often_it_is_sent() {
    let (budget, provider) = (Budget::calls(1), Upstream::openai().script([500, 429, 503]));
    assert_eq!(
        client(&budget, &provider).send(prompt()).await.status(),
        200
    );
    assert_eq!(
        (budget.spent().calls, budget.reserved()),
        (1, Spending::default())
    );
}

#[tokio::test(start_paused = true)]
async fn rejections_are_free() {
    for reply in [
        Reply::status(429),
        Reply::status(400),
        Reply::status(401),
        Reply::refuse(),
    ] {
        let budget = Budget::calls(1);
        drop(
            client(&budget, &Upstream::silent().always(reply))
                .try_send(prompt())
                .await,
        );
        assert_eq!((budget.spent(), budget.reserved()), Default::default());
    }
}

#[tokio::test(start_paused = true)]
async fn usage_is_settled_from_json_and_streams_with_the_bytes_unchanged() {
    let stream = Reply::events()
        .event(ms(1), content("a"))
        .event(ms(1), usage())
        .event(ms(1), "[DONE]");
    let late = Reply::ok()
        .header("content-type", "application/json")
        .chunk(secs(9), usage().to_string());
    for reply in [
        Reply::ok().json(usage()),
        Reply::ok().json(usage()).byte_by_byte(),
        stream,
        late,
    ] {
        let (budget, provider) = (tokens(10_000), Upstream::silent().always(reply));
        let through = text(client(&budget, &provider).send(prompt()).await).await;
        let direct = tower::ServiceExt::oneshot(provider, prompt())
            .await
            .unwrap();
        assert_eq!(through, text(direct.map(Body::new)).await);
        assert_eq!((budget.spent().tokens, budget.reserved().tokens), (100, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_estimate_stands_when_usage_is_unreadable_or_never_comes() {
    for reply in [
        Reply::ok().json(usage()).gzip().byte_by_byte(),
        Reply::ok().json(json!({"choices": [{"message": {"content": "a"}}]})),
        Reply::hang(),
    ] {
        let budget = tokens(10_000);
        let client = client(&budget, &Upstream::silent().always(reply));
        drop(tokio::time::timeout(secs(5), client.send(prompt())).await);
        assert!((500..520).contains(&budget.spent().tokens), "{budget:?}");
        assert_eq!(
            (budget.spent().calls, budget.reserved()),
            (1, Spending::default())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn each_attempt_that_may_be_billed_is_charged() {
    let provider = Upstream::silent().script([Reply::reset(), Reply::ok().json(usage())]);
    let budget = tokens(10_000);
    client(&budget, &provider).send(prompt()).await;
    assert!((600..620).contains(&budget.spent().tokens), "{budget:?}");
}

#[tokio::test(start_paused = true)]
async fn calls_wait_for_reservations_to_shrink_and_never_overshoot() {
    let provider = Upstream::silent().always(Reply::ok().json(usage()).after(secs(1)));
    let budget = tokens(1250);
    let responses = client(&budget, &provider)
        .send_all((0..20).map(|_| prompt()))
        .await;
    // The ninth would start from 800 spent, with room for less than its 500.
    assert_eq!((served(&responses), budget.spent().tokens), (8, 800));
    assert_eq!(provider.peak_in_flight(), 2);
    assert!(
        responses[8..]
            .iter()
            .all(|response| reason(response) == Some(Reason::BudgetSpent))
    );
}

#[tokio::test(start_paused = true)]
async fn money_is_settled_at_the_models_price_and_needs_one() {
    let budget = Budget::new(BudgetLimits::new().money(Money::from_cents(100)));
    let price = Price::per_million_tokens(Money::from_cents(100), Money::from_cents(400));
    let layer = BudgetLayer::new().total(budget.clone()).price("m", price);
    let client = layer.layer(Upstream::silent().always(Reply::ok().json(usage())));

    let response = client.send(prompt()).await;
    assert_eq!(budget.spent().money, Money::from_micros(60 + 160));
    assert_eq!(
        report(&response).attempts()[0].cost(),
        Some(budget.spent().money)
    );

    let unpriced = client.send(chat(json!({"model": "other"}))).await;
    assert!(
        report(&unpriced)
            .advice()
            .unwrap()
            .text()
            .contains("no price")
    );
}

#[tokio::test(start_paused = true)]
async fn fetching_a_stored_reply_costs_no_tokens() {
    let (budget, provider) = (
        tokens(1000),
        Upstream::silent().always(Reply::ok().json(usage())),
    );
    client(&budget, &provider)
        .send(get("/v1/responses/r1"))
        .await;
    assert_eq!((budget.spent().calls, budget.spent().tokens), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_sub_agent_is_bound_by_its_own_budget_and_by_the_run() {
    let client = BudgetLayer::new().layer(Upstream::silent());
    let spend = async |calls| {
        let responses = futures_util::future::join_all((0..calls).map(|_| client.send(get("/"))));
        served(&responses.await)
    };
    let run = Budget::calls(5);
    assert_eq!(
        run.child(BudgetLimits::new().calls(2))
            .scope(spend(4))
            .await,
        2
    );
    // A budget that was not made as a child is still inside the scope around it.
    assert_eq!(run.scope(Budget::calls(9).scope(spend(9))).await, 3);
    assert_eq!((run.spent().calls, spend(9).await), (5, 9));
}

#[tokio::test(start_paused = true)]
async fn a_run_is_named_by_header_or_option_and_expires_when_idle() {
    let layer = BudgetLayer::new().per_run(BudgetLimits::new().calls(2));
    let client = layer.layer(Upstream::silent());
    let of_run = |run| get("/").header("x-run-id", run);
    let requests = [
        of_run("a"),
        of_run("b"),
        get("/").with(CallOptions::new().run("a")),
        of_run("a"),
        get("/"),
    ];
    let responses = client.send_all(requests).await;
    assert!(
        responses
            .iter()
            .map(|response| response.status())
            .eq([200, 200, 200, 429, 200])
    );
    assert_eq!(layer.run_budget("b").unwrap().spent().calls, 1);

    tokio::time::sleep(RUN_LIFETIME).await;
    assert_eq!(client.send(of_run("a")).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn counting_tokens_or_reading_about_a_model_costs_none() {
    let budget = tokens(10_000);
    let provider = Upstream::silent().always(Reply::ok().json(json!({"input_tokens": 9})));
    let body = r#"{"model":"m","messages":[{"role":"user","content":"hello"}]}"#;
    for request in [
        post("/v1/messages/count_tokens?beta=true", body),
        post("/v1/responses/input_tokens", body),
        post("/v1beta/models/m:countTokens", body),
        get("/v1/models/ft:base:team"),
    ] {
        let uri = request.uri().clone();
        client(&budget, &provider).send(request).await;
        assert_eq!(budget.spent().tokens, 0, "{uri}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_belong_to_no_run_are_one() {
    let layer = BudgetLayer::new().per_run(BudgetLimits::new().calls(2));
    let client = layer.layer(Upstream::silent());
    assert_eq!(served(&client.send_all((0..5).map(|_| get("/"))).await), 2);
    let own = Budget::calls(1).scope(client.send(get("/"))).await;
    assert_eq!(own.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_run_is_not_idle_while_its_calls_outlast_its_lifetime() {
    let layer = BudgetLayer::new().per_run_for(BudgetLimits::new().calls(3), secs(60));
    let client = layer.layer(Upstream::silent().latency(secs(70)));
    assert_eq!(use_up(&client, || get("/")).await, 3);
}
