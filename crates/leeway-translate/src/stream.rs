//! Passes a chat stream on as the caller's events.

use std::{fmt, num::NonZeroUsize};

use sse_core::{SseDecoder, SseEvent};

use crate::ReplyError;
use crate::chat::ErrorBody;
use crate::reply::{Events, Reply};

const MAX_EVENT: NonZeroUsize = NonZeroUsize::new(16 << 20).unwrap();

/// Translates one streamed reply. Made by [`Translation::stream`](crate::Translation::stream).
///
/// Input may be split anywhere, and output is always whole events. Text and arguments are passed on
/// as they come. Only a block that arrives in the middle of a call waits, for the end of that call,
/// and the input of a custom tool or a tool search waits until it is whole.
///
/// An error writes nothing, so that the call can still be tried elsewhere. To tell the caller
/// instead, use [`fail`](Self::fail).
///
/// ```
/// use leeway_translate::{Format, Options, ReplyError};
///
/// let request = br#"{"model":"gpt","input":"Hi","stream":true}"#;
/// let (_, translation) = Format::Responses.to_chat(request, &Options::new())?;
/// let (mut stream, mut out) = (translation.stream(), Vec::new());
///
/// stream.push(br#"data: {"choices":[{"delta":{"con"#, &mut out)?;
/// stream.push(b"tent\":\"Hel\"}}]}\n\n", &mut out)?;
/// assert!(str::from_utf8(&out)?.contains(r#""delta":"Hel""#));
///
/// // The provider hangs up here.
/// match stream.finish(&mut out) {
///     Ok(()) => {}
///     Err(ReplyError::Provider { status, body }) => stream.fail(status, body.as_bytes(), &mut out),
///     Err(error) => stream.fail(502, error.to_string().as_bytes(), &mut out),
/// }
/// assert!(str::from_utf8(&out)?.contains("event: response.failed"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Limits
///
/// The reply's text and calls are kept to the end, where Responses repeats them. More than 32 MiB
/// of them, more than 4,096 calls and runs of text, or an event of more than 16 MiB is
/// [`ReplyError::TooLarge`]. The first two hold for a whole reply too.
pub struct StreamTranslator {
    decoder: SseDecoder,
    reply: Reply,
    events: Box<dyn Events>,
    state: State,
    started: bool,
    /// The index of the first block that has not been closed.
    current: usize,
    /// How much of that block has been passed on, if it has been opened.
    sent: Option<usize>,
}

#[derive(Debug)]
enum State {
    Running,
    Failed(ReplyError),
    /// The last event has been written.
    Ended,
}

impl StreamTranslator {
    pub(crate) fn new(reply: Reply, events: Box<dyn Events>) -> Self {
        Self {
            decoder: SseDecoder::with_limit(MAX_EVENT),
            reply,
            events,
            state: State::Running,
            started: false,
            current: 0,
            sent: None,
        }
    }

    /// Reads more of the provider's stream, and appends the events that it completes to `out`.
    /// Input after the end of the reply is ignored.
    ///
    /// # Errors
    ///
    /// If the stream is malformed, reports an error or passes a limit. `out` then has the events
    /// from before the fault, and later calls return the same error.
    pub fn push(&mut self, mut input: &[u8], out: &mut Vec<u8>) -> Result<(), ReplyError> {
        loop {
            match &self.state {
                State::Running => {}
                State::Failed(error) => return Err(error.clone()),
                State::Ended => return Ok(()),
            }
            let outcome = match self.decoder.next(&mut input) {
                None => return Ok(()),
                Some(Ok(SseEvent::Message(event))) => {
                    self.event(&event.event, event.data.trim(), out)
                }
                Some(Ok(SseEvent::Retry(_))) => Ok(()),
                Some(Err(_)) => Err(ReplyError::TooLarge),
            };
            if let Err(error) = outcome {
                self.state = State::Failed(error);
            }
        }
    }

    /// Says that the provider's stream has ended, and appends any last events to `out`.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push), and if the stream ended without a finish reason.
    pub fn finish(&mut self, out: &mut Vec<u8>) -> Result<(), ReplyError> {
        // Some servers leave out the last blank line, or `[DONE]`.
        let has_stopped = matches!(self.state, State::Running) && self.reply.stop.is_some();
        if matches!(self.push(b"\n\n", out), Err(ReplyError::Malformed(_))) && has_stopped {
            // Only the usage was cut, and the answer is whole.
            self.state = State::Running;
        }
        self.push(b"data: [DONE]\n\n", out)
    }

    /// Ends the stream with an error event in the caller's format, unless it has ended already.
    /// `status` and `body` are as for [`Format::error`](crate::Format::error).
    pub fn fail(&mut self, status: u16, body: &[u8], out: &mut Vec<u8>) {
        if !matches!(self.state, State::Ended) {
            self.start(out);
            self.events
                .fail(&self.reply, &ErrorBody::parse(status, body), out);
            self.state = State::Ended;
        }
    }

    fn event(&mut self, name: &str, data: &str, out: &mut Vec<u8>) -> Result<(), ReplyError> {
        match (name, data) {
            ("error", _) => return Err(ErrorBody::in_reply(data)),
            ("ping", _)
            | (_, "" | "ping" | "keepalive" | "keep-alive" | "keep_alive" | "heartbeat") => {}
            // Usage comes after the finish reason, so the reply cannot end any sooner.
            (_, "[DONE]") => {
                self.reply
                    .finish(self.current + usize::from(self.sent.is_some()))?;
                self.write_blocks(true, out);
                self.events.end(&self.reply, out);
                self.state = State::Ended;
            }
            // Servers add named events of their own, which clients pass over.
            _ if name != "message" && !data.starts_with('{') => {}
            _ => {
                self.reply.add_chunk(data)?;
                if self.reply.begun {
                    let before = out.len();
                    self.start(out);
                    self.write_blocks(false, out);
                    if out.len() == before && self.reply.stop.is_none() {
                        self.events.keep_alive(out);
                    }
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.started, true) {
            self.events.start(&self.reply, out);
        }
    }

    fn write_blocks(&mut self, at_end: bool, out: &mut Vec<u8>) {
        let Self { reply, events, .. } = self;
        while let Some(block) = reply.block(self.current) {
            if self.sent.is_none() {
                if !(block.is_complete() || block.has_begun() && events.can_stream(reply, block)) {
                    return;
                }
                events.open(reply, self.current, block, out);
            }
            let delta = block.take_since(self.sent.get_or_insert(0));
            if !delta.is_empty() {
                events.delta(reply, self.current, block, &delta, out);
            }
            // The last block stays open. Text may go on, and a caller may run a call once it is
            // closed, which should not happen if the stream then breaks.
            if !(at_end || block.is_complete() && reply.block(self.current + 1).is_some()) {
                return;
            }
            events.close(reply, self.current, block, out);
            self.current += 1;
            self.sent = None;
        }
    }
}

impl fmt::Debug for StreamTranslator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamTranslator")
            .field("state", &self.state)
            .finish_non_exhaustive()
    }
}
