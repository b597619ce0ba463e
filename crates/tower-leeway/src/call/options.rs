//! What a caller chooses for one call.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderName;

use super::Limits;
use crate::call::{Category, Priority};
use crate::util::attachments::Attachments;

/// The request header that names a run where no option does.
pub(crate) const RUN_ID: HeaderName = HeaderName::from_static("x-run-id");

tokio::task_local! {
    static SCOPED: Arc<CallOptions>;
}

/// Choices for one call. They override those of the layers.
///
/// Put them in the request's extensions or, where an SDK hides its requests, around a future.
///
/// ```
/// use std::time::Duration;
/// use tower_leeway::{Budget, CallOptions, Priority};
///
/// let options = CallOptions::new().priority(Priority::URGENT).deadline(Duration::from_secs(5));
/// let request = http::Request::get("https://api.example.com/").extension(options).body(());
///
/// # async fn agent() {}
/// let run = CallOptions::new().budget(Budget::calls(25)).scope(agent());
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CallOptions {
    pub(crate) priority: Option<Priority>,
    pub(crate) limits: Limits,
    pub(crate) category: Option<Category>,
    /// Choices whose types belong to a layer, innermost scope first.
    pub(crate) attachments: Attachments,
    /// Tells the run from others in a queue, where it has no name.
    pub(crate) run_id: Option<u64>,
    pub(crate) account: Option<Arc<str>>,
    pub(crate) quota_scope: Option<Arc<str>>,
    pub(crate) run: Option<Arc<str>>,
    pub(crate) affinity: Option<Arc<str>>,
    pub(crate) freshness: Option<Freshness>,
    pub(crate) repeatable: Option<bool>,
    /// Gets the advice if the call ends in an error of the inner service, which cannot carry it.
    pub(crate) error_advice: Option<Arc<std::sync::OnceLock<crate::call::advice::Advice>>>,
}

/// How old a reply may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freshness {
    /// At most this old. It also opts a repeatable POST, such as a prompt, into sharing and caching.
    MaxAge(Duration),
    /// At most 30 s old, as for news and prices.
    Fresh,
    /// Ask the provider, and store its reply for others.
    Refresh,
    /// Ask the provider, and neither share nor store the reply.
    Bypass,
}

impl CallOptions {
    /// No choices: the layers decide.
    pub const fn new() -> Self {
        Self {
            priority: None,
            limits: Limits::NONE,
            category: None,
            attachments: Attachments::new(),
            run_id: None,
            account: None,
            quota_scope: None,
            run: None,
            affinity: None,
            freshness: None,
            repeatable: None,
            error_advice: None,
        }
    }

