//! OpenAI's chat completions.

use std::time::Duration;

use serde_json::{Value, json};

use super::Turn;
use crate::Reply;

pub(super) fn plain(turn: &Turn<'_>) -> Reply {
    let choice = json!({
        "index": 0,
        "message": message(turn, &turn.output),
        "logprobs": null,
        "finish_reason": finish_reason(turn),
    });
    Reply::ok().json(envelope(
        turn,
        "chat.completion",
        json!([choice]),
        usage(turn),
    ))
}

pub(super) fn streamed(turn: &Turn<'_>) -> Reply {
    let chunk = |choices, usage| envelope(turn, "chat.completion.chunk", choices, usage);
    let delta = |delta: Value, finish: Option<&str>| {
        chunk(
            json!([{"index": 0, "delta": delta, "finish_reason": finish}]),
            Value::Null,
        )
    };
    let mut events = vec![delta(message(turn, ""), None)];
    events.extend(turn.pieces().map(|piece| match turn.tool {
        Some(_) => delta(
            json!({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}),
            None,
        ),
        None => delta(json!({"content": piece}), None),
    }));
    events.push(delta(json!({}), Some(finish_reason(turn))));
    if turn.prompt.json["stream_options"]["include_usage"] == true {
        events.push(chunk(json!([]), usage(turn)));
    }
    turn.stream(events).event(Duration::ZERO, "[DONE]")
}

fn envelope(turn: &Turn<'_>, object: &str, choices: Value, usage: Value) -> Value {
    json!({
        "id": turn.id("chatcmpl-"),
        "object": object,
        "created": turn.created(),
        "model": turn.prompt.model(),
        "choices": choices,
        "usage": usage,
    })
}

fn message(turn: &Turn<'_>, output: &str) -> Value {
    match &turn.tool {
        Some(tool) => json!({"role": "assistant", "content": null, "tool_calls": [{
            "index": 0,
            "id": turn.id("call_"),
            "type": "function",
            "function": {"name": tool.name, "arguments": output},
        }]}),
        None => json!({"role": "assistant", "content": output}),
    }
}

fn finish_reason(turn: &Turn<'_>) -> &'static str {
    if turn.tool.is_some() {
        "tool_calls"
    } else {
        "stop"
    }
}

fn usage(turn: &Turn<'_>) -> Value {
    json!({
        "prompt_tokens": turn.usage.input,
        "completion_tokens": turn.usage.output,
        "total_tokens": turn.usage.total(),
    })
}
