//! Following a leader in another process, on the paused clock.

use super::*;
use crate::layers::cache::flight::FlightResult;
use crate::layers::cache::remote::store::{Joined, RemoteFlight, RemoteStore, Version};
use crate::util::BoxFuture;

/// A store in which other processes lead in turn, each for `turn`, and leave no result until `end`.
#[derive(Clone, Copy)]
struct Others {
    turn: Duration,
    next_leader: Instant,
    end: Instant,
}

impl RemoteStore for Others {
    fn version<'a>(&'a self, _: &'a Outgoing) -> BoxFuture<'a, Version> {
        Box::pin(ready(Version {
            number: 0,
            is_current: true,
        }))
    }

    fn note_change(&self, _: Option<&Uri>) {}

    fn send_changes(&self) {}

    fn flight(&self, _: &[u8]) -> Box<dyn RemoteFlight + '_> {
        Box::new(*self)
    }
}

impl RemoteFlight for Others {
    fn join<'a>(&'a mut self, _: &'a Outgoing, _: Option<Duration>) -> BoxFuture<'a, Joined> {
        let is_new_leader = Instant::now() >= self.next_leader;
        self.next_leader += self.turn * u32::from(is_new_leader);
        Box::pin(ready(match Instant::now() < self.end {
            true => Joined::Following { is_new_leader },
            false => Joined::Completed(FlightResult::Unshareable),
        }))
    }

    fn is_followed<'a>(&'a mut self, _: &'a Outgoing) -> BoxFuture<'a, bool> {
        Box::pin(ready(false))
    }

    fn is_leader(&self) -> bool {
        false
    }

    fn complete<'a>(
        &'a mut self,
        _: &'a Outgoing,
        _: &'a FlightResult,
        _: Duration,
        _: bool,
    ) -> BoxFuture<'a, ()> {
        unreachable!("this process never leads")
    }
}

/// The statuses of two identical calls, and the seconds that they took.
async fn follow(turn: u64, options: CallOptions) -> (Vec<u16>, u64) {
    let start = Instant::now();
    let others = Others {
        turn: secs(turn),
        next_leader: start,
        end: start + secs(3600),
    };
    let mut cache = DedupeCacheLayer::new().profile(Profile::Llm);
    (cache.settings.hooks_mut().stores).set::<Arc<dyn RemoteStore>>(Arc::new(others));
    let request = || get(URL).header("x-api-key", "key").with(options.clone());
    let responses = (cache
        .layer(Upstream::silent())
        .send_all([request(), request()]))
    .await;
    let statuses = responses.iter().map(|response| response.status().as_u16());
    (statuses.collect(), start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn followers_outlast_an_hour_unless_they_were_given_a_deadline() {
    assert_eq!(
        follow(7200, CallOptions::new()).await,
        (vec![200, 200], 3600)
    );
    let hasty = CallOptions::new().deadline(secs(100));
    assert_eq!(follow(7200, hasty).await, (vec![504, 504], 100));
}

#[tokio::test(start_paused = true)]
async fn a_call_does_not_wait_for_every_process_to_give_up_in_turn() {
    assert_eq!(follow(90, CallOptions::new()).await, (vec![200, 200], 180));
}
