//! A reply in neither format, built from a whole completion or chunk by chunk.

mod arguments;
mod calls;

use std::sync::Arc;

use arguments::Arguments;
pub(crate) use calls::Call;
use calls::Calls;

use crate::ReplyError::{self, Malformed};
use crate::chat::MAX_CHAT_NAME;
use crate::chat::{Completion, ErrorBody, Message, Stop, Tool, Usage};
use crate::context::Context;
use crate::json::Text;

const MAX_BYTES: usize = 32 << 20;
const MAX_BLOCKS: usize = 4096;

/// A run of text, or a call.
#[derive(Clone, Copy)]
pub(crate) enum Block<'a> {
    Text(&'a Text<'static>),
    Refusal(&'a Text<'static>),
    Call(&'a Call),
}

enum Entry {
    Text {
        text: Text<'static>,
        refusal: bool,
    },
    /// A position in `Calls::all`.
    Call(usize),
}

/// Writes a reply as the events of one format. Blocks are written one after another.
pub(crate) trait Events: Send + Sync {
    /// Whether the block can be passed on in pieces, before it is complete.
    fn can_stream(&self, reply: &Reply, block: Block<'_>) -> bool;
    fn start(&mut self, reply: &Reply, out: &mut Vec<u8>);
    fn open(&mut self, reply: &Reply, index: usize, block: Block<'_>, out: &mut Vec<u8>);
    fn delta(
        &mut self,
        reply: &Reply,
        index: usize,
        block: Block<'_>,
        delta: &Text<'_>,
        out: &mut Vec<u8>,
    );
    fn close(&mut self, reply: &Reply, index: usize, block: Block<'_>, out: &mut Vec<u8>);
    /// Shows that the provider is at work, when a chunk gave nothing to pass on.
    fn keep_alive(&mut self, out: &mut Vec<u8>);
    fn end(&mut self, reply: &Reply, out: &mut Vec<u8>);
    fn fail(&mut self, reply: &Reply, error: &ErrorBody, out: &mut Vec<u8>);
}

pub(crate) struct Reply {
    pub(crate) context: Arc<Context>,
    pub(crate) model: Text<'static>,
    pub(crate) created: u64,
    pub(crate) stop: Option<Stop>,
    pub(crate) stop_sequence: Option<Text<'static>>,
    pub(crate) usage: Option<Usage>,
    /// Whether a choice has been seen. Azure's first chunk has none, and no model either.
    pub(crate) begun: bool,
    entries: Vec<Entry>,
    /// Blanks that no word has followed yet. Anthropic refuses a history with a block of only those.
    blanks: Text<'static>,
    calls: Calls,
    bytes: usize,
}

impl Reply {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self {
            model: context.model.clone(),
            created: 0,
            stop: None,
            stop_sequence: None,
            usage: None,
            begun: false,
            entries: Vec::new(),
            blanks: Text::default(),
            calls: Calls::new(context.call_ids.clone()),
            bytes: 0,
            context,
        }
    }

    pub(crate) fn from_completion(context: Arc<Context>, body: &[u8]) -> Result<Self, ReplyError> {
        let json = str::from_utf8(body).map_err(|_| Malformed("not UTF-8"))?;
        let completion = Completion::parse(json)?;
        let message = completion
            .choice()
            .and_then(|choice| choice.message.as_ref());
        let mut reply = Self::new(context);
        reply.add_metadata(&completion)?;
        reply.add_message(message.ok_or(Malformed("no message"))?, false)?;
        // The body is whole, so a missing finish reason is no sign that it was cut.
        reply.stop.get_or_insert(Stop::End);
        reply.finish(0)?;
        Ok(reply)
    }

    pub(crate) fn add_chunk(&mut self, json: &str) -> Result<(), ReplyError> {
        let chunk = Completion::parse(json)?;
        self.add_metadata(&chunk)?;
        match chunk.choice().and_then(|choice| choice.delta.as_ref()) {
            Some(delta) => self.add_message(delta, true),
            None => Ok(()),
        }
    }

    /// Checks that the reply is complete. If the model was stopped in the middle of a call, the
    /// call is left out, unless it is among the first `opened` blocks, which the caller has seen.
    pub(crate) fn finish(&mut self, opened: usize) -> Result<(), ReplyError> {
        if self.stop.ok_or(ReplyError::Truncated)? != Stop::End {
            let unseen = self.entries.split_off(opened);
            self.entries
                .extend(unseen.into_iter().filter(|entry| match entry {
                    Entry::Call(position) => Block::Call(&self.calls.all[*position]).is_complete(),
                    Entry::Text { .. } => true,
                }));
            return Ok(());
        }
        for call in &mut self.calls.all {
            if call.name.is_empty() {
                return Err(Malformed("a tool call without a name"));
            }
            if call.arguments.is_empty() {
                call.arguments.push("{}")?;
            }
            if !call.arguments.is_complete() {
                return Err(ReplyError::Truncated);
            }
        }
        Ok(())
    }

    pub(crate) fn block(&self, index: usize) -> Option<Block<'_>> {
        Some(match self.entries.get(index)? {
            Entry::Text {
                text,
                refusal: false,
            } => Block::Text(text),
            Entry::Text {
                text,
                refusal: true,
            } => Block::Refusal(text),
            Entry::Call(position) => Block::Call(&self.calls.all[*position]),
        })
    }

    pub(crate) fn blocks(&self) -> impl Iterator<Item = Block<'_>> + Clone {
        (0..).map_while(|index| self.block(index))
    }

