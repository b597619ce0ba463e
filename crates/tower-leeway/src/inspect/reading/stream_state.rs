//! The events of OpenAI chat, OpenAI Responses, Anthropic and Gemini streams.

use memchr::memmem;

use super::error_body::reports_failure;
use super::json::Json;
use crate::inspect::tokens::{ItemizedUsage, Tally};

/// The streaming formats of language-model APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamFormat {
    /// OpenAI's chat completions, and its older completions.
    Chat,
    /// Anthropic's Messages.
    Messages,
    /// OpenAI's Responses.
    Responses,
    Gemini,
}

impl StreamFormat {
    /// The format in which the endpoint at `path` streams.
    pub(crate) fn of_path(path: &str) -> Option<Self> {
        match path.trim_end_matches('/').rsplit(['/', ':']).next()? {
            "completions" => Some(Self::Chat),
            "messages" => Some(Self::Messages),
            "responses" => Some(Self::Responses),
            "streamGenerateContent" => Some(Self::Gemini),
            _ => None,
        }
    }
}

/// What one event means to the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EventKind {
    /// An opening event or a ping, which holds no output.
    Control,
    Content,
    Error,
    /// It should be JSON, and is not.
    Malformed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    UnknownFormat,
    Open,
    Finished,
}

/// How far a stream has come.
#[derive(Clone, Debug, Default)]
pub(super) struct StreamState {
    stage: Stage,
    pub(super) format: Option<StreamFormat>,
    /// The request was for a model's answer, so events are JSON even before the format is known.
    pub(super) is_answer: bool,
    pub(super) has_content: bool,
    /// The `sequence_number` that the next event of a Responses stream should have.
    pub(super) next_sequence_number: u64,
    /// A bit for each choice that has begun, and for each that has finished.
    begun: u128,
    finished: u128,
    tally: Tally,
    /// Some formats give running totals on the way.
    tally_is_final: bool,
    /// Anthropic has updated the figures that it opened with.
    has_running_total: bool,
}

impl StreamState {
    pub(super) fn usage(&self) -> Option<ItemizedUsage> {
        self.tally_is_final.then(|| self.tally.usage())?
    }

    /// What has been used so far. `None` if content has passed in a format that is not known.
    pub(super) fn estimate(&self) -> Option<ItemizedUsage> {
        (self.format.is_some() || !self.has_content).then(|| self.tally.estimate())
    }

    pub(super) fn is_unfinished(&self) -> bool {
        self.stage == Stage::Open
    }

    pub(super) fn is_finished(&self) -> bool {
        self.stage == Stage::Finished
    }

    /// Takes in the next event.
    pub(super) fn follow(&mut self, name: &str, data: &[u8]) -> EventKind {
        let json = Json::new(data);
        if self.must_be_json(name, json) && json.is_malformed() {
            return EventKind::Malformed;
        }
        let kind = self.follow_valid(name, json);
        self.has_content |= kind == EventKind::Content;
        kind
    }

    fn must_be_json(&self, name: &str, data: Json<'_>) -> bool {
        // Servers add pings and named events of their own, which clients pass over.
        let is_plain_text =
            || name != "message" || is_ping(data.bytes()) || data.bytes() == b"[DONE]";
        match self.stage {
            _ if name == "error" || data.bytes().is_empty() => false,
            Stage::UnknownFormat => self.is_answer && data.is_object(),
            Stage::Open => data.is_object() || !is_plain_text(),
            Stage::Finished => false,
        }
    }

