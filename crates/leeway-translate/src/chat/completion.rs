//! Reads a chat completion or one chunk of a stream, in the shapes that real servers send.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::ErrorBody;
use crate::ReplyError::{self, Malformed};
use crate::json::{List, Object, Text};

const NOT_A_COMPLETION: ReplyError = Malformed("not a chat completion");

/// Only one choice is ever asked for.
const MAX_CHOICES: usize = 16;
const MAX_CALL_PIECES: usize = 65_536;

#[derive(Deserialize)]
pub(crate) struct Completion<'a> {
    #[serde(borrow)]
    model: Option<&'a RawValue>,
    pub(crate) created: Option<f64>,
    choices: Option<List<Choice<'a>, MAX_CHOICES>>,
    usage: Option<Counts>,
    x_groq: Option<GroqExtension>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(crate) struct Choice<'a> {
    #[serde(borrow)]
    pub(crate) message: Option<Message<'a>>,
    pub(crate) delta: Option<Message<'a>>,
    finish_reason: Option<String>,
    /// vLLM's name for the stop sequence or token that matched.
    stop_reason: Option<&'a RawValue>,
    /// Where Moonshot reports a stream's usage.
    usage: Option<Counts>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(crate) struct Message<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    refusal: Option<&'a RawValue>,
    pub(crate) tool_calls: Option<List<ToolCall<'a>, MAX_CALL_PIECES>>,
}

#[derive(Deserialize)]
pub(crate) struct ToolCall<'a> {
    index: Option<i64>,
    id: Option<String>,
    #[serde(borrow)]
    function: Option<Function<'a>>,
}

#[derive(Deserialize)]
struct Function<'a> {
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

/// A call or a piece of one. Absent strings are empty, as many servers send them.
pub(crate) struct CallDelta<'a> {
    pub(crate) index: Option<i64>,
    pub(crate) id: &'a str,
    pub(crate) name: &'a str,
    pub(crate) arguments: Cow<'a, str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stop {
    /// The model finished. Whether it called a tool shows in the reply: servers often misreport it.
    End,
    Length,
    Filtered,
}

/// `input` includes the cached tokens, and `output` the reasoning.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) input: u64,
    pub(crate) cache_read: u64,
    pub(crate) cache_write: u64,
    pub(crate) output: u64,
    pub(crate) reasoning: u64,
}

/// Read as floats, so that a `-1` or a `12.0` does not fail a good reply.
#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<f64>,
    completion_tokens: Option<f64>,
    total_tokens: Option<f64>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    /// DeepSeek's count of cache reads.
    prompt_cache_hit_tokens: Option<f64>,
    /// Moonshot's and Together's count of cache reads.
    cached_tokens: Option<f64>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Details {
    cached_tokens: Option<f64>,
    cache_write_tokens: Option<f64>,
    reasoning_tokens: Option<f64>,
}

#[derive(Deserialize)]
struct GroqExtension {
    usage: Option<Counts>,
}

impl<'a> Completion<'a> {
    pub(crate) fn parse(json: &'a str) -> Result<Self, ReplyError> {
        let parsed = serde_json::from_str::<Self>(json).ok();
        match parsed {
            Some(completion) if completion.has_error() => Err(ErrorBody::in_reply(json)),
            Some(completion) if completion.choices.is_some() => Ok(completion),
            _ if ErrorBody::is_error(json) => Err(ErrorBody::in_reply(json)),
            _ => parsed.ok_or(NOT_A_COMPLETION),
        }
    }

    fn has_error(&self) -> bool {
        self.error.is_some() || self.choice().is_some_and(|choice| choice.error.is_some())
    }

