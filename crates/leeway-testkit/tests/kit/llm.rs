use leeway_testkit::Upstream;
use serde_json::{Value, json};

use crate::{json_of, post, send};

const TEXT: &str = "héllo \"wörld\"";

/// The path, a request for it, and where the reply's text, text deltas and tool name are.
fn formats() -> [(&'static str, Value, [&'static str; 3]); 4] {
    [
        (
            "/v1/chat/completions",
            json!({"messages": [{"role": "user", "content": "old"}, {"role": "user", "content": TEXT}]}),
            [
                "/choices/0/message/content",
                "/choices/0/delta/content",
                "/choices/0/message/tool_calls/0/function/name",
            ],
        ),
        (
            "/v1/responses",
            json!({"input": TEXT}),
            ["/output/0/content/0/text", "/delta", "/output/0/name"],
        ),
        (
            "/v1/messages",
            json!({"messages": [{"role": "user", "content": [{"type": "text", "text": TEXT}]}]}),
            ["/content/0/text", "/delta/text", "/content/0/name"],
        ),
        (
            "/v1beta/models/m:generateContent",
            json!({"contents": [{"parts": [{"text": TEXT}]}]}),
            [
                "/candidates/0/content/parts/0/text",
                "/candidates/0/content/parts/0/text",
                "/candidates/0/content/parts/0/functionCall/name",
            ],
        ),
    ]
}

#[tokio::test]
async fn every_format_echoes_the_last_user_message() {
    let provider = Upstream::silent();
    for (path, mut request, [text, delta, _]) in formats() {
        let reply = json_of(&send(&provider, post(path, request.clone())).await);
        assert_eq!(reply.pointer(text).unwrap(), TEXT);

        request["stream"] = json!(true);
        let path = path.replace("generateContent", "streamGenerateContent?alt=sse");
        let stream = send(&provider, post(&path, request)).await.into_body();
        let streamed: String = (stream.lines())
            .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok())
            .filter_map(|event| Some(event.pointer(delta)?.as_str()?.to_owned()))
            .collect();
        assert_eq!(streamed, TEXT, "{path}");
    }
}

#[tokio::test]
async fn every_format_calls_a_tool_on_offer() {
    for (path, mut request, [_, _, name]) in formats() {
        request["tools"] = json!([{"name": "search"}]);
        let reply = json_of(&send(&Upstream::silent(), post(path, request)).await);
        assert_eq!(reply.pointer(name).unwrap(), "search");
    }
}

#[tokio::test]
async fn a_tool_result_ends_the_run() {
    let schema = json!({"type": "object", "properties": {"q": {"type": "string"}}});
    let mut request = json!({
        "messages": [{"role": "user", "content": "cats"}],
        "tools": [{"type": "function", "function": {"name": "search", "parameters": schema}}],
    });
    let provider = Upstream::silent();
    let first = json_of(&send(&provider, post("/chat/completions", request.clone())).await);
    let call = &first["choices"][0]["message"]["tool_calls"][0];
    assert_eq!(call["function"]["arguments"], r#"{"q":"cats"}"#);

    request["messages"]
        .as_array_mut()
        .unwrap()
        .push(json!({"role": "tool", "content": "found"}));
    let second = json_of(&send(&provider, post("/chat/completions", request)).await);
    assert_eq!(second["choices"][0]["message"]["content"], "cats");
}
