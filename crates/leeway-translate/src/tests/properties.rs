//! Seeded tests of what must hold for any input.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{chat, chunk, completion, ending, meaning, reply, streamed, tool_call};
use crate::Format;
use crate::fuzzing::{self, FORMATS};

fn seeds(count: u64) -> impl Iterator<Item = Rng> {
    (0..count).map(Rng::with_seed)
}

fn awkward_text(rng: &mut Rng) -> String {
    let characters = ['a', ' ', '"', '\\', '\n', '{', '}', '\0', 'é', '🦀'];
    (0..rng.usize(..8))
        .filter_map(|_| rng.choice(characters))
        .collect()
}

fn split(text: &str, rng: &mut Rng) -> Vec<String> {
    let characters: Vec<_> = text.chars().collect();
    characters
        .chunks(rng.usize(1..12))
        .map(String::from_iter)
        .collect()
}

/// A reply as a whole completion, and as a stream in which its calls are interleaved.
fn random_reply(rng: &mut Rng) -> (Value, String) {
    let text = awkward_text(rng);
    let mut stream: String = split(&text, rng)
        .iter()
        .map(|piece| chunk(json!({"content": piece})))
        .collect();
    let (mut calls, mut queues) = (Vec::new(), Vec::new());
    for index in 0..rng.usize(..4) {
        let (id, name) = (format!("id{index}"), rng.choice(["f", "g"]).unwrap());
        let arguments = json!({awkward_text(rng): {"a": [awkward_text(rng)]}}).to_string();
        calls.push(tool_call(&id, name, &arguments));
        stream +=
            &chunk(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name}}]}));
        queues.push(split(&arguments, rng).into_iter());
    }
    while queues.iter().any(|queue| queue.len() > 0) {
        let index = rng.usize(..queues.len());
        stream += &chunk(
            json!({"tool_calls": [{"index": index, "function": {"arguments": queues[index].next()}}]}),
        );
    }
    (
        completion(json!({"content": text, "tool_calls": calls}), "stop"),
        stream + &ending("stop"),
    )
}

/// Messages, calls and results in any order. Each `mark` must reach the provider.
fn random_request(format: Format, rng: &mut Rng) -> (Value, Vec<String>) {
    let (mut items, mut marks) = (vec![json!({"role": "user", "content": "Go."})], Vec::new());
    for number in 0..rng.usize(..12) {
        let mark = format!("<{number}>");
        let text = awkward_text(rng) + &mark;
        let id = rng.choice(["a", "b", "c00000001", "not fit", ""]);
        let (role, name) = (
            rng.choice(["user", "assistant", "system"]),
            awkward_text(rng) + "f",
        );
        items.push(match (format, rng.u8(..3)) {
            (_, 0) => json!({"role": role, "content": text}),
            (Format::Messages, 1) => json!({"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": name, "input": {"a": text}}]}),
            (Format::Messages, _) => json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": text}]}),
            (Format::Responses, 1) => json!({"type": "function_call", "call_id": id, "name": name, "arguments": text}),
            (Format::Responses, _) => json!({"type": "function_call_output", "call_id": id, "output": text}),
        });
        marks.push(mark);
    }
    let field = if format == Format::Messages {
        "messages"
    } else {
        "input"
    };
    (json!({"model": "m", field: items}), marks)
}

/// Moves or removes a few runs of bytes.
fn damage(input: &str, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = input.as_bytes().to_vec();
    for _ in 0..rng.usize(1..3) {
        let start = rng.usize(..bytes.len());
        let run: Vec<_> = bytes
            .drain(start..bytes.len().min(start + rng.usize(1..8)))
            .collect();
        if rng.bool() {
            let at = rng.usize(..=bytes.len());
            bytes.splice(at..at, run);
        }
    }
    bytes
}

#[test]
fn any_conversation_becomes_valid_chat_with_nothing_lost_or_doubled() {
    for mut rng in seeds(500) {
        for format in FORMATS {
            let (request, marks) = random_request(format, &mut rng);
            let chat = chat(format, request).unwrap().to_string();
            assert!(
                marks.iter().all(|mark| chat.matches(mark).count() == 1),
                "{chat}"
            );
        }
    }
}

#[test]
fn a_stream_means_the_same_as_the_whole_reply() {
    for mut rng in seeds(200) {
        let (completion, stream) = random_reply(&mut rng);
        let expected = meaning(&reply(Format::Messages, &completion).unwrap());
        let content = completion["choices"][0]["message"]["content"]
            .as_str()
            .unwrap();
        assert_eq!(
            if content.trim().is_empty() {
                ""
            } else {
                content
            },
            expected.0
        );
        assert_eq!(
            meaning(&reply(Format::Responses, &completion).unwrap()),
            expected
        );
        for format in FORMATS {
            assert_eq!(meaning(&streamed(format, &stream).unwrap()), expected);
        }
    }
}

#[test]
fn a_stream_cut_before_its_finish_reason_never_ends_cleanly() {
    for mut rng in seeds(200) {
        let (_, stream) = random_reply(&mut rng);
        let cut = stream.floor_char_boundary(rng.usize(..stream.rfind('}').unwrap()));
        for format in FORMATS {
            assert!(streamed(format, &stream[..cut]).is_err());
        }
    }
}

#[test]
fn damaged_input_is_refused_or_translated_validly() {
    for mut rng in seeds(300) {
        let (completion, stream) = random_reply(&mut rng);
        fuzzing::reply(&damage(&completion.to_string(), &mut rng));
        fuzzing::stream(&damage(&stream, &mut rng));
        for format in FORMATS {
            fuzzing::request(&damage(
                &random_request(format, &mut rng).0.to_string(),
                &mut rng,
            ));
        }
    }
}
