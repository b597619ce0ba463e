//! How an outcome leaves a service: as a response with its report, or as the inner error.

use http::Response;

use super::{Answer, Finding, Outcome, Outgoing, Repeat, Reply};
use crate::advice::{Advice, Reason, forbid_retry};
use crate::call::Record;
use crate::monitor::Observed;
use crate::{Body, Report, Source, Verdict};

#[inline]
pub(super) fn depart<E>(call: &mut Observed, mut outcome: Outcome<E>) -> Result<Response<Body>, E> {
    let Answer { reply, finding } = &mut *outcome;
    let refused = finding.refusal.as_ref().map(|refusal| refusal.reason);
    let advice = refused.or(Reason::of(finding.verdict())).map(|reason| {
        let advice = advise(&call.request, finding, reason);
        explain(&call.request, call.is_outermost(), reply, finding, &advice);
        Box::new(advice)
    });
    call.end(
        finding,
        advice.as_deref().map(Advice::reason),
        reply.response_mut(),
    );
    let Answer { reply, finding } = outcome.into_answer();
    let mut response = match reply {
        Reply::Response(response) => response,
        Reply::Error(error) => return Err(error),
        Reply::Refused => Response::default(),
    };
    response.extensions_mut().insert(Report {
        call: call.request.call.clone(),
        finding,
        advice,
    });
    Ok(response)
}

#[cold]
fn advise(request: &Outgoing, finding: &mut Finding, reason: Reason) -> Advice {
    finding.unsure |= request.is_in_doubt()
        || (finding.fate.may_have_acted() && request.repeat() != Repeat::Anywhere);
    let reason = match finding.unsure {
        true => Reason::OutcomeUnknown,
        false => reason,
    };
    let texts = request.settings.hook(|hooks| hooks.advice.clone());
    let cause = finding.refusal.as_ref().and_then(|refusal| refusal.cause);
    (texts.unwrap_or_default()).advise_with_cause(reason, finding.wait(), cause)
}

/// Puts the advice where the caller will find it, and in the place of a reply that is none.
#[cold]
fn explain<E>(
    request: &Outgoing,
    is_outermost: bool,
    reply: &mut Reply<E>,
    finding: &mut Finding,
    advice: &Advice,
) {
    let hooks = request.settings.hooks.as_ref();
    let answers_errors = is_outermost && hooks.is_some_and(|hooks| hooks.answers_errors);
    let gives_way = match reply {
        // A server would hang up on a body that has broken off, and its client's SDK send again.
        Reply::Response(response) => answers_errors && response.body().is_broken(),
        Reply::Error(_) => answers_errors,
        Reply::Refused => true,
    };
    if gives_way {
        (*reply, finding.source) = (Reply::Response(advice.to_response()), Source::Local);
    }
    if !is_outermost {
        return;
    }
    if let Some(response) = reply.response_mut() {
        // An SDK that repeated a call which was already retried here would multiply the retries.
        let retried =
            finding.verdict() == Verdict::Transient && request.call.recall(Record::sends) > 1;
        if retried || !advice.reason().may_pass() {
            forbid_retry(response);
        }
    } else if let Some(slot) = &request.options().error_advice {
        slot.get_or_init(|| advice.clone());
    }
}
