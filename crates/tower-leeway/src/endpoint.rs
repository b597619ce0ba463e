//! What the path of a request to a language-model API says about it.

use std::ops::Range;

/// Endpoints that only compute an answer: running one twice costs tokens and changes nothing.
const INFERENCE: &[&str] = &[
    "/completions",
    "/responses",
    "/messages",
    "/embeddings",
    "/moderations",
    "/rerank",
    "/count_tokens",
    "/input_tokens",
    "/audio/speech",
    "/audio/transcriptions",
    "/audio/translations",
    "/images/generations",
    ":generateContent",
    ":streamGenerateContent",
    ":embedContent",
    ":batchEmbedContents",
    ":countTokens",
    ":rawPredict",
    ":streamRawPredict",
    "/converse",
    "/converse-stream",
    "/invoke",
    "/invoke-with-response-stream",
    "/api/chat",
    "/api/generate",
    "/api/embed",
];

pub(crate) fn is_inference(path: &str) -> bool {
    let path = path.trim_end_matches('/');
    // Posting to the `/messages` of one of these stores a message.
    let mut owners = path.rsplit('/').skip(2).take(1);
    let stores = path.ends_with("/messages")
        && owners.any(|owner| matches!(owner, "threads" | "agents" | "sessions" | "conversations"));
    !stores && INFERENCE.iter().any(|ending| path.ends_with(ending))
}

/// Whether the endpoint only counts a prompt's tokens, which uses none.
pub(crate) fn only_counts(path: &str) -> bool {
    ["/count_tokens", "/input_tokens", ":countTokens"]
        .iter()
        .any(|ending| path.ends_with(ending))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_things_are_not_inference() {
        assert!(is_inference("/openai/v1/chat/completions"));
        assert!(is_inference("/v1beta/models/gemini-pro:generateContent"));
        for path in [
            "/v1/files",
            "/v1/messages/batches",
            "/v1/threads/t/messages",
            "/v1/agents/a/messages",
            "/v1/sessions/s/messages",
            "/v1/conversations/c/messages",
        ] {
            assert!(!is_inference(path), "{path}");
        }
    }

    #[test]
    fn the_model_is_found_in_the_path() {
        let model = |path: &'static str| model_span(path).map(|span| &path[span]);
        assert_eq!(
            model("/v1beta/models/gemini-pro:countTokens"),
            Some("gemini-pro")
        );
        assert_eq!(
            model("/openai/deployments/main/chat/completions"),
            Some("main")
        );
        assert_eq!(model("/model/claude-v1:0/converse"), Some("claude-v1:0"));
        assert_eq!(model("/v1/models/gpt-4o"), None);
    }
}
