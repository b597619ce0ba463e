//! Whether a 200 really holds a reply, or one that is empty, cut short or malformed.

use http::header::{CONTENT_DISPOSITION, LAST_MODIFIED};
use http::{HeaderMap, StatusCode};

use super::headers::{is_event_stream, is_json};
use super::is_encoded;
use super::json::{Json, closing_quote};
use super::{ErrorKind, EventScanner, Reader, Reading, Verdict};

/// What the body of a successful response must be, which depends on the request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Expected {
    #[default]
    Anything,
    /// JSON that is not cut short, or nothing: many APIs acknowledge a write with no body.
    CompleteOrEmpty,
    /// JSON that is neither empty nor cut short, as for a read or a search.
    Document,
    /// A model's answer: valid JSON, or a stream with some content.
    Answer,
}

impl Expected {
    /// What still holds once the response's head is known.
    pub(crate) fn given(self, status: StatusCode, headers: &HeaderMap) -> Self {
        // A stored file is served as it was uploaded, however empty or broken.
        let is_file = || {
            [LAST_MODIFIED, CONTENT_DISPOSITION]
                .iter()
                .any(|name| headers.contains_key(name))
        };
        // Other successes, such as 202, 204 and 206, promise no whole document.
        let applies = status == StatusCode::OK
            && !is_encoded(headers)
            && (self == Self::Answer || (is_json(headers) && !is_file()));
        if applies { self } else { Self::Anything }
    }

    /// Whether a body that has arrived to its end is what was expected.
    pub(crate) fn is_met_by(self, headers: &HeaderMap, body: &[u8]) -> bool {
        match self {
            Self::Anything => true,
            Self::Answer if is_event_stream(headers) => is_answer_stream(body),
            Self::Answer if is_json(headers) => is_answer(Json::new(body)),
            // Audio, images and plain text have no form to check.
            Self::Answer => !body.trim_ascii_start().is_empty(),
            Self::CompleteOrEmpty | Self::Document => {
                let mut nesting = JsonNesting::default();
                nesting.feed(body);
                nesting.meets(self)
            }
        }
    }
}

impl Reading {
    /// The reading of a 200 whose body is not what was expected.
    pub(crate) fn broken_reply() -> Self {
        Self {
            error_kind: Some(ErrorKind::BrokenReply),
            ..Self::new(Verdict::Transient)
        }
    }
}

fn is_answer(json: Json<'_>) -> bool {
    match json.bytes().first() {
        // A proxy's error page can come with the content type that the provider had set.
        None | Some(b'<') => false,
        Some(b'{' | b'[') if json.is_malformed() => false,
        Some(b'{') => {
            let [choices, usage] = json.pick(["choices", "usage"]);
            // With usage, the model has run and has nothing to say, which a retry would pay for again.
            choices.bytes().is_empty() || !choices.is_blank() || !usage.is_blank()
        }
        Some(_) => true,
    }
}

fn is_answer_stream(body: &[u8]) -> bool {
    let mut scanner = EventScanner::for_answer();
    let progress = scanner.feed(&Reader::new(), body);
    let has_failed = progress.is_malformed || progress.failure.is_some();
    !(has_failed || scanner.is_empty() || scanner.is_unfinished())
}

/// Follows the brackets of JSON as it arrives, to tell at its end whether it was cut short.
///
/// It checks nothing else. Arbitrary APIs label JSONP, lines of JSON and plain words as JSON, and
/// those are no failures.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct JsonNesting {
    /// The first byte that is not white space.
    first: Option<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl JsonNesting {
    pub(crate) fn feed(&mut self, mut chunk: &[u8]) {
        self.first = self
            .first
            .or_else(|| chunk.trim_ascii_start().first().copied());
        if !matches!(self.first, Some(b'{' | b'[')) {
            return;
        }
        while let Some((&byte, rest)) = chunk.split_first() {
            if self.in_string {
                let Some(quote) = closing_quote(chunk, &mut self.escaped) else {
                    return;
                };
                (self.in_string, chunk) = (false, &chunk[quote + 1..]);
                continue;
            }
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            chunk = rest;
        }
    }

    /// Whether the body would be as expected if it ended here.
    pub(crate) fn meets(&self, expected: Expected) -> bool {
        match expected {
            Expected::Anything => true,
            Expected::CompleteOrEmpty => self.depth == 0,
            Expected::Document | Expected::Answer => self.first.is_some() && self.depth == 0,
        }
    }
}
