//! State that goes back to the provider that issued it.

use serde_json::Value;

use super::*;

/// A Responses API that seals its reasoning, and rejects what it did not seal or store.
fn sealing(name: &'static str) -> Upstream {
    Upstream::silent().respond(move |request| {
        let body = request.json();
        let items = body["input"].as_array().cloned().unwrap_or_default();
        let is_foreign = |value: &Value| value.as_str().is_some_and(|text| !text.starts_with(name));
        if items
            .iter()
            .any(|item| is_foreign(&item["encrypted_content"]))
        {
            return error(
                400,
                "invalid_encrypted_content",
                "The encrypted content could not be verified.",
            );
        }
        if is_foreign(&body["previous_response_id"]) {
            return error(400, "previous_response_not_found", "Not found.");
        }
        let own = format!("{name}/{}", request.number);
        let item = json!({"type": "reasoning", "encrypted_content": format!("{own}=")});
        let response = json!({"id": own, "object": "response", "output": [item]});
        let completed = json!({"type": "response.completed", "response": response});
        match body["stream"] == true {
            // Some servers escape slashes, and a client then writes them plain.
            true => Reply::events()
                .event(ms(1), completed.to_string().replace('/', "\\/"))
                .byte_by_byte(),
            false => Reply::ok().json(response),
        }
    })
}

/// A conversation that sends all of its history with each turn.
#[derive(Default)]
struct Agent {
    history: Vec<Value>,
    streams: bool,
}

impl Agent {
    async fn turn(&mut self, client: &impl Client) -> String {
        self.history
            .push(json!({"role": "user", "content": "go on"}));
        let body = json!({"model": "m", "input": self.history, "stream": self.streams});
        let response = client.send(post("/responses", body.to_string())).await;
        let chain = chain(&response);
        let reply: Value =
            serde_json::from_str(text(response).await.trim_start_matches("data:")).unwrap();
        let reply = if self.streams {
            &reply["response"]
        } else {
            &reply
        };
        self.history
            .extend(reply["output"].as_array().unwrap().clone());
        chain
    }
}

fn last_body(upstream: &Upstream) -> Value {
    upstream.requests().last().unwrap().json()
}

fn sealed_count(upstream: &Upstream) -> usize {
    last_body(upstream)
        .to_string()
        .matches("encrypted_content")
        .count()
}

