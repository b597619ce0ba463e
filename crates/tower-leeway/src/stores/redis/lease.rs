//! Something held on the server: renewed while its holder lives, and given back when dropped.

use std::pin::pin;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::{Command, Fleet};
use crate::call::frame::Outgoing;
use crate::util::clock::before;

/// How many commands may wait for the server to come back. Any more are dropped, and their leases are
/// left to expire.
const MAX_UNDELIVERED: usize = 65_536;
/// How long one of them waits, if it matters even after its lease has lapsed.
const OWED_TIME: Duration = Duration::from_secs(3600);
const DELIVERY_TRIES: u32 = 8;
const DELIVERY_PAUSE: Duration = Duration::from_millis(100);

/// Make it before the command that takes hold, which may run even if its caller is cancelled.
pub(crate) struct Lease {
    fleet: Fleet,
    end: Option<Command>,
    /// How long the end is worth sending.
    patience: Duration,
    /// Hands the end to the task that renews, so that no renewal comes after it.
    renewer: Option<oneshot::Sender<PendingCommand>>,
}

/// A command that is sent until it has been answered.
struct PendingCommand {
    undelivered: Undelivered,
    command: Command,
    patience: Duration,
    /// Dropped after the first try.
    tried: Option<oneshot::Sender<()>>,
}

/// Keeps [`Fleet::flush`] waiting until it is dropped.
pub(crate) struct Undelivered(Fleet);

impl Fleet {
    pub(crate) fn undelivered(&self) -> Undelivered {
        self.0.undelivered.send_modify(|count| *count += 1);
        Undelivered(self.clone())
    }
}

impl Lease {
    /// A lease that `end` gives back.
    pub(crate) fn new(fleet: &Fleet, end: Command) -> Self {
        Self {
            fleet: fleet.clone(),
            end: Some(end),
            patience: fleet.lease_time(),
            renewer: None,
        }
    }

    /// A lease whose end, once it has one, is sent even after a long outage.
    pub(crate) fn owed(fleet: &Fleet) -> Self {
        Self {
            fleet: fleet.clone(),
            end: None,
            patience: OWED_TIME,
            renewer: None,
        }
    }

    /// Runs `renewal` three times in each lease time, until this is dropped.
    pub(crate) fn keep(&mut self, renewal: Command) {
        let (sender, ended) = oneshot::channel::<PendingCommand>();
        self.renewer = Some(sender);
        let fleet = self.fleet.clone();
        tokio::spawn(async move {
            let mut ended = pin!(ended);
            loop {
                match before(Instant::now() + fleet.lease_time() / 3, ended.as_mut()).await {
                    Some(Ok(delivery)) => return Box::pin(delivery.run()).await,
                    Some(Err(_)) => return,
                    None => drop(Box::pin(fleet.run::<()>(&renewal)).await),
                }
            }
        });
    }

    /// Changes how it is given back. `None` if nothing is held.
    pub(crate) fn end_with(&mut self, end: Option<Command>) {
        self.end = end;
    }

    /// Gives it back, and has the call wait for one try at that.
    pub(crate) async fn end_for(mut self, request: &Outgoing) {
        let (sender, tried) = oneshot::channel();
        self.give_back(Some(sender));
        before(super::patience(request), pin!(tried)).await;
    }

    fn give_back(&mut self, tried: Option<oneshot::Sender<()>>) {
        let Some(command) = self.end.take() else {
            return;
        };
        let delivery = PendingCommand {
            undelivered: self.fleet.undelivered(),
            patience: self.patience,
            command,
            tried,
        };
        match (self.renewer.take(), Handle::try_current()) {
            (Some(renewer), _) => drop(renewer.send(delivery)),
            (None, Ok(runtime)) => drop(runtime.spawn(delivery.run())),
            (None, Err(_)) => {}
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.give_back(None);
    }
}

impl PendingCommand {
    async fn run(mut self) {
        let (fleet, limit) = (&self.undelivered.0, Instant::now() + self.patience);
        for _ in 0..DELIVERY_TRIES {
            let delivered = fleet.run::<()>(&self.command).await.is_ok();
            self.tried = None;
            if delivered || *fleet.0.undelivered.borrow() > MAX_UNDELIVERED {
                return;
            }
            sleep(DELIVERY_PAUSE).await;
            if before(limit, pin!(fleet.reachable())).await.is_none() {
                return;
            }
        }
    }
}

impl Drop for Undelivered {
    fn drop(&mut self) {
        self.0.0.undelivered.send_modify(|count| *count -= 1);
    }
}
