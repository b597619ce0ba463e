//! A 200 that is empty, cut short or malformed.

use http::{Method, Request};

use super::*;
use crate::reading::{Reader, Reading};
use crate::{Freshness, LeewayLayer};

fn json_reply(body: &'static str) -> Reply {
    Reply::ok()
        .header("content-type", "application/json")
        .body(body)
}

fn request(method: Method) -> Request<Body> {
    let mut request = get("http://a.test/items");
    *request.method_mut() = method;
    request
}

fn broken_json() -> Vec<Reply> {
    let bodies = [
        "",
        "\n\n \n",
        r#"{"choices":[{"message":{"content":"}]}"}"#,
        r#"[{"a":"b"#,
    ];
    let whole = bodies.map(json_reply);
    [whole.clone(), whole.map(Reply::byte_by_byte)].concat()
}

#[tokio::test(start_paused = true)]
async fn a_models_broken_answer_is_retried_unseen() {
    let role = json!({"choices": [{"delta": {"role": "assistant"}}]});
    let others = [
        Reply::ok(),
        json_reply(r#"{"id":"1","choices":[]}"#),
        json_reply(r#"{"id":"1","choices":null,"usage":null}"#),
        json_reply(r#"{"id":"1" "choices"}"#),
        json_reply("<html>Bad gateway</html>"),
        Reply::ok().header("content-type", "text/event-stream"),
        Reply::events().chunk(ms(1), ": processing\n\n"),
        Reply::events().event(ms(1), "[DONE]"),
        Reply::events().event(ms(1), role).event(ms(1), "[DONE]"),
        Reply::events().event(ms(1), r#"{"choices":[{"del"#),
    ];
    for reply in broken_json().into_iter().chain(others) {
        for profile in [Profile::Llm, Profile::Generic] {
            let provider = Upstream::openai().script([reply.clone()]);
            let request = chat(json!({})).with(CallOptions::new().repeatable(true));
            let response = LeewayLayer::new(profile)
                .layer(provider)
                .send(request)
                .await;
            assert_eq!(
                report(&response).attempts()[0].verdict(),
                Verdict::Transient,
                "{reply:?}"
            );
            assert!(text(response).await.contains("hello"), "{reply:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_with_nothing_to_say_is_a_success() {
    let length = json!({"choices": [{"delta": {"content": ""}, "finish_reason": "length"}]});
    for reply in [
        json_reply(r#"{"choices":[{"message":{"content":""},"finish_reason":"length"}]}"#),
        json_reply(r#"{"choices":[],"usage":{"prompt_tokens":3}}"#),
        json_reply(r#"{"choices":[{"logprobs":[-Infinity, NaN],"text":"\ud83d"}]}"#),
        Reply::events().event(ms(1), &length),
        Reply::events().chunk(ms(1), format!("data: {length}")),
        Reply::status(202),
    ] {
        let provider = Upstream::silent().always(reply.clone());
        let response = client(&provider).send(chat(json!({}))).await;
        assert_eq!(
            (reason(&response), provider.received()),
            (None, 1),
            "{reply:?}"
        );
        text(response).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_answer_that_is_final_never_looks_whole() {
    let provider = Upstream::silent().always(json_reply(r#"{"choices":[]}"#));
    let response = client(&provider).send(chat(json!({}))).await;
    assert_eq!(reason(&response), Some(Reason::ProviderDown));
    assert!(
        text_until_error(response)
            .await
            .1
            .unwrap()
            .is::<BodyError>()
    );

    let proxy = LeewayLayer::new(Profile::Llm)
        .answer_errors(true)
        .layer(provider);
    let response = proxy.send(chat(json!({}))).await;
    assert_eq!(response.status(), 503);
    assert!(text(response).await.contains("incomplete or malformed"));
}

#[tokio::test(start_paused = true)]
async fn a_broken_document_is_a_failure_and_is_not_cached() {
    for reply in broken_json() {
        for (profile, method) in [
            (Profile::Generic, Method::GET),
            (Profile::Search, Method::POST),
        ] {
            let reply = reply.clone().header("cache-control", "max-age=60");
            let provider = Upstream::silent().script([reply]).always(json_reply("[1]"));
            let client = LeewayLayer::new(profile).max_attempts(1).layer(provider);
            let first = client.send(request(method.clone())).await;
            assert_eq!(report(&first).verdict(), Verdict::Transient);
            // The API may mean it so, and the caller gets it as it came.
            assert_eq!(first.status(), 200);
            text(first).await;
            assert_eq!(text(client.send(request(method)).await).await, "[1]");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn json_that_is_cut_after_it_was_passed_on_ends_in_an_error_and_is_not_cached() {
    let slow = json_reply(r#"{"items":[{"#).chunk(ms(500), r#""id":1}"#);
    let provider = Upstream::silent().always(slow.header("cache-control", "max-age=60"));
    let client = LeewayLayer::default().layer(provider.clone());
    for _ in 0..2 {
        let request = request(Method::GET).with(CallOptions::new().freshness(Freshness::Fresh));
        let (_, error) = text_until_error(client.send(request).await).await;
        assert!(error.unwrap().is::<BodyError>());
    }
    assert_eq!(provider.received(), 2);
}

#[tokio::test(start_paused = true)]
async fn replies_that_may_rightly_be_empty_or_odd_are_successes() {
    let typed = |status| Reply::status(status).header("content-type", "application/json");
    let uploaded = "Mon, 04 May 2026 09:00:00 GMT";
    for (method, reply) in [
        (Method::POST, json_reply("")),
        (Method::PUT, json_reply("\n")),
        (Method::DELETE, json_reply("")),
        (Method::HEAD, json_reply("")),
        (Method::GET, Reply::ok()),
        (Method::GET, typed(202)),
        (Method::GET, typed(204)),
        (Method::GET, typed(206).body(r#"{"a":"#)),
        (
            Method::GET,
            json_reply("{").header("last-modified", uploaded),
        ),
        (Method::GET, json_reply("OK")),
        (Method::GET, json_reply(r#"callback({"a":1"#)),
        (Method::GET, json_reply("{\"a\":\"{\"}\n{\"a\":2}\n")),
        (Method::GET, typed(200).chunk(secs(300), "")),
        (Method::GET, Reply::events().chunk(secs(30), ": bye\n\n")),
    ] {
        let provider = Upstream::silent().always(reply.clone());
        let response = LeewayLayer::default()
            .layer(provider.clone())
            .send(request(method))
            .await;
        assert_eq!(
            (reason(&response), provider.received()),
            (None, 1),
            "{reply:?}"
        );
        text(response).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_that_is_unsafe_to_repeat_runs_once_at_a_busy_server() {
    for reply in [Reply::server_busy(), Reply::loading_model()] {
        let provider = Upstream::silent().script([Reply::ok().after(secs(5)), reply]);
        let client = LeewayLayer::default().layer(provider.clone());
        let responses = client.send_all([1, 2].map(|_| request(Method::POST))).await;
        assert_eq!(reason(&responses[1]), Some(Reason::OutcomeUnknown));
        assert_eq!(provider.received(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_that_is_unsafe_to_repeat_runs_once() {
    let stores = || chat(json!({})).with(CallOptions::new().repeatable(false));
    let to_chat_app = post("http://a.test/channels/1/messages", r#"{"content":"hi"}"#);
    let busy = Reply::status(503).body("server busy");
    for (request, reply, expected) in [
        (
            request(Method::POST),
            json_reply(r#"{"id":"#),
            Some(Reason::OutcomeUnknown),
        ),
        (request(Method::POST), busy, Some(Reason::OutcomeUnknown)),
        (stores(), json_reply(""), Some(Reason::OutcomeUnknown)),
        (to_chat_app, json_reply(""), None),
    ] {
        let provider = Upstream::silent().always(reply);
        let response = LeewayLayer::new(Profile::Llm)
            .layer(provider.clone())
            .send(request)
            .await;
        assert_eq!((reason(&response), provider.received()), (expected, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_server_that_never_began_is_asked_again_whatever_the_request() {
    let provider = Upstream::openai().script([Reply::status(503).body("Loading model")]);
    let request = chat(json!({})).with(CallOptions::new().repeatable(false));
    assert_eq!(reason(&client(&provider).send(request).await), None);
}

#[tokio::test(start_paused = true)]
async fn a_classifier_can_accept_an_empty_reply() {
    let reader = Reader::new().classifier(|reply| {
        (reply.status == 200 && reply.body.is_empty()).then(|| Reading::new(Verdict::Success))
    });
    let provider = Upstream::silent().always(json_reply(""));
    let client = LeewayLayer::default().reader(reader).layer(provider);
    assert_eq!(reason(&client.send(request(Method::GET)).await), None);
}

#[tokio::test(start_paused = true)]
async fn a_malformed_event_after_content_ends_the_body_in_an_error() {
    let with = |data| {
        let start = Reply::events()
            .event(ms(1), content("a"))
            .chunk(ms(1), data);
        Upstream::silent().always(start.event(ms(1), content("b")).event(ms(1), "[DONE]"))
    };
    for (data, is_malformed) in [
        ("data: {\"choices\":[{\"del\n\n", true),
        ("data: upstream reset\n\n", true),
        ("data: ping\n\n", false),
        ("data:\n\n", false),
        ("event: debug\ndata: node 7\n\n", false),
    ] {
        let (_, error) = text_until_error(client(&with(data)).send(chat(json!({}))).await).await;
        assert_eq!(error.is_some(), is_malformed, "{data}");
    }
}