    /// Only one is ever asked for.
    pub(crate) fn choice(&self) -> Option<&Choice<'a>> {
        self.choices.as_ref()?.first()
    }

    pub(crate) fn model(&self) -> Option<Text<'a>> {
        Text::from_raw(self.model?).filter(|model| !model.is_empty())
    }

    pub(crate) fn usage(&self) -> Option<Usage> {
        let counts = (self.usage.as_ref())
            .or_else(|| self.x_groq.as_ref()?.usage.as_ref())
            .or_else(|| self.choice()?.usage.as_ref())?;
        // Passing through `u32` keeps every later sum from overflowing.
        let count = |tokens: Option<f64>| u64::from(tokens.unwrap_or(0.0) as u32);
        let prompt = counts.prompt_tokens_details.unwrap_or_default();
        let input = count(counts.prompt_tokens);
        // Gemini and xAI count reasoning in the total but not in `completion_tokens`.
        let rest = count(counts.prompt_tokens.and(counts.total_tokens)).saturating_sub(input);
        Some(Usage {
            input,
            cache_read: count(
                prompt
                    .cached_tokens
                    .or(counts.prompt_cache_hit_tokens)
                    .or(counts.cached_tokens),
            ),
            cache_write: count(prompt.cache_write_tokens),
            output: count(counts.completion_tokens).max(rest),
            reasoning: count(
                counts
                    .completion_tokens_details
                    .and_then(|details| details.reasoning_tokens),
            ),
        })
    }
}

impl<'a> Choice<'a> {
    /// Any reason not known to be an orderly end is a failure, such as `error` or `abort`.
    pub(crate) fn stop(&self) -> Result<Option<Stop>, ReplyError> {
        let reason = self.finish_reason.as_deref().unwrap_or_default();
        Ok(Some(match &*reason.to_ascii_lowercase() {
            "" => return Ok(None),
            "stop" | "tool_calls" | "tool_call" | "function_call" | "tool_use" | "end_turn"
            | "stop_sequence" | "eos" | "eos_token" | "complete" => Stop::End,
            "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => {
                Stop::Length
            }
            "refusal" | "safety" | "recitation" | "sensitive" | "prohibited_content" => {
                Stop::Filtered
            }
            // Gemini adds its own reason after a colon.
            other if other.starts_with("content_filter") => Stop::Filtered,
            _ => return Err(ReplyError::Truncated),
        }))
    }

    pub(crate) fn stop_sequence(&self) -> Option<Cow<'a, str>> {
        Text::from_raw(self.stop_reason?)?.unescape()
    }
}

impl<'a> Message<'a> {
    pub(crate) fn text(&self) -> Result<Text<'a>, ReplyError> {
        let Some(content) = self.content else {
            return Ok(Text::default());
        };
        if let Some(text) = Text::from_raw(content) {
            return Ok(text);
        }
        // Mistral's reasoning models send a list of `thinking` and `text` parts.
        let parts: Vec<Object<'_>> =
            serde_json::from_str(content.get()).map_err(|_| NOT_A_COMPLETION)?;
        let mut text = Text::default();
        for part in parts {
            match part.word("type").as_deref() {
                Ok("text") => text.push(&part.required_text("text").map_err(|_| NOT_A_COMPLETION)?),
                Ok("thinking" | "reference") => {}
                _ => return Err(Malformed("content other than text")),
            }
        }
        Ok(text)
    }

    pub(crate) fn refusal(&self) -> Text<'a> {
        self.refusal.and_then(Text::from_raw).unwrap_or_default()
    }
}

impl ToolCall<'_> {
    pub(crate) fn delta(&self) -> Result<CallDelta<'_>, ReplyError> {
        let function = self.function.as_ref();
        let arguments = match function.and_then(|function| function.arguments) {
            None => Cow::default(),
            Some(value) => match Text::from_raw(value) {
                Some(text) => text
                    .unescape()
                    .ok_or(Malformed("tool arguments that are not Unicode"))?,
                // Some local servers send the object itself instead of a string.
                None => value.get().into(),
            },
        };
        Ok(CallDelta {
            index: self.index,
            id: self.id.as_deref().unwrap_or_default(),
            name: function
                .and_then(|function| function.name.as_deref())
                .unwrap_or_default(),
            arguments,
        })
    }
}
