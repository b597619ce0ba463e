use serde_json::json;

use super::{chunk, ending, meaning, streamed, tool_call};
use crate::Format::{Messages, Responses};
use crate::fuzzing::{FORMATS, events::events, translation};
use crate::{ReplyError, StreamTranslator, Translation};

fn text(text: &str) -> String {
    chunk(json!({"content": text}))
}

/// The types of the events that each input brings.
fn steps(mut stream: StreamTranslator, inputs: &[String]) -> Vec<String> {
    let step = |input: &String| {
        let mut out = Vec::new();
        stream.push(input.as_bytes(), &mut out).unwrap();
        let events = events(&out).unwrap();
        let types: Vec<_> = events
            .iter()
            .map(|event| event["type"].as_str().unwrap())
            .collect();
        types.join(" ").replace("response.", "")
    };
    inputs.iter().map(step).collect()
}

#[test]
fn events_are_passed_on_as_they_come() {
    let inputs = [
        text("A"),
        chunk(json!({"reasoning_content": "Hm."})),
        chunk(json!({"tool_calls": [tool_call("a", "f", "{")]})),
        chunk(json!({"tool_calls": [tool_call("", "", "}")]})),
        ending("stop"),
    ];
    let expected = [
        "message_start content_block_start content_block_delta",
        "ping",
        "content_block_stop content_block_start content_block_delta",
        "content_block_delta",
        "content_block_stop message_delta message_stop",
    ];
    assert_eq!(steps(translation(Messages).stream(), &inputs), expected);
    let expected = [
        "created in_progress output_item.added content_part.added output_text.delta",
        "",
        "output_text.done content_part.done output_item.done output_item.added function_call_arguments.delta",
        "function_call_arguments.delta",
        "function_call_arguments.done output_item.done completed",
    ];
    assert_eq!(steps(translation(Responses).stream(), &inputs), expected);
}

#[test]
fn usage_is_taken_from_after_the_finish_reason() {
    let usage = json!({"prompt_tokens": 3, "completion_tokens": 4});
    for last in [
        json!({"choices": [], "usage": usage}),
        json!({"x_groq": {"usage": usage}}),
        json!({"choices": [{"usage": usage}]}),
    ] {
        let stream = ending("stop").replace("[DONE]", &last.to_string());
        for format in FORMATS {
            let usage = &streamed(format, &stream).unwrap()["usage"];
            assert_eq!([&usage["input_tokens"], &usage["output_tokens"]], [3, 4]);
        }
    }
}

#[test]
fn variations_of_framing_are_read() {
    let usual = text("A") + &ending("stop");
    for stream in [
        usual.replace('\n', "\r\n"),
        usual.trim_end().to_owned(),
        usual.replace("data: [DONE]\n\n", ""),
        format!(
            ": wait\n\nevent: ping\ndata: now\n\ndata: {{\"choices\":[],\"model\":\"\"}}\n\n{usual}"
        ),
        format!("{usual}data: rubbish\n\n"),
    ] {
        for format in FORMATS {
            assert_eq!(
                meaning(&streamed(format, &stream).unwrap()).0,
                "A",
                "{stream}"
            );
        }
    }
}

#[test]
fn a_stream_that_the_model_did_not_finish_is_an_error() {
    let open_call = chunk(json!({"tool_calls": [tool_call("a", "f", "{")]}));
    for stream in [
        String::new(),
        text("A"),
        text("A") + "data: [DONE]\n\n",
        text("A") + &ending("insufficient_system_resource"),
        open_call + &ending("tool_calls"),
    ] {
        for format in FORMATS {
            assert_eq!(
                streamed(format, &stream),
                Err(ReplyError::Truncated),
                "{stream}"
            );
        }
    }
}

#[test]
fn a_malformed_event_is_not_skipped() {
    let stream = text("A") + "data: {\"choices\":\n\n" + &ending("stop");
    assert!(matches!(
        streamed(Messages, &stream),
        Err(ReplyError::Malformed(_))
    ));
}

#[test]
fn a_call_that_the_limit_cuts_ends_incomplete() {
    let calls = [
        tool_call("a", "f", "{\"x"),
        tool_call("b", "patch", "{\"input"),
    ];
    let stream = chunk(json!({"tool_calls": calls})) + &ending("length");
    assert_eq!(
        streamed(Messages, &stream).unwrap()["stop_reason"],
        "max_tokens"
    );
    let response = streamed(Responses, &stream).unwrap();
    assert_eq!(
        [&response["status"], &response["output"][0]["status"]],
        ["incomplete"; 2]
    );
    assert!(response["output"][1].is_null());
}

#[test]
fn what_is_held_is_limited() {
    let call = chunk(json!({"tool_calls": [tool_call("", "f", "{}")]}));
    for (input, allowed) in [
        ("data: ".to_owned() + &"x".repeat((1 << 20) - 6), 16),
        (text(&"x".repeat(1 << 20)), 32),
        (call, 4096),
    ] {
        let mut stream = translation(Messages).stream();
        for _ in 0..allowed {
            stream.push(input.as_bytes(), &mut Vec::new()).unwrap();
        }
        assert_eq!(
            stream.push(input.as_bytes(), &mut Vec::new()),
            Err(ReplyError::TooLarge)
        );
    }
}

const _: fn() = || {
    fn can_be_held_by_a_body<T: Send + Sync + Unpin + 'static>() {}
    can_be_held_by_a_body::<(Translation, StreamTranslator)>();
};

#[test]
fn blanks_make_no_block_of_their_own() {
    let call = chunk(json!({"tool_calls": [tool_call("a", "f", "{}")]}));
    let stream = [text("\n\n"), call, text("\n"), text("Done"), ending("stop")].concat();
    let reply = streamed(Messages, &stream).unwrap();
    assert_eq!(reply["content"][0]["type"], "tool_use");
    assert_eq!(reply["content"][1]["text"], "\nDone");
}

#[test]
fn neither_pings_nor_a_cut_in_the_usage_spoil_a_whole_answer() {
    let stop = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
    let pings = "data: keep-alive\n\nevent: heartbeat\ndata: 1\n\n";
    let stream = format!(
        "{}{pings}data: {stop}\n\ndata: {{\"usage\":{{\"pro",
        text("A")
    );
    for format in FORMATS {
        assert_eq!(meaning(&streamed(format, &stream).unwrap()).0, "A");
    }
}

#[test]
fn a_chunk_with_a_flood_of_choices_is_malformed() {
    let flood = json!({"choices": vec![json!({}); 1000]});
    let stream = format!("data: {flood}\n\n{}", ending("stop"));
    assert!(matches!(
        streamed(Messages, &stream),
        Err(ReplyError::Malformed(_))
    ));
}