    /// `None` if the model made the name up. The caller is the one to tell it so.
    pub(crate) fn tool(&self, call: &Call) -> Option<&Tool> {
        // A name of any length would otherwise be hashed again for each piece of the call.
        (call.name.len() <= MAX_CHAT_NAME).then(|| self.context.tools.get(&call.name))?
    }

    /// The name by which the caller knows the tool.
    pub(crate) fn tool_name(&self, call: &Call) -> Text<'static> {
        Text::escape(self.tool(call).map_or(&call.name, |tool| &tool.name))
    }

    fn add_metadata(&mut self, completion: &Completion<'_>) -> Result<(), ReplyError> {
        self.usage = completion.usage().or(self.usage);
        let Some(choice) = completion.choice() else {
            return Ok(());
        };
        if !std::mem::replace(&mut self.begun, true) {
            self.created = completion.created.unwrap_or(0.0) as u64;
            if let Some(model) = completion.model() {
                self.model = model.into_owned();
            }
        }
        // A later chunk that says `stop` does not undo an earlier `length`.
        if let Some(stop) = choice.stop()?
            && matches!(self.stop, None | Some(Stop::End))
        {
            self.stop = Some(stop);
        }
        if let Some(sequence) = choice.stop_sequence()
            && self.context.stop.iter().any(|asked| *asked == sequence)
        {
            self.stop_sequence = Some(Text::escape(&sequence));
        }
        Ok(())
    }

    fn add_message(&mut self, message: &Message<'_>, streamed: bool) -> Result<(), ReplyError> {
        self.add_text(message.text()?, false)?;
        self.add_text(message.refusal(), true)?;
        for call in message.tool_calls.as_deref().unwrap_or_default() {
            let delta = call.delta()?;
            self.count(delta.name.len() + delta.arguments.len())?;
            let empty = delta.id.is_empty() && delta.name.is_empty() && delta.arguments.is_empty();
            if !(streamed && (empty || self.calls.extend(&delta, &self.context.tools)?)) {
                self.count(delta.id.len())?;
                let position = self.calls.begin(&delta)?;
                self.blanks = Text::default();
                self.add_entry(Entry::Call(position))?;
            }
        }
        Ok(())
    }

    fn add_text(&mut self, more: Text<'_>, is_refusal: bool) -> Result<(), ReplyError> {
        self.count(more.as_escaped().len())?;
        match self.entries.last_mut() {
            _ if more.is_empty() => {}
            Some(Entry::Text { text, refusal }) if *refusal == is_refusal => text.push(&more),
            _ if more.is_blank() => self.blanks.push(&more),
            _ => {
                let (mut text, refusal) = (std::mem::take(&mut self.blanks), is_refusal);
                text.push(&more);
                self.add_entry(Entry::Text { text, refusal })?;
            }
        }
        Ok(())
    }

    fn add_entry(&mut self, entry: Entry) -> Result<(), ReplyError> {
        if self.entries.len() == MAX_BLOCKS {
            return Err(ReplyError::TooLarge);
        }
        self.entries.push(entry);
        Ok(())
    }

    fn count(&mut self, bytes: usize) -> Result<(), ReplyError> {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES {
            return Err(ReplyError::TooLarge);
        }
        Ok(())
    }
}

impl<'a> Block<'a> {
    /// Whether enough is known to announce it. A name may grow until the arguments begin.
    pub(crate) fn has_begun(self) -> bool {
        match self {
            Self::Call(call) => !call.name.is_empty() && !call.arguments.is_empty(),
            Self::Text(_) | Self::Refusal(_) => true,
        }
    }

    /// Whether it is valid as it stands.
    pub(crate) fn is_complete(self) -> bool {
        match self {
            Self::Call(call) => self.has_begun() && call.arguments.is_complete(),
            Self::Text(_) | Self::Refusal(_) => true,
        }
    }

    /// What has been added since `offset`, which is moved to the end.
    pub(crate) fn take_since(self, offset: &mut usize) -> Text<'a> {
        let mut take = |all: &'a str| &all[std::mem::replace(offset, all.len())..];
        match self {
            Self::Text(text) | Self::Refusal(text) => Text::from_escaped(take(text.as_escaped())),
            Self::Call(call) => Text::escape(take(call.arguments.as_str())),
        }
    }
}
