//! The journals of shared quotas.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::{Fleet, Script};
use crate::layers::rate::journal::store::{
    CAPACITY, Cursor, Exchange, JournalKey, JournalStore, Micros, Update,
};
use crate::util::BoxFuture;
use crate::util::digest::Digest;

static EXCHANGE: Script = Script::new(include_str!("journal.lua"));

/// An idle journal is kept this long.
const LIFETIME: Duration = Duration::from_secs(3600);
/// A stored entry begins with the server's time, in this many digits.
const STAMP_DIGITS: usize = 16;

impl JournalStore for Fleet {
    fn exchange<'a>(
        &'a self,
        key: JournalKey,
        exchange: &'a Exchange,
    ) -> BoxFuture<'a, Option<Update>> {
        let suffix = (key.resource).map_or_else(String::new, |resource| format!(":{resource}"));
        let kinds = [
            format!("head{suffix}"),
            format!("journal{suffix}"),
            "ceilings".to_owned(),
        ];
        let command = EXCHANGE
            .on(&kinds.map(|kind| self.key(key.account, &kind)))
            .arg((exchange.cursor.epoch, exchange.cursor.length))
            .arg(&exchange.entry[..])
            .arg(&exchange.charges[..])
            .arg(CAPACITY)
            .millis(LIFETIME);
        Box::pin(async move {
            let (epoch, now, length, requests, tokens, stored): (_, _, _, _, _, Vec<Vec<u8>>) =
                self.run(&command).await.ok()?;
            let entry = |stored: Vec<u8>| split_stamp(stored.into()).unwrap_or_default();
            Some(Update {
                cursor: Cursor { epoch, length },
                now,
                debts: [requests, tokens],
                entries: stored.into_iter().map(entry).collect(),
            })
        })
    }

    fn announce_pause(&self, key: JournalKey, lasts: Duration) {
        self.post(subject(key), lasts);
    }

    fn is_pause_announced(&self, key: JournalKey, now: Instant) -> bool {
        self.notice(|| subject(key)).is_some_and(|end| end > now)
    }
}

fn subject(key: JournalKey) -> Digest {
    Digest(key.account.0 ^ key.resource.map_or(0, |resource| resource.0))
}

fn split_stamp(stored: Bytes) -> Option<(Micros, Bytes)> {
    let stamp = str::from_utf8(stored.get(..STAMP_DIGITS)?).ok()?;
    Some((stamp.parse().ok()?, stored.slice(STAMP_DIGITS..)))
}
