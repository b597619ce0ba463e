//! The promises that hold for any order, checked against what the providers and callers saw.

mod calls;
mod totals;

use std::collections::BTreeMap;
use std::time::Duration;

use leeway_testkit::Received;
use tower_leeway::Budget;

use super::upstream::{HOSTS, number_of};
use super::{Ending, Trial, World};
use crate::{Layers, Part, ms};

/// The resolution of tokio's timer.
const TICK: Duration = ms(1);

/// Something that no order of layers may break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// Every call ends by its deadline, body and all.
    Deadline,
    /// No call is sent more often, or to more providers, than it may be.
    AttemptCap,
    /// Nothing that is unsafe to repeat is sent again after it may have taken effect.
    NoUnsafeRepeat,
    /// Every send has the caller's body.
    IntactRequest,
    /// A caller gets the reply to its own request, once, and a cut reply as an error.
    RightReply,
    /// The report counts the sends that the providers saw.
    TrueReport,
    /// A provider sees its own credential and no other, and callers see none in errors.
    Credentials,
    /// The concurrency limit and the ceiling hold.
    Limits,
    /// No run spends more than its budget, or is charged less than it was served.
    Budget,
    /// No slot, place in a queue, reservation or connection outlives its call.
    NoLeak,
    /// Once the providers are healthy, calls succeed.
    Recovers,
}

/// What came of a [`Trial`].
#[derive(Debug)]
#[must_use]
pub struct Audit {
    /// How each call ended.
    pub endings: Vec<Ending>,
    /// How often each call was sent.
    pub sends: Vec<usize>,
    /// Each broken promise, and how it was broken.
    pub breaches: Vec<(Promise, String)>,
    context: String,
}

impl Audit {
    /// Panics if any promise was broken.
    #[track_caller]
    pub fn passed(self) -> Self {
        assert!(
            self.breaches.is_empty(),
            "{}\n{:#?}",
            self.context,
            self.breaches
        );
        self
    }

    /// Panics, showing the whole trial, unless `holds`.
    #[track_caller]
    pub fn expect(&self, holds: bool) {
        assert!(
            holds,
            "{}\nsends: {:?}\n{}",
            self.context,
            self.sends,
            self.endings
                .iter()
                .map(|ending| format!("{ending:?}\n"))
                .collect::<String>()
        );
    }

    /// How many calls succeeded.
    pub fn successes(&self) -> usize {
        self.endings
            .iter()
            .filter(|ending| ending.is_success())
            .count()
    }
}

/// Notes a breach of the promise unless the condition holds.
macro_rules! require {
    ($breaches:expr, $promise:ident, $holds:expr, $($detail:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            $breaches.push((Promise::$promise, format!($($detail)+)));
        }
    };
}

use require;

type Breaches = Vec<(Promise, String)>;

/// One request at one provider.
struct Sent {
    host: &'static str,
    request: Received,
}

impl Sent {
    fn may_have_acted(&self) -> bool {
        let turned_away = |status: http::StatusCode| status.is_client_error() && status != 408;
        !self.request.refused && !self.request.status.is_some_and(turned_away)
    }
}

pub(super) struct Evidence<'a> {
    pub(super) trial: &'a Trial,
    pub(super) layers: &'a Layers,
    pub(super) upstream: &'a World,
    pub(super) budgets: &'a BTreeMap<usize, Budget>,
}

impl Evidence<'_> {
    pub(super) fn audit(&self, endings: Vec<(Ending, Duration)>) -> Audit {
        let Trial {
            order,
            setup,
            calls,
        } = self.trial;
        let mut sends: Vec<Vec<Sent>> = calls.iter().map(|_| Vec::new()).collect();
        for (host, provider) in HOSTS.into_iter().zip(&*self.upstream.providers) {
            for request in provider.requests() {
                sends[number_of(&request)].push(Sent { host, request });
            }
        }
        let mut breaches = Vec::new();
        for (number, (call, (ending, took))) in calls.iter().zip(&endings).enumerate() {
            // Of sends at one instant, those that were turned away are taken to have come first.
            sends[number].sort_by_key(|sent| (sent.request.at, sent.may_have_acted()));
            let mut found = Vec::new();
            // A deadline runs from when the call reaches the first of our layers.
            let unseen = match order.first() {
                Some(Part::TowerBuffer) => self.layers.buffer_log.of(number).held,
                _ => Duration::ZERO,
            };
            let in_time = *took <= unseen + call.deadline.unwrap_or(setup.deadline) + TICK;
            require!(
                found,
                Deadline,
                in_time && !matches!(ending, Ending::Stuck),
                "it took {took:?}"
            );
            self.check_sends(call, &sends[number], &mut found);
            self.check_ending(number, ending, &sends, &mut found);
            let trail = || {
                sends[number]
                    .iter()
                    .map(|sent| (sent.host, sent.request.at, sent.request.status))
            };
            breaches.extend(found.into_iter().map(|(promise, detail)| {
                let trail: Vec<_> = trail().collect();
                (
                    promise,
                    format!("call {number}: {detail}; {call:?}; sent {trail:?}; {ending:?}"),
                )
            }));
        }
        self.check_concurrency(&mut breaches);
        self.check_ceiling(&mut breaches);
        self.check_budgets(&sends, &mut breaches);
        self.check_leaks(&mut breaches);
        Audit {
            endings: endings.into_iter().map(|(ending, _)| ending).collect(),
            sends: sends.iter().map(Vec::len).collect(),
            breaches,
            context: format!("{order:?} with {setup:?}"),
        }
    }
}
