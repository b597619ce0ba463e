//! Several keys of one provider.

use super::*;

fn keys(count: usize) -> impl Iterator<Item = Provider> {
    (1..=count).map(|n| provider("a").name(format!("a{n}")).bearer(format!("{n}")))
}

/// Answers `reply` to the keys up to `last`.
fn failing_up_to(last: usize, reply: Reply) -> Upstream {
    Upstream::openai().fault(move |request| {
        let key: usize = request.credential()?.parse().ok()?;
        (key <= last).then(|| reply.clone())
    })
}

#[tokio::test(start_paused = true)]
async fn a_working_key_is_found_however_many_are_spent_or_limited() {
    let spent = error(429, "insufficient_quota", "No credit is left.");
    for (count, bad) in [(5, 3), (12, 11)] {
        for rejection in [
            spent.clone(),
            limited(3600),
            error(401, "invalid_api_key", "Wrong key."),
        ] {
            let a = failing_up_to(bad, rejection);
            let response = through(keys(count), &[&a]).send(ask()).await;
            assert_eq!(server(&response), format!("a{}", bad + 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn keys_leave_room_for_the_other_providers() {
    let (a, down) = (
        failing_up_to(4, limited(3600)),
        Upstream::openai().always(503),
    );
    let providers = keys(4).chain(["b", "c", "d"].map(provider));
    let response = through(providers, &[&a, &down, &Upstream::openai(), &down])
        .send(ask())
        .await;
    assert_eq!(chain(&response), "a1:429 a2:429 a3:429 a4:429 b:503 c:200");
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_not_met_by_trying_each_key_at_once() {
    let a = Upstream::openai().outage(secs(0)..secs(1), 503);
    let response = through(keys(8), &[&a]).send(ask()).await;
    assert_eq!(response.status(), 200);
    assert!(
        chain(&response).starts_with("a1:503 a2:503"),
        "{}",
        chain(&response)
    );

    let (a, b) = (Upstream::openai().always(503), Upstream::openai());
    let response = through(keys(3).chain([provider("b")]), &[&a, &b])
        .send(ask())
        .await;
    assert_eq!(chain(&response), "a1:503 b:200");
}

#[tokio::test(start_paused = true)]
async fn a_context_that_is_too_small_is_too_small_for_every_key() {
    let a = Upstream::openai().always(error(400, "context_length_exceeded", "Too long."));
    let larger = provider("a").model("larger");
    let response = through(keys(3).chain([larger]), &[&a]).send(ask()).await;
    assert_eq!(chain(&response), "a1:400 a:400");
}

#[tokio::test(start_paused = true)]
async fn any_key_of_the_first_provider_gives_its_verdict() {
    let a = Upstream::openai().script([limited(60), error(400, "invalid_value", "Wrong.")]);
    let response = through(keys(2).chain([provider("b")]), &[&a, &Upstream::openai()])
        .send(ask())
        .await;
    assert_eq!(chain(&response), "a1:429 a2:400");
}

#[tokio::test(start_paused = true)]
async fn a_credential_in_the_body_goes_only_where_it_was_addressed() {
    let (a, b) = (Upstream::silent(), Upstream::silent());
    let providers = [
        provider("a").endpoints(["/chat/completions"]),
        provider("b"),
    ];
    let body = json!({"model": "m", "input": "hello", "tools": [{"authorization": "secret"}]});
    let request = post("http://a.test/v1/responses", body.to_string());
    through(providers, &[&a, &b]).send(request).await;
    assert_eq!(b.received(), 0);
}

#[test]
fn an_empty_key_in_a_query_is_a_mistake() {
    let provider = Provider::new("a", "http://a.test").secret_query("key", " ");
    let error = ProviderFailoverLayer::new([provider]).unwrap_err();
    assert!(error.to_string().contains("empty"), "{error}");
}
