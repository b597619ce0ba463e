//! Settings that any layer may be given, and that then hold for the whole call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::advice::AdviceTexts;
use crate::clock::least;
use crate::reading::Reader;
use crate::reading::transport::ConnectTest;
use crate::tokens::Counting;
use crate::{Category, Monitor, Profile};

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) profile: Option<Profile>,
    /// Behind a pointer, and absent by default, because every call copies its settings.
    pub(crate) hooks: Option<Arc<Hooks>>,
}

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) limits: Limits,
    pub(crate) category_deadlines: [Option<Duration>; Category::COUNT],
    pub(crate) reader: Option<Reader>,
    pub(crate) advice: Option<AdviceTexts>,
    pub(crate) counting: Option<Counting>,
    pub(crate) connect_test: Option<ConnectTest>,
    pub(crate) monitor: Option<Monitor>,
    pub(crate) answers_errors: bool,
    #[cfg(feature = "redis")]
    pub(crate) fleet: Option<crate::Fleet>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Limits {
    pub(crate) deadline: Option<Duration>,
    pub(crate) max_wait: Option<Duration>,
    pub(crate) max_attempts: Option<u32>,
    pub(crate) attempt_timeout: Option<Duration>,
    pub(crate) first_content_timeout: Option<Duration>,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) fail_fast: Option<bool>,
}

impl Limits {
    pub(crate) const NONE: Self = Self {
        deadline: None,
        max_wait: None,
        max_attempts: None,
        attempt_timeout: None,
        first_content_timeout: None,
        idle_timeout: None,
        fail_fast: None,
    };

    fn merge(&self, other: &Self, pick: Pick) -> Self {
        Self {
            deadline: pick.of(self.deadline, other.deadline),
            max_wait: pick.of(self.max_wait, other.max_wait),
            max_attempts: pick.of(self.max_attempts, other.max_attempts),
            attempt_timeout: pick.of(self.attempt_timeout, other.attempt_timeout),
            first_content_timeout: pick.of(self.first_content_timeout, other.first_content_timeout),
            idle_timeout: pick.of(self.idle_timeout, other.idle_timeout),
            fail_fast: self.fail_fast.or(other.fail_fast),
        }
    }

    pub(crate) fn or(&self, other: &Self) -> Self {
        self.merge(other, Pick::First)
    }
}

#[derive(Clone, Copy)]
enum Pick {
    First,
    Least,
}

impl Pick {
    fn of<T: Ord>(self, one: Option<T>, other: Option<T>) -> Option<T> {
        match self {
            Self::First => one.or(other),
            Self::Least => least(one, other),
        }
    }
}

impl Settings {
    pub(crate) fn hooks_mut(&mut self) -> &mut Hooks {
        Arc::make_mut(self.hooks.get_or_insert_default())
    }

    pub(crate) fn hook<'a, T>(&'a self, get: impl FnOnce(&'a Hooks) -> Option<T>) -> Option<T> {
        get(self.hooks.as_deref()?)
    }

    pub(crate) fn monitor(&self) -> Option<&Monitor> {
        self.hook(|hooks| hooks.monitor.as_ref())
    }

    #[cfg(feature = "redis")]
    pub(crate) fn fleet(&self) -> Option<&crate::Fleet> {
        self.hook(|hooks| hooks.fleet.as_ref())
    }

    /// Has the fleet, if there is one, appear in the monitor's snapshots.
    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    pub(crate) fn show_in(&self, monitor: &crate::Monitor) {
        #[cfg(feature = "redis")]
        if let Some(fleet) = self.fleet() {
            fleet.show_in(monitor);
        }
    }

    /// Adds an inner layer's settings: the tighter limit wins, and otherwise the outer choice.
    pub(crate) fn absorb(&mut self, inner: &Self) {
        self.profile = self.profile.or(inner.profile);
        let Some(theirs) = &inner.hooks else { return };
        let Some(ours) = &self.hooks else {
            self.hooks = Some(theirs.clone());
            return;
        };
        if Arc::ptr_eq(ours, theirs) {
            return;
        }
        self.hooks = Some(Arc::new(Hooks {
            limits: ours.limits.merge(&theirs.limits, Pick::Least),
            category_deadlines: std::array::from_fn(|category| {
                least(
                    ours.category_deadlines[category],
                    theirs.category_deadlines[category],
                )
            }),
            reader: ours.reader.clone().or_else(|| theirs.reader.clone()),
            advice: ours.advice.clone().or_else(|| theirs.advice.clone()),
            counting: ours.counting.or(theirs.counting),
            connect_test: ours
                .connect_test
                .clone()
                .or_else(|| theirs.connect_test.clone()),
            monitor: ours.monitor.clone().or_else(|| theirs.monitor.clone()),
            answers_errors: ours.answers_errors || theirs.answers_errors,
            #[cfg(feature = "redis")]
            fleet: ours.fleet.clone().or_else(|| theirs.fleet.clone()),
        }));
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.limits.fmt(f)
    }
}

