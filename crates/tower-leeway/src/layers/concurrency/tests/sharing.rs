//! A learned limit in a fleet.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::*;
use crate::layers::concurrency::store::{ConcurrencyStore, Load, Shares, SlotLease};
use crate::util::BoxFuture;
use crate::util::digest::Digest;

/// A store in memory, which lets a fleet run on the paused clock.
#[derive(Default)]
struct Board {
    limits: HashMap<Digest, (usize, HashMap<usize, Load>)>,
    announced: HashSet<Digest>,
}

struct Member(usize, Arc<Mutex<Board>>);

impl ConcurrencyStore for Member {
    fn lease(&self, _: Digest, _: usize) -> Box<dyn SlotLease> {
        unreachable!("no cap is set")
    }

    fn exchange(
        &self,
        subject: Digest,
        load: Load,
        new_total: Option<usize>,
    ) -> BoxFuture<'_, Option<Shares>> {
        let mut board = self.1.lock();
        let (total, loads) = board.limits.entry(subject).or_default();
        *total = new_total.unwrap_or(*total);
        loads.remove(&self.0);
        let shares = Shares {
            total: *total,
            others: loads.values().copied().collect(),
        };
        loads.insert(self.0, load);
        Box::pin(std::future::ready(Some(shares)))
    }

    fn announce(&self, subject: Digest, _: Duration) {
        self.1.lock().announced.insert(subject);
    }

    fn is_announced(&self, subject: Digest) -> bool {
        self.1.lock().announced.contains(&subject)
    }
}

fn fleet<const N: usize>(
    provider: &Upstream,
) -> [(impl Client + use<N>, ConcurrencyLimitLayer); N] {
    let board = Arc::default();
    std::array::from_fn(|number| {
        let (mut stack, layer) = stack();
        let store: Arc<dyn ConcurrencyStore> = Arc::new(Member(number, Arc::clone(&board)));
        stack.settings.hooks_mut().stores.set(store);
        (stack.layer(provider.clone()), layer)
    })
}

#[tokio::test(start_paused = true)]
async fn a_process_that_comes_later_gets_its_share_and_leaves_it_again() {
    for rejection in [Reply::status(429), Reply::too_many_concurrent(429)] {
        let (provider, start) = (provider(Slots::rejecting(24, rejection)), Instant::now());
        let [(first, of_first), (second, of_second)] = fleet(&provider);
        let later = async {
            sleep(secs(20)).await;
            work(&second, 50, 500, ask).await;
        };
        let watch = async {
            sleep(secs(40)).await;
            for layer in [&of_first, &of_second] {
                let status = &layer.learned_limits()[0];
                assert!((11..=13).contains(&status.limit), "{status:?}");
                assert!(
                    (23..=25).contains(&status.fleet_limit.unwrap()),
                    "{status:?}"
                );
            }
        };
        tokio::join!(work(&first, 100, 2000, ask), later, watch);
        assert!(
            slots_used(2500, start) > 22.5,
            "{}",
            slots_used(2500, start)
        );
        assert!(provider.rejected() < 80, "{}", provider.rejected());
    }
}

#[tokio::test(start_paused = true)]
async fn processes_that_start_together_fill_the_limit_evenly() {
    for rejection in [Reply::too_many_concurrent(429), Reply::status(503)] {
        let (provider, start) = (
            provider(Slots::rejecting(30, rejection.clone())),
            Instant::now(),
        );
        let processes = fleet::<4>(&provider);
        join_all(
            processes
                .iter()
                .map(|(client, _)| work(client, 40, 750, ask)),
        )
        .await;
        let failed = provider.received() - provider.accepted();
        assert!(
            slots_used(3000, start) > 27.0 && failed < 150,
            "{rejection:?}: {} {failed}",
            slots_used(3000, start)
        );
    }
}
