//! The promises that hold for any order, checked against what the providers and callers saw.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leeway_testkit::{Limiter, Quota, Received, Tokens};
use tower_leeway::{Budget, Source, Spending};

use super::upstream::{HOSTS, number_of};
use super::{Call, Ending, Kind, Trial, Upstream};
use crate::{Layers, Part, ms};

/// The resolution of tokio's timer.
const TICK: Duration = ms(1);
const MAX_PROVIDERS: usize = 3;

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
    pub(super) upstream: &'a Upstream,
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
            let in_time = *took <= call.deadline.unwrap_or(setup.deadline) + TICK;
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

    fn check_sends(&self, call: &Call, sends: &[Sent], found: &mut Breaches) {
        let setup = &self.trial.setup;
        let cap = if call.kind == Kind::Upload {
            1
        } else {
            setup.max_attempts as usize
        };
        let hosts: BTreeSet<_> = sends.iter().map(|sent| sent.host).collect();
        require!(found, AttemptCap, sends.len() <= cap, "over {cap} sends");
        require!(
            found,
            AttemptCap,
            hosts.len() <= MAX_PROVIDERS,
            "too many providers"
        );

        let acted = sends.iter().position(Sent::may_have_acted);
        if let Some(first) = acted.filter(|_| !call.is_repeatable(setup.profile)) {
            let is_covered =
                |later: &Sent| call.kind == Kind::KeyedJob && later.host == sends[first].host;
            require!(
                found,
                NoUnsafeRepeat,
                sends[first + 1..].iter().all(is_covered),
                "sent again"
            );
        }

        for Sent { host, request } in sends {
            require!(
                found,
                IntactRequest,
                request.body == call.payload(),
                "sent {:?}",
                request.body
            );
            let own = match *host {
                "a" => format!("secret-a-{}", call.tenant),
                host => format!("secret-{host}"),
            };
            let values = request
                .headers
                .values()
                .map(|value| value.to_str().unwrap());
            let head = values.fold(request.uri.to_string(), |head, value| head + " " + value);
            let only_own = head.contains(&own) && !head.replace(&own, "").contains("secret");
            require!(found, Credentials, only_own, "{host} got {head}");
        }
    }

    fn check_ending(
        &self,
        number: usize,
        ending: &Ending,
        sends: &[Vec<Sent>],
        found: &mut Breaches,
    ) {
        let Trial { calls, setup, .. } = self.trial;
        let call = &calls[number];
        let shown = match ending {
            // A provider's echo of the request rightly has the key in it.
            Ending::Answered {
                report,
                answers: Some(_),
                ..
            } => format!("{report:?}"),
            ending => format!("{ending:?}"),
        };
        require!(
            found,
            Credentials,
            !shown.contains("secret"),
            "the caller was shown a secret"
        );
        let Ending::Answered {
            report,
            answers,
            body,
            ..
        } = ending
        else {
            return;
        };
        let reported = report
            .attempts()
            .iter()
            .filter(|attempt| attempt.was_sent())
            .count();
        require!(
            found,
            TrueReport,
            reported == sends[number].len(),
            "{reported} sends were reported"
        );

        if let Some(other) = answers.filter(|other| *other != number) {
            // Beneath the failover layer, tenants' requests to a provider with its own key are one.
            let same_key = calls[other].tenant == call.tenant
                || (self.trial.has_under(Part::Cache, &[Part::Failover])
                    && sends[other].iter().any(|sent| sent.host != HOSTS[0]));
            let same_request = (calls[other].kind, calls[other].topic) == (call.kind, call.topic);
            // A stream is never shared, though the rejection of a request for one may be.
            let is_stream = call.kind == Kind::Stream && ending.is_success();
            let is_twin =
                same_request && same_key && call.is_shareable(setup.profile) && !is_stream;
            let is_marked = matches!(report.source(), Source::Cached | Source::Shared);
            require!(
                found,
                RightReply,
                is_twin && is_marked,
                "it got the reply to call {other}"
            );
        }
        let Some(body) = body.as_ref().ok().filter(|_| ending.is_success()) else {
            return;
        };
        match answers {
            Some(_) if call.kind == Kind::Stream => {
                let once = |text| body.matches(text).count() == 1;
                require!(
                    found,
                    RightReply,
                    once("assistant") && once("[DONE]"),
                    "a mangled stream"
                );
            }
            Some(_) => {
                let is_whole = serde_json::from_str::<serde_json::Value>(body).is_ok();
                require!(found, RightReply, is_whole, "a mangled body");
            }
            None => found.push((
                Promise::RightReply,
                "a cut reply passed for a whole one".into(),
            )),
        }
    }

    fn check_concurrency(&self, found: &mut Breaches) {
        let setup = &self.trial.setup;
        if !self.trial.has(Part::Concurrency) {
            return;
        }
        for (host, provider) in HOSTS.iter().zip(&*self.upstream.providers) {
            let peak = provider.peak_in_flight();
            require!(
                found,
                Limits,
                peak <= setup.slots,
                "{peak} calls in flight to {host}"
            );
        }
        // Above the failover layer a slot is for a call, hedge and all.
        let is_overall = match self.trial.has_under(Part::Concurrency, &[Part::Failover]) {
            true => !setup.slots_per_provider,
            false => setup.hedge_after.is_none(),
        };
        let peak = self.upstream.peak_busy();
        require!(
            found,
            Limits,
            !is_overall || peak <= setup.slots,
            "{peak} calls and streams at once"
        );
    }

    /// A ceiling spaces what passes through it, so it binds the sends where nothing beneath can
    /// repeat or delay one.
    fn check_ceiling(&self, found: &mut Breaches) {
        let others = [
            Part::Retry,
            Part::Failover,
            Part::Budget,
            Part::Concurrency,
            Part::Cache,
        ];
        let has_towers = self
            .trial
            .order
            .iter()
            .any(|part| Part::TOWERS.contains(part));
        // A call that waits for any provider is admitted there, before the layers in between.
        let ours = self.trial.ours();
        let mut under_failover = ours.iter().skip_while(|part| **part != Part::Failover);
        let may_queue_between =
            under_failover.any(|part| matches!(part, Part::Concurrency | Part::Budget));
        if has_towers || may_queue_between || !self.trial.has_under(Part::Rate, &others) {
            return;
        }
        let ceiling = Limiter::new([Quota::per_second(self.trial.setup.ceiling.into())]);
        for (host, provider) in HOSTS.iter().zip(&*self.upstream.providers) {
            let mut accounts = BTreeMap::new();
            // A request whose connection was refused never got there.
            for request in provider
                .requests()
                .iter()
                .filter(|request| !request.refused)
            {
                let account = (
                    request.credential().map(String::from),
                    request.json()["model"].to_string(),
                );
                let ceiling = accounts.entry(account).or_insert_with(|| ceiling.clone());
                let fits = ceiling.admit(request.at, Tokens::default()).is_ok();
                require!(
                    found,
                    Limits,
                    fits,
                    "over the ceiling at {host} at {:?}",
                    request.at
                );
            }
        }
    }

    fn check_budgets(&self, sends: &[Vec<Sent>], found: &mut Breaches) {
        let Trial { calls, setup, .. } = self.trial;
        if !self.trial.has(Part::Budget) {
            return;
        }
        // Above a layer that sends again, tokens are reserved for one attempt and charged for all.
        let per_attempt = self
            .trial
            .has_under(Part::Budget, &[Part::Retry, Part::Failover]);
        for (run, budget) in self.budgets {
            let of_run = calls.iter().zip(sends).filter(|(call, _)| call.run == *run);
            let acted = of_run
                .filter(|(_, sends)| sends.iter().any(Sent::may_have_acted))
                .count() as u64;
            let spent = budget.spent();
            let calls_fit = acted <= spent.calls && spent.calls <= setup.run_calls;
            let tokens_fit = !per_attempt || spent.tokens <= setup.run_tokens;
            require!(
                found,
                Budget,
                calls_fit && tokens_fit,
                "run {run} made {acted} calls for {spent:?}"
            );
        }
    }

    fn check_leaks(&self, found: &mut Breaches) {
        let slots = &self.layers.concurrency;
        let held = (slots.in_flight(), slots.waiting());
        require!(
            found,
            NoLeak,
            held == (0, 0),
            "slots held and awaited: {held:?}"
        );
        for quota in self.layers.rate.handle().quotas() {
            require!(
                found,
                NoLeak,
                quota.waiting + quota.limits.in_flight == 0,
                "{quota:?}"
            );
        }
        for (run, budget) in self.budgets {
            let reserved = budget.reserved();
            require!(
                found,
                NoLeak,
                reserved == Spending::default(),
                "run {run} holds {reserved:?}"
            );
        }
        for provider in &*self.upstream.providers {
            require!(found, NoLeak, provider.open() == 0, "{provider:?}");
        }
        let shown = format!("{:?}", self.layers);
        require!(found, Credentials, !shown.contains("secret"), "{shown}");
    }
}
