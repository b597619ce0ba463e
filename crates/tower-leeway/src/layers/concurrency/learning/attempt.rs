//! One send, from when it leaves until its reply ends.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::limiter::Limiter;
use super::open_calls::CallId;
use super::rejecting::{Finding, Response, Signal};
use super::scope::Scope;
use super::signal::Failure;
use crate::call::Overflow;
use crate::call::body::Scanner;
use crate::call::frame::{Outcome, Outgoing, Repeat};
use crate::inspect::reading::Verdict;
use crate::util::table::Held;

/// The call's numbers in its scope, and in that scope's account.
type Ids = (CallId, CallId);

/// A call that counts as open. Dropping it ends it.
pub(in crate::layers::concurrency) struct Attempt<'a> {
    scope: Held<'a, Scope>,
    ids: Option<Ids>,
}

/// Tells the limiters of a scope and of its account the same thing.
fn tell<T>(
    scope: &Scope,
    ids: Ids,
    now: Instant,
    event: impl Fn(&mut Limiter, CallId) -> T,
) -> (T, Option<T>) {
    let own = scope.update(now, |limiter| event(limiter, ids.0));
    let account = scope.account.as_ref();
    (
        own,
        account.map(|account| account.update(now, |limiter| event(limiter, ids.1))),
    )
}

impl<'a> Attempt<'a> {
    pub(in crate::layers::concurrency) fn begin(scope: Held<'a, Scope>) -> Self {
        let now = Instant::now();
        let (own, in_account) = tell(&scope, (0, 0), now, |limiter, _| limiter.sent(now));
        Self {
            scope,
            ids: Some((own, in_account.unwrap_or_default())),
        }
    }

    /// Learns from an outcome that ends the call, and marks it if it is an overflow.
    pub(in crate::layers::concurrency) fn end<E>(
        mut self,
        request: &Outgoing,
        outcome: &mut Outcome<E>,
    ) {
        let Some(ids) = self.ids.take() else { return };
        let now = Instant::now();
        if outcome.class.verdict() == Verdict::Success {
            let reports_quotas = !outcome.class.reading.quotas.is_empty();
            tell(&self.scope, ids, now, |limiter, id| {
                if reports_quotas {
                    limiter.reports_quotas();
                }
                limiter.output(now, id);
                limiter.ended(now, id);
            });
        } else {
            self.failed(ids, now, request, outcome);
        }
    }

    /// For a stream: watches for its first content, and returns the attempt to drop at its end.
    pub(in crate::layers::concurrency) fn follow<E>(
        mut self,
        request: &Outgoing,
        outcome: &mut Outcome<E>,
    ) -> Attempt<'static> {
        let (scope, ids) = (self.scope.clone().into_owned(), self.ids.take());
        let reports_quotas = !outcome.class.reading.quotas.is_empty();
        if let (Some(ids), Some(response)) = (ids, outcome.reply.response_mut()) {
            let (queue, scope, body) = (scope.clone(), scope.clone(), response.body_mut());
            let begin_output = move || {
                let now = Instant::now();
                tell(&scope, ids, now, |limiter, id| {
                    if reports_quotas {
                        limiter.reports_quotas();
                    }
                    limiter.output(now, id);
                });
            };
            let has_bytes = !body.held().is_empty();
            let tracker = body.tracker_mut();
            match tracker.has_content || (has_bytes && matches!(tracker.scanner, Scanner::Nothing))
            {
                true => begin_output(),
                false => tracker.on_content(begin_output),
            }
            let chosen_timeout =
                (request.call).limit(|limits| limits.idle_timeout.or(limits.first_content_timeout));
            if !tracker.has_content && chosen_timeout.is_none() {
                tracker.wait_while(move || {
                    let now = Instant::now();
                    let queued = |limiter: &mut Limiter| limiter.timing_out(now, ids.0);
                    queue.update(now, queued).is_some()
                });
            }
        }
        Attempt {
            scope: Cow::Owned(scope),
            ids,
        }
    }

    #[cold]
    fn failed<E>(&self, ids: Ids, now: Instant, request: &Outgoing, outcome: &mut Outcome<E>) {
        let (scope, wait) = (&**self.scope, outcome.class.reading.retry_after);
        let failure = match outcome.class.was_sent() {
            true => Failure::of(request, outcome),
            false => Failure::Rejected,
        };
        let may_have_acted = outcome.class.delivery.may_have_acted();
        let may_resend =
            |is_in_doubt| !(is_in_doubt || may_have_acted) || request.repeat() == Repeat::Anywhere;
        let overflow = match failure {
            Failure::Full(signal) => {
                let is_resend = request.call.record().sends() > 1;
                let finding = self.rejected(
                    ids,
                    now,
                    Response {
                        signal,
                        stated_wait: wait,
                        is_resend,
                    },
                );
                if finding.was_futile && finding.overflow.is_none() && signal == Signal::Bare {
                    request.call.shared.refund_send();
                }
                // A server that sheds without saying so may have acted on the request after all.
                finding
                    .overflow
                    .filter(|_| may_resend(signal == Signal::Shed))
            }
            Failure::Loading => {
                if let Some(account) = &scope.account {
                    account.update(now, |limiter| limiter.rejected_otherwise(now, ids.1));
                    account.is_pooled.store(false, Relaxed);
                }
                scope
                    .update(now, |limiter| limiter.found_loading(now, ids.0, wait))
                    .filter(|_| may_resend(false))
            }
            Failure::Rejected => {
                tell(scope, ids, now, |limiter, id| {
                    limiter.rejected_otherwise(now, id)
                });
                None
            }
            Failure::TimedOut => {
                let (queued, _) = tell(scope, ids, now, |limiter, id| {
                    let queued = limiter.timing_out(now, id);
                    limiter.ended(now, id);
                    queued
                });
                if let Some(time) = queued.filter(|_| request.repeat() == Repeat::Anywhere) {
                    outcome.requeue(&request.call, time);
                }
                None
            }
            Failure::Other => {
                tell(scope, ids, now, |limiter, id| limiter.ended(now, id));
                None
            }
        };
        if let Some(overflow) = overflow {
            outcome.mark_overflow(&request.call, overflow);
        }
    }

    /// Lets the model and its account each try to explain a rejection, and goes by the one whose
    /// count the rejections keep to.
    fn rejected(&self, ids: Ids, now: Instant, response: Response) -> Finding {
        let reject = |limiter: &mut Limiter, id| limiter.rejected(now, id, response);
        let ((of_model, own_calls), of_account) = tell(&self.scope, ids, now, reject);
        let Some((account, (of_account, all_calls))) = self.scope.account.as_ref().zip(of_account)
        else {
            return of_model;
        };
        let was_pooled = account.is_pooled.load(Relaxed);
        let is_pooled = match was_pooled {
            true => of_account.is_at_edge || !of_model.is_at_edge,
            false => {
                let points_to_account =
                    own_calls == 0 || (of_account.is_at_edge && !of_model.is_at_edge);
                all_calls > own_calls && of_account.is_sure && points_to_account
            }
        };
        account.is_pooled.store(is_pooled, Relaxed);
        let mut finding = if is_pooled { of_account } else { of_model };
        if is_pooled && !was_pooled && response.signal == Signal::Bare {
            finding.overflow = Some(match finding.overflow {
                Some(Overflow::Known | Overflow::Discovered) => Overflow::Discovered,
                _ => Overflow::Suspected,
            });
        }
        finding
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if let Some(ids) = self.ids.take() {
            let now = Instant::now();
            tell(&self.scope, ids, now, |limiter, id| limiter.ended(now, id));
        }
    }
}
