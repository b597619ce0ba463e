//! One request's state on the server: its stored reply, its leader, and the last leader's result.

use std::time::Duration;

use super::cipher::Cipher;
use crate::call::frame::Outgoing;
use crate::layers::cache::flight::FlightResult;
use crate::layers::cache::remote::store::{Joined, RemoteFlight};
use crate::stores::redis::{Command, Fleet, Lease, Script, unique_id};
use crate::util::BoxFuture;
use crate::util::digest::Digest;
use crate::util::hash::hash_field;

static FLIGHT: Script = Script::new(include_str!("flight.lua"));

/// The kinds of key, as format version 1 names them.
const KINDS: [&str; 3] = ["reply", "flight", "landing"];

pub(super) struct Flight<'a> {
    fleet: &'a Fleet,
    keys: [String; 3],
    id: String,
    cipher: Cipher,
    /// The id of the leader that this call follows, or nothing.
    leader: Vec<u8>,
    /// Present while this call is the leader.
    lease: Option<Lease>,
}

impl<'a> Flight<'a> {
    pub(super) fn new(fleet: &'a Fleet, secret: &[u8]) -> Self {
        let subject = Digest::of("request", |digester| hash_field(secret, digester));
        Self {
            fleet,
            keys: KINDS.map(|kind| fleet.key(subject, kind)),
            id: unique_id(),
            cipher: Cipher::new(secret),
            leader: Vec::new(),
            lease: None,
        }
    }

    /// `None` if the server holds a value that cannot be decrypted.
    async fn try_join(&mut self, request: &Outgoing, max_age: Option<Duration>) -> Option<Joined> {
        let rank = request.call.priority().rank();
        let mut command = self.command("join").arg(rank).arg(&self.leader);
        if let Some(age) = max_age {
            command = command.millis(age);
        }
        let mut lease = Lease::new(self.fleet, self.command("leave"));
        let answer = self.fleet.run_for(request, &command).await;
        let Ok((role, value, age, time_left)): Result<(String, Vec<u8>, u64, u64), _> = answer
        else {
            return Some(Joined::Send);
        };
        if role == "leader" {
            lease.keep(self.command("renew"));
            self.lease = Some(lease);
            return Some(Joined::Send);
        }
        lease.end_with(None);
        if role == "follower" {
            let is_new_leader = self.leader != value;
            self.leader = value;
            return Some(Joined::Following { is_new_leader });
        }
        match (self.cipher.decrypt(value)?, &*role) {
            (result, "completed") => Some(Joined::Completed(result)),
            (FlightResult::Reply(reply), _) => Some(Joined::Stored {
                reply,
                age: Duration::from_millis(age),
                time_left: Duration::from_millis(time_left),
            }),
            _ => None,
        }
    }

    /// The server has ended the flight, so there is no lease left to give back.
    fn forget_lease(&mut self) {
        if let Some(mut lease) = self.lease.take() {
            lease.end_with(None);
        }
    }

    fn command(&self, verb: &str) -> Command {
        (FLIGHT.on(&self.keys).arg(verb).arg(&self.id)).millis(self.fleet.lease_time())
    }
}

impl RemoteFlight for Flight<'_> {
    fn join<'a>(
        &'a mut self,
        request: &'a Outgoing,
        max_age: Option<Duration>,
    ) -> BoxFuture<'a, Joined> {
        Box::pin(async move {
            match self.try_join(request, max_age).await {
                Some(joined) => joined,
                // What cannot be read is a miss, and this call's reply will replace it.
                None => (self.try_join(request, None).await).unwrap_or(Joined::Send),
            }
        })
    }

    fn is_followed<'a>(&'a mut self, request: &'a Outgoing) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            if !self.is_leader() {
                return false;
            }
            let command = self.command("leave-unless-followed");
            let answer = self.fleet.run_for(request, &command).await;
            if answer == Ok(false) {
                self.forget_lease();
            }
            answer == Ok(true)
        })
    }

    fn is_leader(&self) -> bool {
        self.lease.is_some()
    }

    fn complete<'a>(
        &'a mut self,
        request: &'a Outgoing,
        result: &'a FlightResult,
        lifetime: Duration,
        replaces: bool,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let Some(sealed) = self.cipher.encrypt(result) else {
                return;
            };
            let command = (self.command("complete").arg(sealed).millis(lifetime)).arg(replaces);
            if self.fleet.run_for::<()>(request, &command).await.is_ok() {
                self.forget_lease();
            }
        })
    }
}