    /// The call's place in every queue.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = Some(priority);
        self
    }

    /// The time for the whole call from its first poll: queues, backoff, every provider and the
    /// response's body.
    /// Unless [`max_wait`](Self::max_wait) is set too, all of it may be spent waiting.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.limits.deadline = Some(deadline);
        self
    }

    /// The longest that the call may spend in queues and backoff, all told. By default it waits for
    /// as long as the queue moves; see [`Profile`](crate::Profile).
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.limits.max_wait = Some(wait);
        self
    }

    /// The most times that the call is sent, over all providers. 1 turns retries off.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.limits.max_attempts = Some(attempts);
        self
    }

    /// The time that a provider has to answer one attempt. Queueing does not count.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.limits.attempt_timeout = Some(timeout);
        self
    }

    /// The time from sending to an event stream's first real output.
    pub fn first_content_timeout(mut self, timeout: Duration) -> Self {
        self.limits.first_content_timeout = Some(timeout);
        self
    }

    /// The longest silence in a response's body. Keep-alive pings do not break a silence.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.limits.idle_timeout = Some(timeout);
        self
    }

    /// Whether to be refused at once, rather than wait, when no provider has room.
    pub fn fail_fast(mut self, fail_fast: bool) -> Self {
        self.limits.fail_fast = Some(fail_fast);
        self
    }

    /// Whether a model's streamed answer is held back until it is complete, which suits an agent that
    /// nobody watches. A cut, a stall or a malformed event is then retried or failed over unseen, and
    /// the caller gets either the whole stream or an error status.
    ///
    /// Up to 32 MiB are held. A longer stream is passed on from there as it comes.
    pub fn whole_replies(mut self, whole: bool) -> Self {
        self.limits.whole_replies = Some(whole);
        self
    }

    /// The kind of tool that makes the call, which picks its deadline.
    pub fn category(mut self, category: Category) -> Self {
        self.category = Some(category);
        self
    }

    /// Names the account that the call is made for, in place of its credentials.
    ///
    /// Calls with the same account share their quotas at an origin, as several keys of one
    /// organisation do, or a token that rotates. Name it too where credentials are added beneath
    /// the layers. A provider that has credentials of its own has its own
    /// [account](crate::Provider::account).
    pub fn account(mut self, name: impl Into<Arc<str>>) -> Self {
        self.account = Some(name.into());
        self
    }

    /// Names the quota within the account that the call draws on, in place of its model. Use it for
    /// models that share a limit, or for endpoints that do not.
    pub fn quota_scope(mut self, name: impl Into<Arc<str>>) -> Self {
        self.quota_scope = Some(name.into());
        self
    }

    /// Names the run, as the `x-run-id` header does. Runs take turns in queues, and
    /// [`BudgetLayer::per_run`](crate::BudgetLayer::per_run) gives each a budget.
    pub fn run(mut self, name: impl Into<Arc<str>>) -> Self {
        self.run = Some(name.into());
        self
    }

    /// Keeps calls with the same key on one provider, for the sake of its prompt cache.
    pub fn affinity(mut self, key: impl Into<Arc<str>>) -> Self {
        self.affinity = Some(key.into());
        self
    }

    /// How old a reply may be.
    pub fn freshness(mut self, freshness: Freshness) -> Self {
        self.freshness = Some(freshness);
        self
    }

    /// Says whether it is harmless for the request to take effect twice, in place of the profile.
    pub fn repeatable(mut self, repeatable: bool) -> Self {
        self.repeatable = Some(repeatable);
        self
    }

    /// Applies these options to every call made within `future`.
    ///
    /// Scopes nest: the innermost choice wins, and every budget applies. A spawned task is outside
    /// the scope; carry it over with [`CallOptions::current`].
    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        Scope {
            options: Arc::new(self),
            has_merged_outer: false,
            future,
        }
    }

    /// The options of the enclosing scopes.
    ///
    /// ```
    /// # use tower_leeway::CallOptions;
    /// # async fn sub_agent() {}
    /// # async fn agent() {
    /// tokio::spawn(CallOptions::current().scope(sub_agent()));
    /// # }
    /// ```
    pub fn current() -> Self {
        Self::scoped().as_deref().cloned().unwrap_or_default()
    }

    #[cfg(feature = "rig")]
    pub(crate) fn within<T>(options: Arc<Self>, work: impl FnOnce() -> T) -> T {
        SCOPED.sync_scope(options, work)
    }

    pub(crate) fn scoped() -> Option<Arc<Self>> {
        SCOPED.try_with(Arc::clone).ok()
    }

    /// These options, with what they leave open taken from `outer`.
    pub(crate) fn over(self, outer: Option<&Self>) -> Self {
        let Some(outer) = outer else { return self };
        Self {
            priority: self.priority.or(outer.priority),
            limits: self.limits.or(&outer.limits),
            category: self.category.or(outer.category),
            attachments: self.attachments.chain(&outer.attachments),
            run_id: outer.run_id.or(self.run_id),
            account: self.account.or_else(|| outer.account.clone()),
            quota_scope: self.quota_scope.or_else(|| outer.quota_scope.clone()),
            run: self.run.or_else(|| outer.run.clone()),
            affinity: self.affinity.or_else(|| outer.affinity.clone()),
            freshness: self.freshness.or(outer.freshness),
            repeatable: self.repeatable.or(outer.repeatable),
            error_advice: self.error_advice.or_else(|| outer.error_advice.clone()),
        }
    }
}

pin_project_lite::pin_project! {
    /// An async function would hold the future twice, and an agent's is large.
    struct Scope<F> {
        options: Arc<CallOptions>,
        has_merged_outer: bool,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for Scope<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        // Only a poll shows which scope is around this one.
        if !std::mem::replace(this.has_merged_outer, true) {
            let options = Arc::make_mut(this.options);
            *options = std::mem::take(options).over(CallOptions::scoped().as_deref());
        }
        SCOPED.sync_scope(this.options.clone(), || this.future.poll(cx))
    }
}

#[cfg(test)]
mod tests;
