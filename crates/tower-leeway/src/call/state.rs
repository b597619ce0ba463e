//! What every layer knows of a call, apart from its request.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use tokio::time::Instant;

use super::advice::AdviceTexts;
use super::gate::Grant;
use super::observer::Observer;
use super::{Allowance, CallOptions, Limits, Priority, Profile, Record, Settings, SharedRecord};
use crate::inspect::price::{Price, PriceList};
use crate::inspect::reading::Reader;
use crate::util::attachments::Attachments;

/// The default number of sends for each provider that a call may use.
const SENDS_PER_PROVIDER: u32 = 5;

/// A call's choices and history, and what the layers above say about the attempt at hand.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) shared: SharedRecord,
    pub(crate) started: Instant,
    pub(crate) settings: Settings,
    pub(crate) attempt: AttemptInfo,
    pub(super) options: Option<Arc<CallOptions>>,
}

/// What the layers above say about one attempt.
#[derive(Clone, Debug, Default)]
pub(crate) struct AttemptInfo {
    pub(crate) provider: Option<Arc<ProviderInfo>>,
    /// The provider's own price, and the prices by model that hold where it has none.
    pub(crate) price: Option<Arc<Price>>,
    pub(crate) prices: Option<Arc<dyn PriceList>>,
    /// The address of the outermost budget layer that the attempt has passed, which tells even
    /// its clones apart.
    pub(crate) budget_layer: Option<usize>,
    /// The allowance of the layer above that sends failed calls again, if there is one.
    pub(crate) retries: Option<Arc<Allowance>>,
    /// A place that the call has already waited for.
    pub(crate) grant: Option<Grant>,
    pub(crate) when_full: WhenFull,
    /// A layer above holds one slot for it, so no second send may go to the same provider meanwhile.
    pub(crate) holds_slot: bool,
    /// How many more providers the call could go to after this one.
    pub(crate) fallbacks: u32,
    /// The longest that such calls have lately taken to be answered.
    pub(crate) usual_time: Option<Duration>,
}

/// The provider that an attempt goes to, as the layers beneath see it.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProviderInfo {
    pub(crate) name: Arc<str>,
    pub(crate) account: Option<Arc<str>>,
    pub(crate) quota_scope: Option<Arc<str>>,
    /// Whether requests go with the provider's own credentials, and not with their caller's.
    pub(crate) has_credential: bool,
    /// Settings that one layer or another has for this provider alone.
    pub(crate) settings: Attachments,
}

/// What an attempt does at a gate that has no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum WhenFull {
    #[default]
    Wait,
    /// A layer above has other choices, so it gets a refusal with the queue that it could join.
    Refuse,
}

impl AttemptInfo {
    /// Whether a layer above would act on a failure.
    pub(crate) fn may_be_resent(&self) -> bool {
        self.retries.is_some() || self.fallbacks > 0
    }

    pub(crate) fn has_other_choices(&self) -> bool {
        self.when_full == WhenFull::Refuse
    }

    pub(crate) fn provider_name(&self) -> Option<&Arc<str>> {
        Some(&self.provider.as_ref()?.name)
    }

    /// A setting that was given to this attempt's provider.
    pub(crate) fn provider_setting<T: 'static>(&self) -> Option<&T> {
        self.provider.as_ref()?.settings.get()
    }
}

impl Call {
    pub(super) fn new(settings: Settings, started: Instant) -> Self {
        Self {
            shared: SharedRecord::default(),
            started,
            settings,
            attempt: AttemptInfo::default(),
            options: CallOptions::scoped(),
        }
    }

