//! OpenAI's Responses API.

use serde_json::{Value, json};

use super::Turn;
use crate::Reply;

pub(super) fn plain(turn: &Turn<'_>) -> Reply {
    Reply::ok().json(response(turn, true))
}

pub(super) fn streamed(turn: &Turn<'_>) -> Reply {
    let output = &turn.output;
    let mut events = vec![
        ("created", json!({"response": response(turn, false)})),
        ("in_progress", json!({"response": response(turn, false)})),
        (
            "output_item.added",
            json!({"output_index": 0, "item": item(turn, false)}),
        ),
    ];
    let mut in_item = |kind, mut event: Value| {
        event["item_id"] = json!(turn.id("item_"));
        event["output_index"] = json!(0);
        if turn.tool.is_none() {
            event["content_index"] = json!(0);
        }
        events.push((kind, event));
    };
    if let Some(tool) = &turn.tool {
        for piece in turn.pieces() {
            in_item("function_call_arguments.delta", json!({"delta": piece}));
        }
        in_item(
            "function_call_arguments.done",
            json!({"name": tool.name, "arguments": output}),
        );
    } else {
        in_item("content_part.added", json!({"part": part("")}));
        for piece in turn.pieces() {
            in_item("output_text.delta", json!({"delta": piece, "logprobs": []}));
        }
        in_item("output_text.done", json!({"text": output, "logprobs": []}));
        in_item("content_part.done", json!({"part": part(output)}));
    }
    events.push((
        "output_item.done",
        json!({"output_index": 0, "item": item(turn, true)}),
    ));
    events.push(("completed", json!({"response": response(turn, true)})));
    turn.stream(
        events
            .into_iter()
            .enumerate()
            .map(|(number, (kind, mut event))| {
                event["type"] = json!(format!("response.{kind}"));
                event["sequence_number"] = json!(number);
                event
            }),
    )
}

fn response(turn: &Turn<'_>, done: bool) -> Value {
    let usage = json!({
        "input_tokens": turn.usage.input,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": turn.usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": turn.usage.total(),
    });
    json!({
        "id": turn.id("resp_"),
        "object": "response",
        "created_at": turn.created(),
        "status": status(done),
        "error": null,
        "incomplete_details": null,
        "model": turn.prompt.model(),
        "output": Vec::from_iter(done.then(|| item(turn, true))),
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": [],
        "usage": done.then_some(usage),
    })
}

fn item(turn: &Turn<'_>, done: bool) -> Value {
    match &turn.tool {
        Some(tool) => json!({
            "type": "function_call",
            "id": turn.id("item_"),
            "status": status(done),
            "call_id": turn.id("call_"),
            "name": tool.name,
            "arguments": if done { turn.output.as_str() } else { "" },
        }),
        None => json!({
            "type": "message",
            "id": turn.id("item_"),
            "status": status(done),
            "role": "assistant",
            "content": Vec::from_iter(done.then(|| part(&turn.output))),
        }),
    }
}

fn part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}

fn status(done: bool) -> &'static str {
    if done { "completed" } else { "in_progress" }
}