    fn follow_valid(&mut self, name: &str, json: Json<'_>) -> EventKind {
        if json.bytes() == b"[DONE]" {
            // Anthropic's first figures are no total, whatever a proxy appends.
            self.tally_is_final |= self.begun != 0;
            self.stage = Stage::Finished;
            return content_if(self.has_content);
        }
        let [
            kind,
            choices,
            candidates,
            usage,
            metadata,
            groq,
            error,
            number,
            object,
        ] = json.pick([
            "type",
            "choices",
            "candidates",
            "usage",
            "usageMetadata",
            "x_groq",
            "error",
            "sequence_number",
            "object",
        ]);
        if let Some(number) = number.count() {
            self.next_sequence_number = number.saturating_add(1);
        }
        let kind = if kind.is_string() {
            kind.word()
        } else {
            name.as_bytes()
        };
        let is_last_chat_chunk = usage.is_object() && self.begun != 0 && choices.is_blank();
        let event = if choices.is_array() || is_last_chat_chunk {
            if usage.is_object() {
                self.tally.note(b"service_tier", json.get("service_tier"));
            }
            self.chat(
                choices,
                if usage.is_object() {
                    usage
                } else {
                    groq.get("usage")
                },
            )
        } else if candidates.is_array() || metadata.is_object() {
            self.gemini(json, candidates, metadata)
        } else if kind.starts_with(b"response.") {
            self.responses(kind, json)
        } else {
            self.anthropic_or_other(kind, json)
        };
        let has_error = !error.is_blank()
            && (self.stage != Stage::UnknownFormat || reports_failure(json.bytes()));
        if has_error || name == "error" || kind == b"error" || object.word() == b"error" {
            EventKind::Error
        } else {
            event
        }
    }

    /// Looks for usage in the end of an event too large to decode. In a Responses stream only the
    /// closing event has any, and a quoted key cannot be part of a string.
    pub(super) fn follow_tail(&mut self, tail: &[u8]) {
        const KEY: &[u8] = b"\"usage\":";
        self.has_content = true;
        let is_responses = self.format == Some(StreamFormat::Responses);
        if let Some(at) = memmem::rfind(tail, KEY).filter(|_| is_responses) {
            let usage = Json::new(&tail[at + KEY.len()..]);
            // The total comes last, so the figures before it are whole.
            if usage.get("total_tokens").count().is_some() && tail.trim_ascii_end().ends_with(b"}")
            {
                self.close();
                self.tally.update(usage);
            }
        }
    }

    fn open(&mut self, format: StreamFormat) {
        self.format.get_or_insert(format);
        if self.stage == Stage::UnknownFormat {
            self.stage = Stage::Open;
        }
    }

    fn close(&mut self) {
        self.stage = Stage::Finished;
        self.tally_is_final = true;
    }

    fn advance_choice(&mut self, index: Json<'_>, finishes: bool) {
        let bit = 1 << (index.count().unwrap_or(0) % u64::from(u128::BITS));
        self.begun |= bit;
        if finishes {
            self.finished |= bit;
        }
        self.stage = if self.begun == self.finished {
            Stage::Finished
        } else {
            Stage::Open
        };
    }

    fn chat(&mut self, choices: Json<'_>, usage: Json<'_>) -> EventKind {
        let (mut has_output, mut finishes) = (false, false);
        for choice in choices.items() {
            let [index, delta, text, reason, error] =
                choice.pick(["index", "delta", "text", "finish_reason", "error"]);
            if !error.is_blank() || reason.word() == b"error" {
                return EventKind::Error;
            }
            // Other kinds of stream have choices too.
            if self.stage == Stage::UnknownFormat && !delta.is_object() && reason.bytes().is_empty()
            {
                return EventKind::Content;
            }
            self.open(StreamFormat::Chat);
            self.advance_choice(index, !reason.is_blank());
            finishes |= !reason.is_blank();
            self.tally
                .count_output(if delta.is_object() { delta } else { text });
            has_output |= !text.is_blank()
                || delta
                    .members()
                    .any(|(key, value)| key != b"role" && !value.is_blank());
        }
        if usage.is_object() {
            self.tally.update(usage);
            self.tally_is_final = self.stage == Stage::Finished || choices.is_blank();
            finishes |= self.tally_is_final;
        } else if has_output {
            // Any figures so far leave this output out.
            self.tally.forget_figures();
        }
        content_if(has_output || finishes)
    }

