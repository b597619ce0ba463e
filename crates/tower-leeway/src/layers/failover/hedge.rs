//! A second attempt beside a slow one: when the user asked for a hedge, or when it is overdue.

use std::pin::{Pin, pin};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::breaker::Progress;
use super::overdue::{Second, may_repeat_beside, race, succeeded, unless_overdue};
use super::route::Route;
use crate::call::frame::{Next, Outcome, Outgoing, Repeat, timed_out};
use crate::call::gate::Grant;
use crate::call::{Priority, events};
use crate::util::clock::{after, before};

/// An outcome, and the index of the provider that it is from.
type Answered<N> = (usize, Outcome<<N as Next>::Error>);

impl Route<'_> {
    /// The outcome at `index`, or a success that another attempt gave sooner.
    pub(super) async fn attempt_with_hedge<N: Next>(
        &self,
        request: &Outgoing,
        index: usize,
        grant: Option<Grant>,
        next: &N,
    ) -> Answered<N> {
        let (call, progress) = (&request.call, Progress::default());
        let fallbacks = self.fallbacks(request, index);
        let mut first = pin!(async {
            (
                index,
                self.attempt(request, index, fallbacks, grant, &progress, next)
                    .await,
            )
        });
        let second = match fallbacks > 0 && request.repeat() == Repeat::Anywhere {
            true => Second::OtherProvider,
            false if may_repeat_beside(request) => Second::SameProvider,
            false => return first.await,
        };
        let hedge_after = self
            .layer
            .hedge_after
            .filter(|_| second == Second::OtherProvider);
        // A hedge and the relief of an overdue attempt take turns, so that each sees what the other tried.
        let turn = Mutex::new(());
        let mut hedged = pin!(async {
            let Some(delay) = hedge_after else {
                return first.await;
            };
            if call.attempt.retries.is_none() {
                self.layer.allowance.deposit();
            }
            match before(after(Instant::now(), delay), first.as_mut()).await {
                Some(answered) => answered,
                None => {
                    let hedge = async {
                        let _turn = turn.try_lock().ok()?;
                        self.hedge(request, index, delay, next).await
                    };
                    Box::pin(race(call, first, hedge)).await
                }
            }
        });
        if let Some(answered) = unless_overdue(call, hedged.as_mut(), &progress, second).await {
            return answered;
        }
        // With one slot for all providers, the attempt must make way for another provider's.
        if second == Second::OtherProvider && call.record().is_serial {
            return (index, timed_out(request, Instant::now()));
        }
        let relief = async {
            let _turn = turn.lock().await;
            self.relieve(request, index, second, next).await
        };
        Box::pin(race(call, hedged, relief)).await
    }

    /// Runs the call's route anew beside the overdue attempt at `slow`. Gives only a success.
    ///
    /// It is boxed with a named type, since an attempt on that route may become overdue too.
    fn relieve<'a, N: Next>(
        &'a self,
        request: &'a Outgoing,
        slow: usize,
        second: Second,
        next: &'a N,
    ) -> Pin<Box<dyn Future<Output = Option<Answered<N>>> + Send + 'a>> {
        Box::pin(async move {
            events::overdue(self.name(slow));
            let mut route = self.beside(slow, second);
            let outcome = route.run(&mut request.clone(), next).await;
            let is_winner =
                |index: &usize| outcome.class.provider.as_deref() == Some(self.name(*index));
            let winner = (0..self.layer.members.len()).find(is_winner)?;
            succeeded(&outcome).then_some((winner, outcome))
        })
    }

    /// Sends to the first other provider with quota to spare. Gives only a success.
    async fn hedge<N: Next>(
        &self,
        request: &Outgoing,
        slow: usize,
        delay: Duration,
        next: &N,
    ) -> Option<Answered<N>> {
        let call = &request.call;
        let allowance = call
            .attempt
            .retries
            .as_ref()
            .unwrap_or(&self.layer.allowance);
        let is_out = call.record().has_send_in_flight();
        if !is_out || call.is_receiving() || call.sends_left() == 0 || !allowance.withdraw() {
            return None;
        }
        events::hedging(self.name(slow), delay);
        let mut spare = request.clone();
        spare.call.options_mut().priority = Some(Priority::SPECULATIVE);
        for index in self.others(request, slow).collect::<Vec<_>>() {
            let fallbacks = self.fallbacks(&spare, index);
            let outcome = self
                .attempt(&spare, index, fallbacks, None, &Progress::default(), next)
                .await;
            if outcome.class.turned_away().is_none() {
                return succeeded(&outcome).then_some((index, outcome));
            }
        }
        None
    }
}
