//! The server's time, on our clock.

use std::time::Duration;

use tokio::time::Instant;

use super::store::Micros;
use crate::util::clock::after;

/// One moment on both clocks. Ours is when the quickest reply so far would have arrived.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    server: Micros,
    local: Instant,
}

impl Clock {
    /// The server's clock showed `server` between `asked` and `answered`.
    pub(super) fn set(
        known: Option<Self>,
        server: Micros,
        asked: Instant,
        answered: Instant,
    ) -> Self {
        let expected = known.map_or(answered, |clock| clock.local(server));
        Self {
            server,
            local: expected.max(asked).min(answered),
        }
    }

    pub(super) fn local(&self, server: Micros) -> Instant {
        let span = Duration::from_micros(server.abs_diff(self.server));
        if server >= self.server {
            after(self.local, span)
        } else {
            self.local.checked_sub(span).unwrap_or(self.local)
        }
    }

    pub(super) fn server(&self, local: Instant) -> Micros {
        let ahead = micros(local.duration_since(self.local));
        let behind = micros(self.local.duration_since(local));
        self.server.saturating_add(ahead).saturating_sub(behind)
    }
}

pub(super) fn micros(span: Duration) -> Micros {
    span.as_micros().try_into().unwrap_or(Micros::MAX)
}
