//! Learns the ids and sealed values in a reply as it passes.
//!
//! Bytes that hold one reach the caller only once it is recorded, so the caller's next request finds
//! it at any process.

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::{Body as HttpBody, Frame, SizeHint};
use tower::BoxError;

use super::issuers::{Issuer, IssuerStore, Issuers, MAX_BATCH, store_of};
use super::values::{digest, for_each_value};
use crate::call::Profile;
use crate::call::body::Body;
use crate::call::frame::Outgoing;
use crate::inspect::endpoint::Format;
use crate::inspect::reading::{is_event_stream, is_json};
use crate::layers::failover::member::Member;
use crate::util::BoxFuture;
use crate::util::digest::Digest;

/// Of a longer line, only this much is read.
const MAX_LINE_BYTES: usize = 16 << 20;

/// Records what one reply issues.
pub(in crate::layers::failover) struct Recorder {
    issuers: Arc<Issuers>,
    store: Option<Arc<dyn IssuerStore>>,
    issuer: Issuer,
    /// The members of the reply that hold state.
    names: &'static [&'static str],
    seen: HashSet<Digest>,
    unwritten: Vec<(Digest, Issuer)>,
}

impl Recorder {
    /// `None` if a reply to this request holds no state.
    pub(in crate::layers::failover) fn new(
        request: &Outgoing,
        member: &Member,
        issuers: &Arc<Issuers>,
    ) -> Option<Self> {
        let signs_chat = || {
            member
                .provider
                .quirks
                .as_ref()
                .is_some_and(|quirks| quirks.signs_chat_replies())
        };
        let path = request.head.uri.path();
        let names: &[&str] = match Format::of(path) {
            Some(Format::Chat) if signs_chat() => &["thought_signature", "signature", "data"],
            Some(Format::Chat) => return None,
            _ if !request.is_inference() => match request.call.profile() {
                Profile::Llm => &["id", "uri", "output_file_id", "error_file_id"],
                _ => return None,
            },
            Some(Format::Responses) => &["id", "encrypted_content", "file_id", "container_id"],
            Some(Format::Messages) => &["signature", "data", "file_id", "container"],
            None if path.ends_with("/responses/compact") => &["encrypted_content"],
            None => return None,
        };
        Some(Self {
            names,
            ..Self::for_request(request, member, issuers)
        })
    }

    /// One that reads nothing from the reply, and records only what it is given.
    pub(in crate::layers::failover) fn for_request(
        request: &Outgoing,
        member: &Member,
        issuers: &Arc<Issuers>,
    ) -> Self {
        Self {
            issuers: issuers.clone(),
            store: store_of(request).cloned(),
            issuer: member.issuer,
            names: &[],
            seen: HashSet::new(),
            unwritten: Vec::new(),
        }
    }

    /// Records `proven`, and the state in `response`: at once if it is whole, or else as it is read.
    pub(in crate::layers::failover) async fn record(
        mut self,
        proven: Vec<(Digest, Issuer)>,
        response: &mut Response<Body>,
    ) {
        self.unwritten = proven;
        self.unwritten.truncate(MAX_BATCH);
        let headers = response.headers();
        let is_readable = !self.names.is_empty() && (is_json(headers) || is_event_stream(headers));
        let body = response.body_mut();
        if let Some(whole) = body.whole().filter(|_| is_readable) {
            self.scan(whole);
        }
        if let Some(write) = self.flush() {
            write.await;
        }
        if is_readable && body.whole().is_none() {
            let source = std::mem::take(body);
            *body = Body::new(RecordedBody {
                source,
                recorder: self,
                line: Vec::new(),
                held: None,
            });
        }
    }

    fn scan(&mut self, bytes: &[u8]) {
        if !self.may_hold_state(bytes) {
            return;
        }
        for_each_value(bytes, self.names, |value| {
            let digest = digest(value);
            if self.seen.len() < MAX_BATCH && self.seen.insert(digest) {
                self.unwritten.push((digest, self.issuer));
            }
        });
    }

    /// A quick search for the names in quotes, which spares most events from being parsed.
    fn may_hold_state(&self, bytes: &[u8]) -> bool {
        let mut start = 0;
        memchr::memchr_iter(b'"', bytes).any(|quote| {
            let word = &bytes[std::mem::replace(&mut start, quote + 1)..quote];
            self.names.iter().any(|name| name.as_bytes() == word)
        })
    }

    /// Writes what is new to this process's map, and returns the write to the store if there is one.
    fn flush(&mut self) -> Option<BoxFuture<'static, ()>> {
        let entries = std::mem::take(&mut self.unwritten);
        for (digest, issuer) in &entries {
            self.issuers.insert(*digest, *issuer);
        }
        Some(
            self.store
                .as_ref()
                .filter(|_| !entries.is_empty())?
                .put(entries),
        )
    }
}

type Polled = Option<Result<Frame<Bytes>, BoxError>>;

struct RecordedBody {
    source: Body,
    recorder: Recorder,
    /// The start of a line whose end has not come.
    line: Vec<u8>,
    /// A frame that waits for a write to the store.
    held: Option<(BoxFuture<'static, ()>, Polled)>,
}

impl RecordedBody {
    fn read(&mut self, chunk: &[u8], is_last: bool) {
        let whole_lines = match is_last {
            true => chunk.len(),
            false => memchr::memrchr(b'\n', chunk).map_or(0, |at| at + 1),
        };
        let (lines, rest) = chunk.split_at(whole_lines);
        if self.line.is_empty() {
            self.recorder.scan(lines);
        } else if is_last || !lines.is_empty() {
            self.line.extend_from_slice(lines);
            self.recorder.scan(&std::mem::take(&mut self.line));
        }
        let room = MAX_LINE_BYTES - self.line.len();
        self.line.extend_from_slice(&rest[..rest.len().min(room)]);
    }
}

impl HttpBody for RecordedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let this = self.get_mut();
        loop {
            if let Some((write, _)) = &mut this.held {
                ready!(write.as_mut().poll(cx));
                return Poll::Ready(this.held.take().and_then(|(_, frame)| frame));
            }
            let polled = ready!(Pin::new(&mut this.source).poll_frame(cx));
            let chunk = polled
                .as_ref()
                .and_then(|frame| frame.as_ref().ok()?.data_ref());
            let is_last = chunk.is_none() || this.source.is_end_stream();
            this.read(chunk.map_or(&[], |chunk| chunk), is_last);
            match this.recorder.flush() {
                Some(write) => this.held = Some((write, polled)),
                None => return Poll::Ready(polled),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_none() && self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        match self.held {
            Some(_) => SizeHint::new(),
            None => self.source.size_hint(),
        }
    }
}
