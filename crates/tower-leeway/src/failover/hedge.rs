//! A second attempt beside a slow one.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::route::Route;
use crate::Verdict;
use crate::clock::after;
use crate::gate::Grant;
use crate::monitor::events;
use crate::step::{Next, Outcome, Outgoing, Repeat};

impl Route<'_> {
    /// The outcome at `index`, or a success that another provider gave sooner.
    pub(super) async fn attempt_with_hedge<N: Next>(
        &self,
        request: &Outgoing,
        index: usize,
        grant: Option<Grant>,
        next: &N,
    ) -> (usize, Outcome<N::Error>) {
        let mut first = pin!(self.attempt(request, index, grant, next));
        let Some(delay) = self
            .layer
            .hedge_after
            .filter(|_| request.repeat() == Repeat::Anywhere)
        else {
            return (index, first.await);
        };
        if request.leg.retries.is_none() {
            self.layer.allowance.deposit();
        }
        let mut second = Some(Box::pin(self.hedge(request, index, delay, next)));
        let mut failed = None;
        poll_fn(|cx| {
            if failed.is_none()
                && let Poll::Ready(outcome) = first.as_mut().poll(cx)
            {
                // A hedge that is already out is worth waiting for; one that is not yet, is not.
                if outcome.finding.verdict() == Verdict::Success
                    || !request.call.record().has_send_in_flight()
                {
                    return Poll::Ready((index, outcome));
                }
                failed = Some(outcome);
            }
            if let Some(Poll::Ready(result)) =
                second.as_mut().map(|second| second.as_mut().poll(cx))
            {
                second = None;
                if let Some(success) = result {
                    return Poll::Ready(success);
                }
            }
            match failed.take_if(|_| second.is_none()) {
                Some(outcome) => Poll::Ready((index, outcome)),
                None => Poll::Pending,
            }
        })
        .await
    }

    /// After `delay`, sends to the first other provider with quota to spare. Gives only a success.
    async fn hedge<N: Next>(
        &self,
        request: &Outgoing,
        slow: usize,
        delay: Duration,
        next: &N,
    ) -> Option<(usize, Outcome<N::Error>)> {
        sleep_until(after(Instant::now(), delay)).await;
        let others: Vec<_> = self.others(request, slow).collect();
        let allowance = request
            .leg
            .retries
            .as_ref()
            .unwrap_or(&self.layer.allowance);
        let is_out = request.call.record().has_send_in_flight();
        if !is_out || others.is_empty() || request.sends_left() == 0 || !allowance.withdraw() {
            return None;
        }
        events::hedging(self.name(slow), delay);
        let spare = request.speculative();
        for index in others {
            let outcome = self.attempt(&spare, index, None, next).await;
            if outcome.finding.turned_away().is_none() {
                return (outcome.finding.verdict() == Verdict::Success).then_some((index, outcome));
            }
        }
        None
    }
}
