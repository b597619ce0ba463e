//! Rejections that belong to one provider, and which failure the caller gets.

use super::*;

fn too_long() -> Reply {
    error(400, "context_length_exceeded", "Too many tokens.")
}

fn invalid() -> Reply {
    error(400, "invalid_value", "The request is wrong.")
}

fn spent() -> Reply {
    error(429, "insufficient_quota", "No credit is left.")
}

async fn send_to(replies: &[Reply], request: http::Request<Body>) -> http::Response<Body> {
    let upstreams: Vec<_> = replies
        .iter()
        .map(|reply| Upstream::openai().always(reply.clone()))
        .collect();
    stacked(
        &failover(replies.len()),
        &upstreams.iter().collect::<Vec<_>>(),
    )
    .send(request)
    .await
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_the_first_provider_moves_the_call_on() {
    for rejection in [
        too_long(),
        error(404, "model_not_found", "No such model."),
        error(
            400,
            "model_decommissioned",
            "The model has been decommissioned.",
        ),
        error(400, "unsupported_parameter", "No temperature here."),
        error(
            402,
            "402",
            "This request requires more credits, or fewer max_tokens.",
        ),
        Reply::status(501),
    ] {
        let response = send_to(&[rejection, Reply::normal()], ask()).await;
        assert_eq!(
            (server(&response), report(&response).attempts().len()),
            ("b".into(), 2)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_providers_verdict_that_a_request_is_invalid_is_final() {
    assert_eq!(
        chain(&send_to(&[invalid(), Reply::normal()], ask()).await),
        "a:400"
    );
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_content_is_final_wherever_it_comes() {
    let refused = || {
        error(
            400,
            "content_policy_violation",
            "Rejected by our safety system.",
        )
    };
    assert_eq!(
        chain(&send_to(&[refused(), Reply::normal()], ask()).await),
        "a:400"
    );
    let response = send_to(&[limited(60), refused(), Reply::normal()], ask()).await;
    assert_eq!(chain(&response), "a:429 b:400");
}

#[tokio::test(start_paused = true)]
async fn a_fallbacks_400_leads_to_the_third_provider_or_back_to_the_first() {
    let response = send_to(&[limited(1), invalid(), Reply::normal()], ask()).await;
    assert_eq!(chain(&response), "a:429 b:400 c:200");

    let (a, b) = (
        Upstream::openai().script([limited(1)]),
        Upstream::openai().always(invalid()),
    );
    let (response, time) = stacked(&failover(2), &[&a, &b]).timed(ask()).await;
    assert_eq!((server(&response), b.received()), ("a".into(), 1));
    assert!(time >= secs(1) && time < secs(2), "{time:?}");
}

#[tokio::test(start_paused = true)]
async fn at_other_apis_a_404_or_a_declined_card_is_an_answer() {
    let (a, b) = (
        Upstream::silent().always(429),
        Upstream::silent().always(404),
    );
    let client = failover(3).layer(network(&[&a, &b, &Upstream::silent()]));
    assert_eq!(chain(&client.send(get("/items/7")).await), "a:429 b:404");

    let declined = Upstream::silent().always(error(402, "card_declined", "Declined."));
    let client = failover(2).layer(network(&[&declined, &Upstream::silent()]));
    assert_eq!(
        chain(&client.send(post("/charges", "amount=1")).await),
        "a:402"
    );
    // A read pays for nothing, so its 402 is about the account at that provider.
    assert_eq!(chain(&client.send(get("/items/7")).await), "a:402 b:200");
}

#[tokio::test(start_paused = true)]
async fn when_all_fail_the_caller_gets_what_best_says_what_to_do() {
    let bad_key = || error(401, "invalid_api_key", "Wrong key.");
    for (replies, from, expected) in [
        ([limited(3600), invalid()], "a", Reason::RateLimited),
        ([Reply::status(503), invalid()], "a", Reason::ProviderDown),
        ([spent(), invalid()], "a", Reason::CreditSpent),
        ([spent(), bad_key()], "a", Reason::CreditSpent),
        ([spent(), limited(3600)], "b", Reason::RateLimited),
        ([too_long(), too_long()], "a", Reason::BadRequest),
        ([too_long(), limited(3600)], "a", Reason::BadRequest),
        ([too_long(), Reply::status(503)], "a", Reason::BadRequest),
    ] {
        let response = send_to(&replies, ask()).await;
        let outcome = (report(&response).served_by(), reason(&response));
        assert_eq!(
            outcome,
            (Some(from), Some(expected)),
            "{}",
            chain(&response)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallbacks_400_does_not_hide_a_first_provider_that_was_skipped() {
    for (first, expected) in [
        (limited(3600), Reason::RateLimited),
        (spent(), Reason::CreditSpent),
    ] {
        let (a, b) = (
            Upstream::openai().always(first),
            Upstream::openai().always(invalid()),
        );
        let client = stacked(&failover(2), &[&a, &b]);
        client.send(ask()).await;
        let response = client.send(ask()).await;
        assert_eq!((a.received(), reason(&response)), (1, Some(expected)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_move_says_why() {
    let mcp = json!({"tools": [{"type": "mcp", "authorization": "secret"}]});
    for (request, cause) in [
        (
            chat(json!({"previous_response_id": "resp_1"})),
            "only one provider holds",
        ),
        (chat(mcp), "may hold a credential"),
        (chat(json!({"background": true})), "may have taken effect"),
        (post("/chat/completions?sig=1", "{}"), "may be a secret"),
        (
            post("/chat/completions", one_shot(&["{", "}"])),
            "only once",
        ),
        (get("/batches"), "not an inference call"),
    ] {
        let response = send_to(&[Reply::status(500), Reply::normal()], request).await;
        assert!(!chain(&response).contains("b:"), "{cause}");
        assert!(restriction(&response).contains(cause), "{cause}");
    }
    let free = send_to(&[Reply::status(500), Reply::normal()], ask()).await;
    assert_eq!(report(&free).restriction(), None);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_that_the_budget_cannot_pay_leaves_the_call_with_a_free_home() {
    use crate::{Budget, BudgetLimits, Money, Price};

    let priced = |name, cents| provider(name).price(Price::per_call(Money::from_cents(cents)));
    for failure in [Reply::status(500), limited(2)] {
        let (a, b) = (Upstream::openai().script([failure]), Upstream::openai());
        let client = through([priced("a", 0), priced("b", 5)], &[&a, &b]);
        let budget = Budget::new(BudgetLimits::new().money(Money::from_cents(1)));
        let response = budget.scope(client.send(ask())).await;
        assert_eq!((response.status().as_u16(), b.received()), (200, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_opens_with_a_flat_error_moves_on() {
    let error = json!({"object": "error", "message": "busy", "code": 503});
    let (a, b) = (
        Upstream::openai().always(Reply::events().event(ms(1), error)),
        Upstream::openai(),
    );
    let response = alone(&[&a, &b]).send(chat(json!({"stream": true}))).await;
    assert_eq!(server(&response), "b");
}
