//! Gemini's `generateContent`.

use serde_json::{Value, json};

use super::Turn;
use crate::Reply;

pub(super) fn plain(turn: &Turn<'_>) -> Reply {
    Reply::ok().json(response(turn, &turn.output, true))
}

/// An event stream with `alt=sse`, and otherwise a JSON array of the same pieces.
pub(super) fn streamed(turn: &Turn<'_>) -> Reply {
    let [first, second, last] = turn.pieces();
    // A function call comes whole.
    let opening = [first, second].into_iter().filter(|_| turn.tool.is_none());
    let events = opening
        .map(|piece| response(turn, piece, false))
        .chain([response(turn, last, true)]);
    match turn.prompt.request.query("alt").as_deref() {
        Some("sse") => turn.stream(events),
        _ => Reply::ok().json(events.collect()),
    }
}

fn response(turn: &Turn<'_>, text: &str, done: bool) -> Value {
    let part = match &turn.tool {
        Some(tool) => json!({"functionCall": {"name": tool.name, "args": tool.arguments}}),
        None => json!({"text": text}),
    };
    let mut candidate = json!({"index": 0, "content": {"role": "model", "parts": [part]}});
    let mut usage =
        json!({"promptTokenCount": turn.usage.input, "totalTokenCount": turn.usage.input});
    if done {
        candidate["finishReason"] = json!("STOP");
        usage["candidatesTokenCount"] = json!(turn.usage.output);
        usage["totalTokenCount"] = json!(turn.usage.total());
    }
    json!({
        "candidates": [candidate],
        "usageMetadata": usage,
        "modelVersion": turn.prompt.model(),
        "responseId": turn.id("response-"),
    })
}