/// The builder methods that every layer has. The layer needs a `settings: Settings` field.
macro_rules! shared_setters {
    ($layer:ty) => {
        /// Settings for the whole call. Any layer of a stack may be given them: where two differ,
        /// the tighter limit wins, and otherwise the outer layer.
        /// [`CallOptions`](crate::CallOptions) override both.
        impl $layer {
            /// The kind of API, which sets the defaults. [`Generic`](crate::Profile::Generic) if no
            /// layer says.
            pub fn profile(mut self, profile: $crate::Profile) -> Self {
                self.settings.profile = Some(profile);
                self
            }

            /// The time for a whole call: queues, backoff, every provider and the response's body.
            /// Unless [`max_wait`](Self::max_wait) is set too, all of it may be spent waiting.
            pub fn deadline(mut self, deadline: ::std::time::Duration) -> Self {
                self.settings.hooks_mut().limits.deadline = Some(deadline);
                self
            }

            /// The deadline for calls marked with this category.
            pub fn deadline_for(
                mut self,
                category: $crate::Category,
                deadline: ::std::time::Duration,
            ) -> Self {
                self.settings.hooks_mut().category_deadlines[category as usize] = Some(deadline);
                self
            }

            /// The longest that a call may spend in queues and backoff, all told.
            pub fn max_wait(mut self, wait: ::std::time::Duration) -> Self {
                self.settings.hooks_mut().limits.max_wait = Some(wait);
                self
            }

            /// The most times that a call is sent, over all providers. 5 by default.
            pub fn max_attempts(mut self, attempts: u32) -> Self {
                self.settings.hooks_mut().limits.max_attempts = Some(attempts);
                self
            }

            /// The time that a provider has to answer one attempt. Queueing does not count.
            pub fn attempt_timeout(mut self, timeout: ::std::time::Duration) -> Self {
                self.settings.hooks_mut().limits.attempt_timeout = Some(timeout);
                self
            }

            /// The time from sending to an event stream's first real output.
            pub fn first_content_timeout(mut self, timeout: ::std::time::Duration) -> Self {
                self.settings.hooks_mut().limits.first_content_timeout = Some(timeout);
                self
            }

            /// The longest silence in a response's body. Keep-alive pings do not break a silence.
            pub fn idle_timeout(mut self, timeout: ::std::time::Duration) -> Self {
                self.settings.hooks_mut().limits.idle_timeout = Some(timeout);
                self
            }

            /// Whether to refuse at once, rather than wait, when no provider has room.
            pub fn fail_fast(mut self, fail_fast: bool) -> Self {
                self.settings.hooks_mut().limits.fail_fast = Some(fail_fast);
                self
            }

            /// Reads responses with this reader, which may have dialects and classifiers of yours.
            pub fn reader(mut self, reader: $crate::reading::Reader) -> Self {
                self.settings.hooks_mut().reader = Some(reader);
                self
            }

            /// Replaces the texts of the advice.
            pub fn advice(mut self, texts: $crate::advice::AdviceTexts) -> Self {
                self.settings.hooks_mut().advice = Some(texts);
                self
            }

            /// How the tokens of a request are counted.
            pub fn counting(mut self, counting: $crate::tokens::Counting) -> Self {
                self.settings.hooks_mut().counting = Some(counting);
                self
            }

            /// Says which errors of the inner service mean that no connection was made, so that any
            /// request may be sent again. Those of hyper-util, reqwest and `std::io` are known.
            pub fn connect_errors<E: 'static>(
                mut self,
                test: impl Fn(&E) -> bool + Send + Sync + 'static,
            ) -> Self {
                self.settings.hooks_mut().connect_test =
                    Some($crate::reading::transport::connect_test(test));
                self
            }

            /// Counts the calls that reach this layer in `monitor`, and shows there the quotas and
            /// breakers of the layers that they pass.
            pub fn monitor(mut self, monitor: $crate::Monitor) -> Self {
                self.settings.hooks_mut().monitor = Some(monitor);
                self
            }

            /// Shares the state of this layer, and of those beneath it, with other processes.
            #[cfg(feature = "redis")]
            pub fn fleet(mut self, fleet: $crate::Fleet) -> Self {
                self.settings.hooks_mut().fleet = Some(fleet);
                self
            }

            /// Whether to answer a final error of the inner service with a 503 or 504 that carries the
            /// advice and the attempts, as a proxy must, and likewise a reply that broke off before
            /// its content was passed on. By default either is returned as it is.
            pub fn answer_errors(mut self, answer: bool) -> Self {
                self.settings.hooks_mut().answers_errors = answer;
                self
            }
        }
    };
}

pub(crate) use shared_setters;
