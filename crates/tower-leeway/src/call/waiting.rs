//! How long a call may take, and how long it may wait.
//!
//! What the user sets covers everything. By default, time in a queue that moves is not limited:
//! the deadline leaves out all waiting, and the longest wait bounds only each stall, which is a time
//! in which the provider admits nothing.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::Instant;

use super::{Call, Profile, SharedRecord, events};
use crate::util::clock::{FOREVER, after, before};

/// The default for the longest stall. It leaves time to find the end of a one-minute window.
pub(crate) const MAX_STALL: Duration = Duration::from_secs(90);

/// The default for all the waiting of a search, whose answer soon loses its use.
const MAX_SEARCH_WAIT: Duration = Duration::from_secs(20);

/// When a wait must end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitLimit {
    latest: Instant,
    /// The setting that `latest` comes from.
    setting: &'static str,
    /// Where stalls are bounded, the start of the one that the call is in.
    stalled_from: Option<Instant>,
}

/// A wait ran out of time, by the setting with this name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Expired(pub(crate) &'static str);

impl WaitLimit {
    /// The end of the wait, if the provider last admitted a call at `progress`.
    pub(crate) fn end(&self, progress: Option<Instant>) -> Instant {
        let stall_end = self
            .stalled_from
            .map(|from| from.max(progress.unwrap_or(from)) + MAX_STALL);
        stall_end.map_or(self.latest, |end| end.min(self.latest))
    }

    pub(crate) fn expired(&self, progress: Option<Instant>) -> Expired {
        Expired(if self.end(progress) < self.latest {
            "max_wait"
        } else {
            self.setting
        })
    }
}

impl Call {
    /// The time for the whole call, if somebody chose it.
    pub(crate) fn chosen_time(&self) -> Option<Duration> {
        let options = self.options();
        let by_category = options.category.map(|category| {
            let set = self
                .settings
                .hook(|hooks| hooks.category_deadlines[category as usize]);
            set.unwrap_or(category.deadline())
        });
        (options.limits.deadline.or(by_category)).or_else(|| self.limit(|limits| limits.deadline))
    }

    /// Whether the profile's deadline and timeouts apply. A layer that can do nothing about a slow
    /// call imposes them only when it is given a profile.
    pub(crate) fn has_default_times(&self) -> bool {
        self.settings.resends || self.settings.profile.is_some()
    }

    /// The deadline as it stands. A default one moves on while the call waits.
    pub(crate) fn deadline(&self) -> Instant {
        let time = match self.fixed_time() {
            Some(time) => time,
            None if self.has_default_times() => {
                self.profile().deadline() + self.shared.time_waiting()
            }
            None => FOREVER,
        };
        after(self.started, time)
    }

    /// The time for the whole call, where waiting counts against it.
    fn fixed_time(&self) -> Option<Duration> {
        self.chosen_time().or_else(|| {
            let is_brief =
                self.profile() == Profile::Search && self.limit(|limits| limits.max_wait).is_none();
            is_brief.then(|| self.profile().deadline())
        })
    }

    /// How long the call may spend in queues and backoff, all told.
    pub(crate) fn max_wait(&self) -> Duration {
        let chosen = self
            .limit(|limits| limits.max_wait)
            .or_else(|| self.limit(|limits| limits.deadline).and(self.chosen_time()));
        // A chosen time is kept short of `FOREVER`, which stands for the default.
        let chosen = chosen.map(|time| time.min(FOREVER / 2));
        chosen.unwrap_or(if self.profile() == Profile::Search {
            MAX_SEARCH_WAIT
        } else {
            FOREVER
        })
    }

    /// How long the call may wait while the provider admits nothing.
    #[cfg(feature = "cache")]
    pub(crate) fn max_stall(&self) -> Duration {
        match self.max_wait() {
            FOREVER => MAX_STALL,
            total => total,
        }
    }

    /// When the call began to wait in vain, unless the user has chosen how long it waits.
    pub(crate) fn stalled_from(&self) -> Option<Instant> {
        (self.max_wait() == FOREVER)
            .then(|| Instant::now() - self.shared.recall(|record| record.stalled))
    }

    /// The limit on a wait that starts now.
    pub(crate) fn wait_limit(&self, now: Instant) -> WaitLimit {
        let total = self.max_wait();
        let record = self.record();
        let by_wait = after(now, total.saturating_sub(record.waited));
        let by_deadline = after(self.started, self.fixed_time().unwrap_or(FOREVER));
        WaitLimit {
            latest: by_wait.min(by_deadline),
            setting: if by_wait < by_deadline {
                "max_wait"
            } else {
                "deadline"
            },
            stalled_from: (total == FOREVER).then(|| now - record.stalled),
        }
    }

    /// Waits for `future` as long as the call may, and counts the time. `progress` says when the
    /// provider last admitted a call, if that is known.
    pub(crate) async fn wait<F: Future>(
        &self,
        cause: &'static str,
        mut future: Pin<&mut F>,
        progress: impl Fn() -> Option<Instant>,
    ) -> Result<F::Output, Expired> {
        events::waiting(cause);
        let timer = WaitTimer::start(&self.shared);
        let limit = self.wait_limit(timer.start);
        let mut latest_progress = None;
        let output = loop {
            let output = before(limit.end(latest_progress), future.as_mut()).await;
            latest_progress = progress();
            match output {
                Some(output) => break Ok(output),
                None if Instant::now() < limit.end(latest_progress) => {}
                None => break Err(limit.expired(latest_progress)),
            }
        };
        let waited = timer.start.elapsed();
        let mut record = self.record();
        record.stalled = match latest_progress.filter(|progress| *progress > timer.start) {
            Some(progress) => progress.elapsed(),
            None => record.stalled + waited,
        };
        drop(record);
        events::waited(cause, waited, output.is_err());
        output
    }

    /// Waits for something that only our own calls hold up, which is never a stall.
    pub(crate) fn wait_for_turn<F: Future>(
        &self,
        cause: &'static str,
        future: Pin<&mut F>,
    ) -> impl Future<Output = Result<F::Output, Expired>> {
        self.wait(cause, future, || Some(Instant::now()))
    }
}

/// Counts the time until it is dropped as waiting.
struct WaitTimer<'a> {
    record: &'a SharedRecord,
    start: Instant,
}

impl<'a> WaitTimer<'a> {
    fn start(record: &'a SharedRecord) -> Self {
        let start = Instant::now();
        record.begin_wait(start);
        Self { record, start }
    }
}

impl Drop for WaitTimer<'_> {
    fn drop(&mut self) {
        self.record.end_wait();
    }
}
