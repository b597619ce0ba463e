//! Tool calls in the ways that real servers stream them.

use serde_json::json;

use super::{chunk, ending, meaning, streamed, tool_call};
use crate::fuzzing::FORMATS;

/// An index, an id, a name and arguments.
type Piece = (Option<i64>, &'static str, &'static str, &'static str);

const START: &str = r#"{"x":"#;

fn pieces(pieces: &[Piece]) -> String {
    let piece = |&(index, id, name, arguments): &Piece| {
        let mut call = tool_call(id, name, arguments);
        call["index"] = index.into();
        chunk(json!({"tool_calls": [call]}))
    };
    pieces.iter().map(piece).collect()
}

/// Asserts that the pieces are a call of `f` with 1, and one of `second` with 2.
#[track_caller]
fn assert_two_calls(second: &str, stream: &[Piece]) {
    for format in FORMATS {
        let reply = streamed(format, &(pieces(stream) + &ending("stop"))).unwrap();
        assert_eq!(
            meaning(&reply).1,
            json!([["f", {"x": 1}], [second, {"x": 2}]]),
            "{stream:?}"
        );
    }
}

#[test]
fn calls_in_sequence_are_told_apart_whatever_their_indices_and_ids() {
    let indices = [
        [0, 0, 0, 1, 1, 1],
        [1, 1, 1, 2, 2, 2],
        [0; 6],
        [-1; 6],
        [0, 1, 2, 3, 4, 5],
        [0, 0, 0, 0, 1, 1],
        [0, 0, 0, 1, 0, 0],
    ];
    for i in indices
        .map(|indices| indices.map(Some))
        .into_iter()
        .chain([[None; 6]])
    {
        for (a, b) in [("a", "b"), ("a", "a"), ("", "")] {
            for name in ["f", "g"] {
                let first = [
                    (i[0], a, "f", ""),
                    (i[1], "", "", START),
                    (i[2], "", "", "1}"),
                ];
                let second = [
                    (i[3], b, name, ""),
                    (i[4], "", "", START),
                    (i[5], "", "", "2}"),
                ];
                assert_two_calls(name, &[first, second].concat());
                assert_two_calls(
                    name,
                    &[(i[0], a, "f", r#"{"x":1}"#), (i[3], b, name, r#"{"x":2}"#)],
                );
            }
        }
    }
}

#[test]
fn interleaved_calls_are_put_in_sequence() {
    for (i, j, a, b) in [
        (Some(0), Some(1), "", ""),
        (Some(0), Some(0), "a", "b"),
        (None, None, "a", "b"),
    ] {
        assert_two_calls(
            "g",
            &[
                (i, "a", "f", START),
                (j, "b", "g", START),
                (j, b, "", "2}"),
                (i, a, "", "1}"),
            ],
        );
    }
}

#[test]
fn repeated_names_ids_and_calls_are_not_new_calls() {
    let (i, whole) = (Some(0), r#"{"x":1}"#);
    for first in [
        [(i, "a", "f", START), (i, "a", "f", "1}"), (i, "a", "f", "")],
        [(i, "a", "f", START), (i, "c", "", "1"), (i, "d", "f", "}")],
        [
            (i, "a", "f", START),
            (i, "", "", "1}"),
            (i, "a", "f", whole),
        ],
        [(i, "a", "", ""), (i, "", "", START), (i, "", "f", "1}")],
    ] {
        assert_two_calls(
            "g",
            &[&first[..], &[(Some(1), "b", "g", r#"{"x":2}"#)]].concat(),
        );
    }
}

#[test]
fn a_name_may_come_in_pieces() {
    let (i, j) = (Some(0), Some(1));
    assert_two_calls(
        "look",
        &[
            (i, "a", "f", r#"{"x":1}"#),
            (j, "b", "lo", ""),
            (j, "", "ok", r#"{"x":2}"#),
        ],
    );
}

#[test]
fn calls_without_arguments_get_an_empty_object() {
    let stream = pieces(&[(None, "", "f", ""), (None, "", "g", "")]) + &ending("tool_calls");
    for format in FORMATS {
        assert_eq!(
            meaning(&streamed(format, &stream).unwrap()).1,
            json!([["f", {}], ["g", {}]])
        );
    }
}

#[test]
fn text_may_share_a_chunk_with_a_call_or_interrupt_it() {
    let stream = chunk(json!({"content": "A", "tool_calls": [tool_call("a", "f", r#"{"x":"}\"#)]}))
        + &chunk(json!({"content": "B"}))
        + &pieces(&[(None, "", "", r#""{"}"#)])
        + &ending("STOP");
    for format in FORMATS {
        let reply = streamed(format, &stream).unwrap();
        assert_eq!(
            meaning(&reply),
            ("AB".into(), json!([["f", {"x": "}\"{"}]]))
        );
    }
}

#[test]
fn blanks_around_the_arguments_do_not_make_a_repeat_a_new_call() {
    assert_two_calls(
        "g",
        &[
            (Some(0), "a", "f", r#" {"x":"#),
            (Some(0), "", "", "1}"),
            (Some(0), "a", "f", r#" {"x":1} "#),
            (Some(1), "b", "g", r#"{"x":2}"#),
        ],
    );
}
