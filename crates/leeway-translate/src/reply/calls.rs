//! Decides which call a streamed piece belongs to.
//!
//! `index` should say, but servers leave it out, give every call the same one, or change it in the
//! middle of a call. Ids are left out, repeated or changed too. So both are weighed against whether
//! the piece has a name, and whether the arguments so far are complete.

use std::collections::HashMap;

use super::Arguments;
use crate::ReplyError;
use crate::chat::{CallDelta, CallIds, Tool};

pub(crate) struct Call {
    /// The id that the caller is given.
    pub(crate) id: String,
    /// The function's name in chat.
    pub(crate) name: String,
    pub(crate) arguments: Arguments,
    provider_id: String,
}

pub(super) struct Calls {
    pub(super) all: Vec<Call>,
    by_index: HashMap<i64, usize>,
    by_id: HashMap<String, usize>,
    ids: CallIds,
    /// The name of a complete call that came again without arguments. It was the start of a second
    /// call if arguments follow, and otherwise a repeat.
    announced: Option<String>,
}

impl Calls {
    pub(super) fn new(ids: CallIds) -> Self {
        Self {
            all: Vec::new(),
            by_index: HashMap::new(),
            by_id: HashMap::new(),
            ids,
            announced: None,
        }
    }

    /// Adds the piece to the call that it continues. Returns false if it begins a new one.
    pub(super) fn extend(
        &mut self,
        delta: &CallDelta<'_>,
        tools: &HashMap<String, Tool>,
    ) -> Result<bool, ReplyError> {
        let Some(position) = self.candidate(delta) else {
            return Ok(false);
        };
        let call = &mut self.all[position];
        if call.arguments.is_complete()
            && !delta.arguments.trim().is_empty()
            && self.announced.is_some()
        {
            return Ok(false);
        }
        if call.is_repeated_by(delta) {
            return Ok(true);
        }
        if call.is_ended_by(delta, tools) {
            return Ok(false);
        }
        if call.arguments.is_complete() && delta.name == call.name {
            self.announced = Some(call.name.clone());
        }
        // A name may come late, in pieces before the arguments, or again with every piece.
        if call.name.is_empty() || (call.arguments.is_empty() && call.name != delta.name) {
            call.name.push_str(delta.name);
        }
        call.arguments.push(&delta.arguments)?;
        Ok(true)
    }

    /// Returns the new call's position.
    pub(super) fn begin(&mut self, delta: &CallDelta<'_>) -> Result<usize, ReplyError> {
        let mut arguments = Arguments::default();
        arguments.push(&delta.arguments)?;
        let position = self.all.len();
        if let Some(index) = delta.index {
            self.by_index.insert(index, position);
        }
        if !delta.id.is_empty() {
            self.by_id.insert(delta.id.to_owned(), position);
        }
        self.all.push(Call {
            id: self.ids.claim(delta.id),
            name: (self.announced.take().filter(|_| delta.name.is_empty()))
                .unwrap_or_else(|| delta.name.to_owned()),
            arguments,
            provider_id: delta.id.to_owned(),
        });
        Ok(position)
    }

    fn candidate(&self, delta: &CallDelta<'_>) -> Option<usize> {
        let last = self.all.len().checked_sub(1)?;
        let by_id = self.by_id.get(delta.id).copied();
        let by_index = delta.index.map(|index| self.by_index.get(&index).copied());
        let named = !delta.name.is_empty();
        let position = match by_index {
            Some(Some(position)) if self.all[position].provider_id == delta.id => position,
            Some(Some(position)) => by_id.unwrap_or(position),
            Some(None) if named || (by_id.is_none() && !delta.id.is_empty()) => return None,
            _ => by_id.unwrap_or(last),
        };
        // More arguments for a call that has all of its own can only be meant for the latest.
        let misdirected = !named && self.all[position].arguments.is_complete();
        Some(if misdirected { last } else { position })
    }
}

impl Call {
    /// Some servers send a call once more, whole, after its pieces.
    fn is_repeated_by(&self, delta: &CallDelta<'_>) -> bool {
        let same = match delta.name {
            "" => delta.id.is_empty() || delta.id == self.provider_id,
            name => name == self.name && !delta.id.is_empty() && delta.id == self.provider_id,
        };
        same && self.arguments.is_complete()
            && delta.arguments.trim() == self.arguments.as_str().trim()
    }

    fn is_ended_by(&self, delta: &CallDelta<'_>, tools: &HashMap<String, Tool>) -> bool {
        if delta.name.is_empty() || self.name.is_empty() {
            return false;
        }
        let other_id = !delta.id.is_empty() && delta.id != self.provider_id;
        let arguments = delta.arguments.trim_start();
        if self.arguments.is_complete() {
            other_id || delta.name != self.name || !arguments.is_empty()
        } else if self.arguments.is_empty() {
            other_id || (delta.name != self.name && tools.contains_key(delta.name))
        } else {
            other_id && (arguments.is_empty() || arguments.starts_with('{'))
        }
    }
}
