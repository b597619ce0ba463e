//! Sees a call to its end, however that comes.

use tracing::Span;

use super::counting::Entry;
use super::{events, spans};
use crate::advice::Reason;
use crate::identity::host_label;
use crate::step::{Finding, Outgoing};
use crate::{Body, clock};

/// A request in a layer's hands. In the outermost layer, dropping it unended cancels the call.
pub(crate) struct Observed {
    pub(crate) request: Outgoing,
    /// Boxed, so that a call which nobody traces carries one word.
    span: Option<Box<Span>>,
    is_open: bool,
}

/// How a call was answered.
pub(super) struct Ending<'a> {
    pub(super) finding: &'a Finding,
    /// `None` for a success.
    pub(super) reason: Option<Reason>,
    pub(super) status: Option<http::StatusCode>,
}

impl Observed {
    #[inline(always)]
    pub(crate) fn new(request: Outgoing, span: Option<Box<Span>>, is_outermost: bool) -> Self {
        Self {
            request,
            span,
            is_open: is_outermost,
        }
    }

    /// Until the call has ended.
    pub(crate) fn is_outermost(&self) -> bool {
        self.is_open
    }

    /// Notes the answer. What it spent is counted when its body has ended.
    #[inline]
    pub(crate) fn end(
        &mut self,
        finding: &Finding,
        reason: Option<Reason>,
        response: Option<&mut http::Response<Body>>,
    ) {
        if !std::mem::take(&mut self.is_open) {
            return;
        }
        let ending = Ending {
            finding,
            reason,
            status: response.as_ref().map(|response| response.status()),
        };
        if let Some(reason) = reason {
            events::not_served(&self.request, &ending, reason);
        }
        if self.span.is_some() || self.request.monitor().is_some() {
            self.account(&ending, response.map(http::Response::body_mut));
        }
    }

    fn account(&mut self, ending: &Ending<'_>, body: Option<&mut Body>) {
        let (request, span) = (&self.request, self.span.take());
        let (monitor, host) = (request.monitor(), host_label(&request.head.uri));
        let running = body.filter(|body| body.is_open() && ending.reason.is_none());
        let record = request.call.record();
        if let Some(span) = &span {
            spans::end_call(span, ending, &record);
        }
        let mut entry = monitor.map(|monitor| Entry::new(monitor, host));
        if let Some(entry) = &mut entry {
            entry.answered(ending, clock::now() - request.started, record.waited);
            entry.attempts(&record.attempts);
        }
        let Some(body) = running else {
            return settle(&record.attempts, entry, span.as_deref());
        };
        let (call, monitor, host) = (request.call.clone(), monitor.cloned(), host.to_owned());
        // Hooks run in order, so the one that notes the usage has run by then.
        body.watch_mut().on_end(move |_| {
            let record = call.record();
            let entry = monitor.as_ref().map(|monitor| Entry::new(monitor, &host));
            settle(&record.attempts, entry, span.as_deref());
        });
    }

    #[cold]
    fn cancel(&mut self) {
        let request = &mut self.request;
        request.adopt_inner_settings();
        events::cancelled();
        let record = request.call.record();
        if let Some(span) = &self.span {
            spans::cancel_call(span, &record);
        }
        if let Some(monitor) = request.monitor() {
            let mut entry = Entry::new(monitor, host_label(&request.head.uri));
            entry.cancelled(&record.attempts);
            entry.attempts(&record.attempts);
            entry.spending(&record.attempts);
        }
    }
}

impl Drop for Observed {
    #[inline]
    fn drop(&mut self) {
        if self.is_open {
            self.cancel();
        }
    }
}

fn settle(attempts: &[crate::Attempt], entry: Option<Entry<'_>>, span: Option<&Span>) {
    if let Some(mut entry) = entry {
        entry.spending(attempts);
    }
    if let Some(span) = span {
        spans::settle_call(span, attempts);
    }
}

/// Counts the opening of a breaker by this request.
pub(crate) fn count_trip(request: &Outgoing) {
    if let Some(monitor) = request.monitor() {
        Entry::new(monitor, host_label(&request.head.uri)).trip(request.leg.provider.as_deref());
    }
}
