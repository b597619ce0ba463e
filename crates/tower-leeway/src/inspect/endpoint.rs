//! What the path of a request to a language-model API says about it.

use std::ops::Range;

use http::Method;
use http::request::Parts;

/// Endpoints that only compute an answer: running one twice costs tokens and changes nothing.
const INFERENCE: &[&str] = &[
    "/completions",
    "/responses",
    "/responses/compact",
    "/messages",
    "/embeddings",
    "/embed",
    "/moderations",
    "/classifications",
    "/rerank",
    "/ocr",
    "/count_tokens",
    "/count-tokens",
    "/input_tokens",
    "/audio/speech",
    "/audio/transcriptions",
    "/audio/translations",
    "/images/generations",
    "/images/edits",
    "/images/variations",
    ":generateContent",
    ":streamGenerateContent",
    ":embedContent",
    ":batchEmbedContents",
    ":countTokens",
    ":predict",
    ":rawPredict",
    ":streamRawPredict",
    "/converse",
    "/converse-stream",
    "/invoke",
    "/invoke-with-response-stream",
    "/api/chat",
    "/api/generate",
];

pub(crate) const CHAT: &str = "/chat/completions";

/// The formats in which agents hold a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    Chat,
    Messages,
    Responses,
}

impl Format {
    /// The format of the endpoint that answers a conversation at `path`.
    pub(crate) fn of(path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        let endings = [
            (CHAT, Self::Chat),
            ("/messages", Self::Messages),
            ("/responses", Self::Responses),
        ];
        endings
            .into_iter()
            .find_map(|(ending, format)| path.ends_with(ending).then_some(format))
    }

    /// The format of the conversation in a request to `path`, which may also count or compact it.
    pub(crate) fn of_conversation(path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        let endings = ["/compact", "/count_tokens", "/input_tokens"];
        Self::of(
            endings
                .iter()
                .find_map(|ending| path.strip_suffix(ending))
                .unwrap_or(path),
        )
    }
}

/// What the layers ask of a path many times in each call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PathKind {
    pub(crate) is_inference: bool,
    /// No API but a model's has such a path, whereas many have a `/messages`.
    pub(crate) is_unmistakable: bool,
    /// Its last segment comes straight after the API's version.
    pub(crate) is_at_root: bool,
    pub(crate) only_counts: bool,
}

impl PathKind {
    pub(crate) fn of(path: &str) -> Self {
        let mut segments = (path.trim_end_matches('/').as_bytes()).rsplit(|byte| *byte == b'/');
        let [last, parent] = [(); 2].map(|()| segments.next().unwrap_or_default());
        Self {
            is_inference: is_inference(path),
            is_unmistakable: last.contains(&b':')
                || matches!(
                    (parent, last),
                    (b"chat", b"completions") | (b"audio" | b"images", _)
                ),
            is_at_root: matches!(parent, [b'v', b'0'..=b'9', ..]),
            only_counts: only_counts(path),
        }
    }
}

pub(crate) fn asks_a_model(head: &Parts) -> bool {
    head.method == Method::POST && is_inference(head.uri.path())
}

pub(crate) fn is_inference(path: &str) -> bool {
    let path = path.trim_end_matches('/');
    // Posting to the `/messages` of one of these stores a message.
    let is_owner = |name| matches!(name, "threads" | "agents" | "sessions" | "conversations");
    let stores = path.ends_with("/messages") && path.rsplit('/').nth(2).is_some_and(is_owner);
    !stores && INFERENCE.iter().any(|ending| path.ends_with(ending))
}

/// Whether the endpoint only counts a prompt's tokens, which uses none.
fn only_counts(path: &str) -> bool {
    [
        "/count_tokens",
        "/count-tokens",
        "/input_tokens",
        ":countTokens",
    ]
    .iter()
    .any(|ending| path.trim_end_matches('/').ends_with(ending))
}

pub(crate) fn is_embedding(path: &str) -> bool {
    let last = path.trim_end_matches('/').rsplit(['/', ':']).next();
    last.is_some_and(|last| last.starts_with("embed") || last == "batchEmbedContents")
}

/// Where the path names the model, as at Gemini, Azure and Bedrock.
pub(crate) fn model_span(path: &str) -> Option<Range<usize>> {
    [("/models/", ':'), ("/deployments/", '/'), ("/model/", '/')]
        .into_iter()
        .find_map(|(marker, end)| {
            let start = path.find(marker)? + marker.len();
            Some(start..start + path[start..].find(end)?)
        })
}

/// The segments of a path that may be ids which a provider has issued.
pub(crate) fn ids(path: &str) -> impl Iterator<Item = &str> {
    const SHORTEST_ID: usize = 6;
    let has_id_character =
        |segment: &str| segment.contains(|c: char| c.is_ascii_digit() || matches!(c, '_' | '-'));
    path.split('/')
        .filter(move |segment| segment.len() >= SHORTEST_ID && has_id_character(segment))
}

/// The segments of a path, with `*` for each that looks like an id. Paths with equal templates are
/// most likely one endpoint.
pub(crate) fn template(path: &str) -> impl Iterator<Item = &str> {
    const LONGEST_WORD: usize = 32;
    path.split('/')
        .filter(|segment| !segment.is_empty())
        .map(|segment| {
            let has_digit = |text: &str| text.bytes().any(|byte| byte.is_ascii_digit());
            let is_version =
                matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..]) && segment.len() <= 8;
            let is_id = segment.len() > LONGEST_WORD || (has_digit(segment) && !is_version);
            if is_id { "*" } else { segment }
        })
}

#[cfg(test)]
mod tests;
