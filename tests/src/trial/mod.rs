//! One run of a stack against simulated providers.

mod audit;
mod call;
mod caller;
mod fault;
mod setup;
mod upstream;

use std::collections::BTreeMap;

use tokio::runtime;
use tokio::time::sleep;
use tower_leeway::{Budget, BudgetLimits, CallOptions};

pub use audit::{Audit, Promise};
pub use call::{Call, Cancel, Kind};
pub use caller::Ending;
pub use fault::Fault;
pub use setup::Setup;
pub use upstream::World;
pub(crate) use upstream::number_in;

use crate::{Layers, Part, Stack, erase, secs};
use audit::Evidence;
use upstream::HOSTS;

/// Some calls, and the stack that they go through.
#[derive(Clone, Debug)]
pub struct Trial {
    /// The layers, outermost first.
    pub order: Vec<Part>,
    /// Their settings.
    pub setup: Setup,
    /// The calls. Each is known by its index.
    pub calls: Vec<Call>,
}

impl Trial {
    /// Runs the calls on a paused clock of their own, with the stack's type erased after each layer.
    pub fn run(&self) -> Audit {
        self.run_on(|layers, upstream| layers.stack(&self.order, erase(upstream)))
    }

    /// The same on a stack that `build` makes, which must have the layers in [`order`](Self::order).
    pub fn run_on(&self, build: impl FnOnce(&Layers, World) -> Stack) -> Audit {
        fastrand::seed(self.setup.seed);
        let runtime = runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build();
        runtime.unwrap().block_on(async {
            let layers = self.setup.layers(&self.order);
            let upstream = World::new(&self.setup, &self.calls);
            let stack = build(&layers, upstream.clone());
            let limits = BudgetLimits::new()
                .calls(self.setup.run_calls)
                .tokens(self.setup.run_tokens);
            let budgets: BTreeMap<_, _> = self
                .calls
                .iter()
                .map(|call| (call.run, Budget::new(limits)))
                .collect();

            let spawn = |(number, call): (usize, &Call)| {
                let options = CallOptions::new().budget(budgets[&call.run].clone());
                let made = caller::make(
                    stack.clone(),
                    call.request(number, HOSTS[0], options),
                    call.cancel,
                );
                let start = sleep(call.start);
                tokio::spawn(async {
                    start.await;
                    made.await
                })
            };
            let tasks: Vec<_> = self.calls.iter().enumerate().map(spawn).collect();
            let mut endings = Vec::new();
            for task in tasks {
                let panicked =
                    |_| panic!("a call panicked in {:?} with {:?}", self.order, self.setup);
                endings.push(task.await.unwrap_or_else(panicked));
            }
            // Lets a `Buffer` drop what cancelled calls left in it.
            sleep(secs(1)).await;

            let evidence = Evidence {
                trial: self,
                layers: &layers,
                upstream: &upstream,
                budgets: &budgets,
            };
            let mut audit = evidence.audit(endings);
            for stuck in self.recover(&stack, &upstream).await {
                audit.breaches.push((Promise::Recovers, stuck));
            }
            audit
        })
    }

    /// With the providers healthy again, repeats each request that could have left a flight behind,
    /// and calls each provider that has been used. Describes those that still fail.
    async fn recover(&self, stack: &Stack, upstream: &World) -> Vec<String> {
        let shareable = self
            .calls
            .iter()
            .filter(|call| call.is_shareable(self.setup.profile));
        let shareable: BTreeMap<_, _> = shareable.map(|call| (call.identity(), call)).collect();
        // A body that can be read only once goes to no other provider than the one it is for.
        let upload = Call::new(Kind::Upload, 0);
        let hosts = HOSTS.iter().zip(&*upstream.providers);
        let used = hosts.filter(|(_, provider)| provider.received() > 0);
        let repeats = shareable.into_values().map(|call| (call, HOSTS[0]));
        let mut failures = Vec::new();
        for (call, host) in repeats.chain(used.map(|(host, _)| (&upload, *host))) {
            let call = Call {
                tenant: call.tenant,
                ..Call::new(call.kind, call.topic)
            };
            // However long a block, one call tries the provider every five minutes.
            for pause in [0, 301] {
                sleep(secs(pause)).await;
                let request = call.request(self.calls.len(), host, CallOptions::new());
                match caller::make(stack.clone(), request, Cancel::Never).await.0 {
                    ending if ending.is_success() => break,
                    _ if pause == 0 => {}
                    ending => failures.push(format!("{call:?} to {host} still ends in {ending:?}")),
                }
            }
        }
        failures
    }

    /// Our layers, outermost first.
    fn ours(&self) -> Vec<Part> {
        match self.order.contains(&Part::ReadyMade) {
            true => Part::OURS.into(),
            false => self
                .order
                .iter()
                .copied()
                .filter(|part| Part::OURS.contains(part))
                .collect(),
        }
    }

    /// Whether the stack has this layer of ours.
    pub fn has(&self, part: Part) -> bool {
        self.ours().contains(&part)
    }

    /// Whether the stack has `part`, with none of `others` beneath it.
    fn has_under(&self, part: Part, others: &[Part]) -> bool {
        let mut from_inside = self.ours().into_iter().rev();
        from_inside.find(|found| *found == part || others.contains(found)) == Some(part)
    }
}