    fn gemini(&mut self, json: Json<'_>, candidates: Json<'_>, usage: Json<'_>) -> EventKind {
        if usage.is_object() {
            self.open(StreamFormat::Gemini);
        }
        let mut has_output = false;
        for candidate in candidates.items() {
            let [index, content, reason] = candidate.pick(["index", "content", "finishReason"]);
            let parts = content.get("parts");
            if self.stage == Stage::UnknownFormat && !parts.is_array() && reason.is_blank() {
                return EventKind::Content;
            }
            self.open(StreamFormat::Gemini);
            self.advance_choice(index, !reason.is_blank());
            self.tally.count_output(parts);
            has_output |= !reason.is_blank() || parts.items().any(holds_output);
        }
        if candidates.is_blank() && !json.get("promptFeedback").get("blockReason").is_blank() {
            self.stage = Stage::Finished;
        }
        if usage.is_object() {
            self.tally.update(usage);
            self.tally_is_final = self.stage == Stage::Finished;
        }
        if self.stage == Stage::Finished {
            self.tally.read_reply(json);
        }
        content_if(has_output || self.stage == Stage::Finished)
    }

    fn responses(&mut self, kind: &[u8], json: Json<'_>) -> EventKind {
        match kind {
            b"response.created" | b"response.queued" | b"response.in_progress" => {
                self.open(StreamFormat::Responses);
                EventKind::Control
            }
            b"response.output_item.added" => {
                let [kind, content, summary] =
                    json.get("item").pick(["type", "content", "summary"]);
                let is_text = matches!(kind.word(), b"message" | b"reasoning");
                content_if(!is_text || !content.is_blank() || !summary.is_blank())
            }
            b"response.content_part.added" | b"response.reasoning_summary_part.added" => {
                content_if(holds_output(json.get("part")))
            }
            b"response.completed"
            | b"response.incomplete"
            | b"response.cancelled"
            | b"response.done" => {
                self.close();
                self.tally.read_reply(json.get("response"));
                EventKind::Content
            }
            b"response.failed" => {
                self.close();
                self.tally.read_reply(json.get("response"));
                EventKind::Error
            }
            _ if kind.ends_with(b".delta") && kind != b"response.audio.delta" => {
                self.tally.count_output(json.get("delta"));
                EventKind::Content
            }
            _ => EventKind::Content,
        }
    }

    fn anthropic_or_other(&mut self, kind: &[u8], json: Json<'_>) -> EventKind {
        match kind {
            _ if is_ping(kind) || is_ping(json.bytes()) => EventKind::Control,
            b"message_start" => {
                self.open(StreamFormat::Messages);
                self.tally.update(json.get("message").get("usage"));
                EventKind::Control
            }
            b"content_block_start" => content_if(holds_output(json.get("content_block"))),
            b"content_block_delta" => {
                self.tally.count_output(json.get("delta"));
                EventKind::Content
            }
            b"message_delta" => {
                let [delta, usage] = json.pick(["delta", "usage"]);
                self.tally.update(usage);
                if !delta.get("stop_reason").is_blank() {
                    self.stage = Stage::Finished;
                    self.tally_is_final = usage.is_object();
                }
                self.has_running_total |= usage.is_object();
                EventKind::Content
            }
            b"message_stop" => {
                self.stage = Stage::Finished;
                self.tally_is_final = self.has_running_total;
                EventKind::Content
            }
            b"message" => content_if(!json.bytes().is_empty()),
            _ => EventKind::Content,
        }
    }
}

fn is_ping(word: &[u8]) -> bool {
    matches!(
        word,
        b"ping" | b"keepalive" | b"keep-alive" | b"keep_alive" | b"heartbeat"
    )
}

/// Whether a new block or part has more in it than its type.
fn holds_output(block: Json<'_>) -> bool {
    block
        .members()
        .any(|(key, value)| key != b"type" && !value.is_blank())
}

fn content_if(is_content: bool) -> EventKind {
    if is_content {
        EventKind::Content
    } else {
        EventKind::Control
    }
}