#[tokio::test(start_paused = true)]
async fn sealed_reasoning_goes_back_to_the_fallback_that_issued_it() {
    for streams in [false, true] {
        let (a, b) = (sealing("a").script([limited(1)]), sealing("b"));
        let client = stacked(&failover(2), &[&a, &b]);
        let mut agent = Agent {
            streams,
            ..Agent::default()
        };
        assert_eq!(agent.turn(&client).await, "a:429 b:200");
        sleep(secs(10)).await;
        assert_eq!(agent.turn(&client).await, "b:200");
        assert_eq!(sealed_count(&b), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn when_the_issuer_fails_each_provider_gets_only_its_own_reasoning() {
    for failure in [limited(5), Reply::status(503)] {
        let (a, b) = (sealing("a"), sealing("b"));
        let (client, mut agent) = (stacked(&failover(2), &[&a, &b]), Agent::default());
        agent.turn(&client).await;
        agent.turn(&client).await;
        a.enqueue(failure.clone());
        assert!(agent.turn(&client).await.ends_with("b:200"));
        assert_eq!((sealed_count(&b), b.received()), (0, 1));

        sleep(secs(10)).await;
        assert_eq!(agent.turn(&client).await, "b:200");
        assert_eq!(sealed_count(&b), 1);
        b.enqueue(failure);
        assert!(agent.turn(&client).await.ends_with("a:200"));
        assert_eq!((sealed_count(&a), a.received()), (2, 4));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_kept_at_home_leaves_the_fallbacks_reasoning_out() {
    let (a, b) = (sealing("a").script([503]), sealing("b"));
    let (client, mut agent) = (stacked(&failover(2), &[&a, &b]), Agent::default());
    assert!(agent.turn(&client).await.ends_with("b:200"));
    agent
        .history
        .push(json!({"type": "custom", "input": {"password": "secret"}}));
    assert_eq!(agent.turn(&client).await, "a:200");
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_reasoning_of_unknown_origin_costs_one_rejection() {
    let (a, b) = (sealing("a").script([503]), sealing("b"));
    let mut agent = Agent::default();
    agent.turn(&stacked(&failover(2), &[&a, &b])).await;

    let restarted = stacked(&failover(2), &[&a, &b]);
    assert_eq!(agent.turn(&restarted).await, "a:400 a:200");
    assert_eq!(agent.turn(&restarted).await, "a:200");
    assert_eq!(sealed_count(&a), 1);
}

#[tokio::test(start_paused = true)]
async fn items_lose_their_ids_with_the_reasoning_that_led_to_them() {
    let (a, b) = (Upstream::openai().always(503), Upstream::openai());
    let call = json!({"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"});
    let mut stored_call = call.clone();
    stored_call["id"] = "fc_1".into();
    let body = json!({"model": "m", "input": [{"type": "reasoning", "id": "rs_1", "summary": []}, stored_call]});
    stacked(&failover(2), &[&a, &b])
        .send(post("/responses", body.to_string()))
        .await;
    assert_eq!(last_body(&a), body);
    assert_eq!(last_body(&b)["input"], json!([call]));
}

#[tokio::test(start_paused = true)]
async fn a_stored_response_is_continued_and_fetched_only_at_its_issuer() {
    let (a, b) = (sealing("a").script([limited(1)]), sealing("b"));
    b.enqueue(Reply::ok().json(json!({"id": "b-resp_1"})));
    let client = stacked(&failover(2), &[&a, &b]);
    client
        .send(post("/responses", r#"{"model":"m","input":"one"}"#))
        .await;
    sleep(secs(10)).await;

    let next = || {
        post(
            "/responses",
            r#"{"model":"m","input":"two","previous_response_id":"b-resp_1"}"#,
        )
    };
    assert_eq!(chain(&client.send(next()).await), "b:200");
    assert_eq!(
        chain(&client.send(get("/responses/b-resp_1")).await),
        "b:200"
    );
    b.enqueue(limited(3600));
    let response = client.send(next()).await;
    assert_eq!(chain(&response).split(' ').next(), Some("b:429"));
    assert_eq!(
        (a.received(), restriction(&response)),
        (1, "It refers to state that only one provider holds.")
    );
}

#[tokio::test(start_paused = true)]
async fn a_file_is_used_where_it_was_uploaded() {
    let uploaded = Reply::ok().json(json!({"id": "file-123"}));
    let (a, b) = (Upstream::openai(), Upstream::openai().script([uploaded]));
    let client = stacked(&failover(2), &[&a, &b]);
    client.send(post("http://b.test/v1/files", "bytes")).await;
    let part = json!({"type": "file", "file": {"file_id": "file-123"}});
    let request = chat(json!({"messages": [{"role": "user", "content": [part]}]}));
    assert_eq!(chain(&client.send(request).await), "b:200");
}

#[tokio::test(start_paused = true)]
async fn compacted_history_cannot_be_left_behind() {
    let (a, b) = (sealing("a").always(limited(3600)), sealing("b"));
    let body = json!({"model": "m", "input": [{"type": "compaction", "encrypted_content": "a/0"}]});
    let response = stacked(&failover(2), &[&a, &b])
        .send(post("/responses", body.to_string()))
        .await;
    assert_eq!((response.status().as_u16(), b.received()), (429, 0));
    assert!(restriction(&response).contains("only one provider"));
}

#[tokio::test(start_paused = true)]
async fn keys_share_stored_state_only_if_they_name_one_account() {
    for account in [None, Some("org")] {
        let key = |name: &str| {
            let key = provider("a").name(name).bearer(name);
            account.into_iter().fold(key, Provider::account)
        };
        let a = Upstream::silent().script([Reply::ok().json(json!({"id": "resp_1"}))]);
        a.enqueue(error(401, "invalid_api_key", "Revoked."));
        let client = through([key("one"), key("two")], &[&a]);
        client.send(post("/responses", r#"{"model":"m"}"#)).await;
        let response = client
            .send(post(
                "/responses",
                r#"{"model":"m","previous_response_id":"resp_1"}"#,
            ))
            .await;
        assert_eq!(response.status().is_success(), account.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn signed_thinking_returns_to_its_issuer_and_is_left_out_elsewhere() {
    let thinking = json!({"type": "thinking", "thinking": "hm", "signature": "from-b"});
    let tool_use = json!({"type": "tool_use", "id": "t", "name": "f", "input": {"signature": "x"}});
    let reply = Reply::ok().json(json!({"type": "message", "content": [thinking, tool_use]}));
    let (a, b) = (
        Upstream::anthropic().script([503]),
        Upstream::anthropic().script([reply]),
    );
    let client = stacked(&failover(2), &[&a, &b]);
    let send = async |messages: Value| {
        let body = json!({"model": "m", "messages": messages});
        chain(&client.send(post("/messages", body.to_string())).await)
    };
    let said = |role: &str, content: Value| json!({"role": role, "content": content});
    let user = said("user", "hi".into());
    send(json!([user])).await;

    let history = json!([
        user,
        said("assistant", json!([thinking])),
        user,
        said("assistant", json!([thinking, tool_use]))
    ]);
    assert_eq!(send(history.clone()).await, "b:200");
    assert_eq!(last_body(&b)["messages"], history);
    b.enqueue(529);
    assert_eq!(send(history).await, "b:529 a:200");
    assert_eq!(
        last_body(&a)["messages"],
        json!([user, user, said("assistant", json!([tool_use]))])
    );
}

#[tokio::test(start_paused = true)]
async fn a_thought_signature_in_chat_returns_to_gemini() {
    let call = json!({"id": "c", "extra_content": {"google": {"thought_signature": "sealed"}}});
    let message = json!({"role": "assistant", "tool_calls": [call]});
    let reply = Reply::ok().json(json!({"choices": [{"message": message}]}));
    let (a, gemini) = (
        Upstream::openai().script([503]),
        Upstream::openai().script([reply]),
    );
    let providers = [
        provider("a"),
        crate::Preset::Gemini
            .provider("key")
            .base_url("http://127.0.0.1:1"),
    ];
    let layer = ProviderFailoverLayer::new(providers)
        .unwrap()
        .profile(Profile::Llm);
    let client = layer.layer(network(&[&a]).host("127.0.0.1:1", &gemini));
    client.send(ask()).await;

    let next = || chat(json!({"messages": [message]}));
    assert_eq!(chain(&client.send(next()).await), "gemini:200");
    assert_eq!(last_body(&gemini)["messages"], json!([message]));
    gemini.enqueue(503);
    client.send(next()).await;
    assert_eq!(
        last_body(&a)["messages"][0]["tool_calls"],
        json!([{"id": "c"}])
    );
}