    pub(crate) fn record(&self) -> parking_lot::MutexGuard<'_, Record> {
        self.shared.lock()
    }

    pub(crate) fn options(&self) -> &CallOptions {
        static NONE: CallOptions = CallOptions::new();
        self.options.as_deref().unwrap_or(&NONE)
    }

    /// Changes the options for the layers beneath.
    pub(crate) fn options_mut(&mut self) -> &mut CallOptions {
        Arc::make_mut(self.options.get_or_insert_default())
    }

    /// Adds a request's own options, and the run that its header names. That becomes an option
    /// because the header may not follow the request to another provider.
    pub(super) fn add_options(&mut self, own: Option<CallOptions>, run: Option<&HeaderValue>) {
        if let Some(own) = own {
            self.options = Some(Arc::new(own.over(self.options.as_deref())));
        }
        if let Some(name) = run.filter(|_| self.run_name().is_none()) {
            self.options_mut().run = Some(String::from_utf8_lossy(name.as_bytes()).into());
        }
    }

    /// The name of the account that the attempt is made for. The caller's does not hold at a
    /// provider that has credentials of its own.
    pub(crate) fn account(&self) -> Option<&str> {
        match &self.attempt.provider {
            Some(provider) if provider.has_credential || provider.account.is_some() => {
                provider.account.as_deref()
            }
            _ => self.options().account.as_deref(),
        }
    }

    pub(crate) fn advice_texts(&self) -> AdviceTexts {
        self.settings
            .hook(|hooks| hooks.advice.clone())
            .unwrap_or_default()
    }

    /// Takes on what layers beneath have added to the settings, such as a retry layer's attempt cap.
    pub(crate) fn adopt_inner_settings(&mut self) {
        if let Some(settings) = &self.shared.lock().settings {
            self.settings.absorb(settings);
        }
    }

    pub(crate) fn profile(&self) -> Profile {
        self.settings.profile.unwrap_or_default()
    }

    pub(crate) fn observer(&self) -> Option<&Arc<dyn Observer>> {
        self.settings.observer()
    }

    pub(crate) fn priority(&self) -> Priority {
        self.options().priority.unwrap_or_default()
    }

    /// The name that the caller gave to the run, by an option or a header.
    pub(crate) fn run_name(&self) -> Option<&str> {
        self.options().run.as_deref()
    }

    pub(crate) fn reader(&self) -> &Reader {
        static BUILT_IN: Reader = Reader::new();
        self.settings
            .hook(|hooks| hooks.reader.as_ref())
            .unwrap_or(&BUILT_IN)
    }

    /// A limit as the caller set it, or else as the layers did.
    pub(crate) fn limit<T>(&self, get: impl Fn(&Limits) -> Option<T>) -> Option<T> {
        let own = self
            .options
            .as_ref()
            .and_then(|options| get(&options.limits));
        own.or_else(|| self.settings.hook(|hooks| get(&hooks.limits)))
    }

    pub(crate) fn max_attempts(&self) -> u32 {
        match self.limit(|limits| limits.max_attempts) {
            Some(attempts) => attempts.max(1),
            None => SENDS_PER_PROVIDER * self.shared.providers() + self.shared.free_sends(),
        }
    }

    /// The most times that the call is sent to any one provider.
    pub(crate) fn max_attempts_at_one(&self) -> u32 {
        self.limit(|limits| limits.max_attempts)
            .map_or(SENDS_PER_PROVIDER + self.shared.free_sends(), |attempts| {
                attempts.max(1)
            })
    }

    /// How many more times the call may be sent.
    pub(crate) fn sends_left(&self) -> u32 {
        self.max_attempts()
            .saturating_sub(self.shared.recall(Record::sends))
    }

    /// Whether the call is to be refused where it would have to wait for room.
    pub(crate) fn fails_fast(&self) -> bool {
        self.priority() == Priority::SPECULATIVE
            || self.limit(|limits| limits.fail_fast) == Some(true)
    }

    /// Whether the caller has given this call less time or fewer attempts than others may have.
    #[cfg(feature = "cache")]
    pub(crate) fn has_own_limits(&self) -> bool {
        let options = self.options();
        options.limits != Limits::default() || options.category.is_some() || self.fails_fast()
    }
}
