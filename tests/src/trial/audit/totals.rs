//! The promises about all the calls together.

use std::collections::BTreeMap;

use leeway_testkit::{Limiter, Quota, Tokens};
use tower_leeway::Spending;

use super::{Breaches, Evidence, Promise, Sent, require};
use crate::trial::upstream::HOSTS;
use crate::{Part, Trial};

impl Evidence<'_> {
    pub(super) fn check_concurrency(&self, found: &mut Breaches) {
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
    pub(super) fn check_ceiling(&self, found: &mut Breaches) {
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

    pub(super) fn check_budgets(&self, sends: &[Vec<Sent>], found: &mut Breaches) {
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

    pub(super) fn check_leaks(&self, found: &mut Breaches) {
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
                quota.waiting + quota.in_flight == 0,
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
