//! How a request enters a service: it joins the call that a layer above has begun, or begins one.

use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;
use http::request::Parts;
use tokio::time::Instant;

use super::outgoing::{asks_a_model, same_bytes};
use super::shell::MAX_REPLAY_BYTES;
use super::{Leg, Outgoing, Refusal};
use crate::advice::Reason;
use crate::call::{Call, CallOptions, Settings};
use crate::identity::origin_key;
use crate::tokens::RequestFacts;
use crate::{Body, clock};

/// Stands for a call's start until its first poll, which reads the clock anyway.
static NOT_BEGUN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The request extension by which a call reaches our layers further down.
#[derive(Clone)]
pub(super) struct Carried {
    hand_off: u32,
    call: Call,
    started: Instant,
    settings: Settings,
    leg: Leg,
    options: Option<Arc<CallOptions>>,
    facts: Option<RequestFacts>,
    /// The body that the facts were read from.
    body: Option<Bytes>,
}

impl Carried {
    pub(super) fn of(request: &Outgoing, hand_off: u32) -> Self {
        let facts = request.facts.get();
        Self {
            hand_off,
            call: request.call.clone(),
            started: request.started,
            settings: request.settings.clone(),
            leg: request.leg.clone(),
            options: request.options.clone(),
            facts: facts.cloned(),
            body: facts.and_then(|_| request.body.clone()),
        }
    }

    /// Takes the call over from the layer above, if there is one.
    #[inline]
    pub(super) fn claim(head: &mut Parts, own: &Settings) -> Option<Self> {
        let mut above = head.extensions.remove::<Self>()?;
        above.settings.absorb(own);
        let mut record = above.call.record();
        record.claim(above.hand_off);
        record.settings = Some(above.settings.clone());
        drop(record);
        Some(above)
    }

    #[inline]
    pub(super) fn new_call(settings: &Settings) -> Self {
        Self {
            hand_off: 0,
            call: Call::new(),
            started: *NOT_BEGUN,
            settings: settings.clone(),
            leg: Leg::default(),
            options: CallOptions::scoped(),
            facts: None,
            body: None,
        }
    }

    /// The request, with its body unless that is `unread`.
    #[inline(always)]
    pub(super) fn with_request(
        self,
        head: Parts,
        mut body: Option<Body>,
    ) -> (Outgoing, Option<Box<Unread>>) {
        let whole = body.as_mut().and_then(Body::take_whole);
        let unread = body.filter(|_| whole.is_none()).map(|body| {
            let known = self.body.clone();
            Box::new(Unread { body, known })
        });
        let facts =
            (self.facts).filter(|_| whole.as_ref().is_none_or(|body| is_known(body, &self.body)));
        let has_idempotency_key = !head.method.is_safe()
            && (head.headers.keys()).any(|name| name.as_str() == "idempotency-key");
        let request = Outgoing {
            is_inference: asks_a_model(&head),
            origin: origin_key(&head.uri),
            has_idempotency_key,
            head,
            body: whole,
            call: self.call,
            started: self.started,
            settings: self.settings,
            leg: self.leg,
            options: self.options,
            facts: facts.map_or_else(OnceLock::new, OnceLock::from),
            keep: false,
        };
        (request, unread)
    }
}

fn is_known(body: &Bytes, known: &Option<Bytes>) -> bool {
    known.as_ref().is_some_and(|known| same_bytes(known, body))
}

/// What is left to the first poll.
#[inline]
pub(super) fn begin(request: &mut Outgoing, is_outermost: bool) {
    if is_outermost {
        request.started = clock::now();
        // The scope may be around the future alone, as when a `Buffer` made the call.
        request.options = request.options.take().or_else(CallOptions::scoped);
    }
    if let Some(own) = request.head.extensions.remove::<CallOptions>() {
        request.options = Some(Arc::new(own.over(request.options.as_deref())));
    }
}

/// A body that is to be collected, and is not yet in memory.
pub(super) struct Unread {
    body: Body,
    known: Option<Bytes>,
}

impl Unread {
    pub(super) async fn collect(
        mut self: Box<Self>,
        request: &mut Outgoing,
    ) -> Result<(), Refusal> {
        let body = &mut self.body;
        body.read_ahead(MAX_REPLAY_BYTES, request.deadline(), |_, _| false)
            .await;
        let Some(bytes) = body.take_whole() else {
            let cause = "Its body broke off, or did not end where its size and headers said.";
            return Err(
                match body.is_open() && body.held().len() <= MAX_REPLAY_BYTES {
                    true => Refusal::deadline(),
                    false => Refusal::because(Reason::BadRequest, cause),
                },
            );
        };
        if !is_known(&bytes, &self.known) {
            request.facts.take();
        }
        request.body = Some(bytes);
        Ok(())
    }
}
