//! A `[[route]]` table, and the stack that it describes. Each layer's settings are read in a file of
//! their own.

mod accounts;
mod budget;
mod cache;
mod failover;
mod fallbacks;
mod pacing;
mod retry;

use std::collections::{BTreeMap, HashMap};
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use serde::Deserialize;

use super::credentials::{CredentialReader, Environment};
use super::dispatch::{BaseUrls, Callers, Route};
use super::error::InvalidConfig;
use super::layers::Layers;
use super::provider::{ProviderConfig, SecretTexts};
use super::redis::{self, Fleet};
use super::tables::{CeilingConfig, PriceConfig};
use super::values::{Maybe, Name, Redacted, Time};
use crate::call::Profile;
use crate::call::advice::{AdviceTexts, Reason};
use crate::layers::failover::{Provider, Strategy};
use crate::layers::stack::LeewayLayer;
use crate::proxy::Secrets;
use accounts::QuotaScopeConfig;
use budget::{BudgetConfig, PriceTableConfig};
use cache::{CacheConfig, PromptCacheConfig};
use failover::BreakerConfig;
use retry::RetryConfig;

/// The settings of one stack: a `[[route]]` table. It can also be a field of your own settings.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RouteConfig {
    path: Option<String>,
    profile: Option<Profile>,
    #[serde(rename = "provider")]
    providers: Vec<ProviderConfig>,
    strategy: Strategy,
    max_providers: Option<NonZeroUsize>,
    prefer_for: Option<Time<true>>,
    hedge_after: Option<Time>,
    breaker: BreakerConfig,

    deadline: Option<Time>,
    max_wait: Option<Time<true>>,
    max_attempts: Option<NonZeroU32>,
    attempt_timeout: Option<Time>,
    first_content_timeout: Option<Time>,
    idle_timeout: Option<Time>,
    fail_fast: Option<bool>,
    whole_replies: bool,
    retry: RetryConfig,

    account: Option<Name>,
    account_header: Option<Redacted>,
    quota_scope: Option<Name>,
    quota_scopes: Vec<QuotaScopeConfig>,

    request_ceiling: Option<CeilingConfig>,
    token_ceiling: Option<CeilingConfig>,
    floor: Option<u64>,
    max_in_flight: Option<NonZeroUsize>,
    learn_concurrency: Option<bool>,
    fleet_max_in_flight: Option<NonZeroUsize>,
    max_queue: Option<usize>,

    run_budget: Option<BudgetConfig>,
    run_lifetime: Option<Time>,
    allow_unchecked_runs: bool,
    caller_budget: Option<BudgetConfig>,
    caller_budgets: BTreeMap<String, BudgetConfig>,
    caller_header: Option<Redacted>,
    total_budget: Option<BudgetConfig>,
    time_zone: Option<String>,
    price_table: Option<PriceTableConfig>,
    prices: BTreeMap<String, PriceConfig>,
    default_price: Option<PriceConfig>,

    cache: CacheConfig,
    prompt_cache: PromptCacheConfig,
    advice: HashMap<Reason, String>,
}

impl RouteConfig {
    /// A route to these base URLs, in order of preference, with no keys of its own. With no
    /// profile it is generic, except for calls that are [plainly inference](LeewayLayer::detect_inference).
    pub fn new(
        profile: impl Into<Option<Profile>>,
        urls: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            profile: profile.into(),
            providers: urls
                .into_iter()
                .map(|url| ProviderConfig::at(url.into()))
                .collect(),
            ..Self::default()
        }
    }

    /// Allows each named run so many calls.
    #[must_use]
    pub fn run_calls(mut self, calls: u64) -> Self {
        self.run_budget.get_or_insert_default().calls = Some(calls);
        self
    }

    pub(super) fn set_deadline(&mut self, deadline: Duration) {
        self.deadline = Some(Time(deadline));
    }

    pub(super) fn set_max_wait(&mut self, wait: Duration) {
        self.max_wait = Some(Time(wait));
    }

    /// Builds the stack, with keys from the variables that `env` looks up.
    ///
    /// # Errors
    ///
    /// If a key is missing, or a setting is unusable or at odds with another.
    pub fn build(&self, env: impl Fn(&str) -> Option<String>) -> Result<Route, InvalidConfig> {
        self.build_with(&env, None)
    }

    pub(super) fn build_with(
        &self,
        env: Environment<'_>,
        fleet: Option<&Fleet>,
    ) -> Result<Route, InvalidConfig> {
        let (path, known_profile) = (self.path()?, self.profile()?);
        let profile = known_profile.unwrap_or_default();
        let credentials = CredentialReader::new(env);
        let providers = self.build_providers(&credentials)?;
        let bases = BaseUrls::of(&providers);
        let fleet_name = format!("{path} {profile}");
        let layers = Layers {
            stack: self.name_quota_scopes(self.whole_call(known_profile), &bases)?,
            cache: self.cache.build()?,
            prompt_cache: self.prompt_cache.build(),
            retry: self.retry.build(),
            failover: self.failover_layer(&providers)?,
            budget: self
                .budget_layer()?
                .name(&*path)
                .fleet_run_name(&fleet_name),
            rate: self.rate_layer(),
            concurrency: self.concurrency_layer(),
        };
        let layers = self.share(layers, fleet, &fleet_name)?;
        Ok(Route {
            path,
            profile,
            providers: providers
                .iter()
                .map(|provider| provider.name.to_string())
                .collect(),
            has_run_budget: self.run_budget.is_some(),
            whole_replies: self.whole_replies,
            warnings: self.fallback_warnings(&providers, &layers.budget),
            secrets: self.secrets(&providers, &credentials)?,
            budget: layers.budget.clone(),
            callers: Callers {
                are_wanted: self.caller_budget.is_some()
                    || !self.caller_budgets.is_empty()
                    || self.caller_header.is_some(),
                header: self.caller_header()?,
                ..Callers::default()
            },
            stack: layers.into_stack(),
            account_header: self.account_header(&providers)?,
            bases,
            model_sources: (self.providers.iter().zip(&providers))
                .filter(|_| matches!(known_profile, None | Some(Profile::Llm)))
                .filter_map(|(config, provider)| config.model_source(provider).map(Arc::new))
                .collect(),
            is_search: self.is_search(),
        })
    }

    /// A stack with the settings that hold for the whole call.
    fn whole_call(&self, profile: Option<Profile>) -> LeewayLayer {
        let texts = (self.advice.iter()).fold(AdviceTexts::new(), |texts, (reason, text)| {
            texts.set(*reason, text)
        });
        LeewayLayer::new(profile.unwrap_or_default())
            .detect_inference(profile.is_none())
            .advice(texts)
            .whole_replies(self.whole_replies)
            .maybe(self.deadline, |stack, time| stack.deadline(time.0))
            .maybe(self.max_wait, |stack, time| stack.max_wait(time.0))
            .maybe(self.max_attempts.map(u32::from), LeewayLayer::max_attempts)
            .maybe(self.attempt_timeout, |stack, time| {
                stack.attempt_timeout(time.0)
            })
            .maybe(self.first_content_timeout, |stack, time| {
                stack.first_content_timeout(time.0)
            })
            .maybe(self.idle_timeout, |stack, time| stack.idle_timeout(time.0))
            .maybe(self.fail_fast, LeewayLayer::fail_fast)
    }

    /// Has the layers share their state with those of the same `name` in the fleet.
    fn share(
        &self,
        layers: Layers,
        fleet: Option<&Fleet>,
        name: &str,
    ) -> Result<Layers, InvalidConfig> {
        let Some(fleet) = fleet else {
            return match self.fleet_max_in_flight {
                Some(_) => Err(InvalidConfig::new(
                    "fleet_max_in_flight",
                    "this needs a [redis] table",
                )),
                None => Ok(layers),
            };
        };
        Ok(redis::join(fleet, layers, name, self.fleet_max_in_flight))
    }

    fn secrets(
        &self,
        providers: &[Provider],
        credentials: &CredentialReader<'_>,
    ) -> Result<Secrets, InvalidConfig> {
        let mut secrets = SecretTexts::default();
        for (config, provider) in self.providers.iter().zip(providers) {
            secrets.all.extend(provider.credentials());
            config.add_header_ids(credentials, &mut secrets);
            config.add_query_secrets(provider, credentials, &mut secrets)?;
        }
        secrets.all.extend(credentials.values_read());
        Ok(secrets.into())
    }

    fn path(&self) -> Result<String, InvalidConfig> {
        let path = self.path.as_deref().unwrap_or("/");
        let is_plain = path.starts_with('/')
            && path.is_ascii()
            && !path.contains('*')
            && path
                .parse()
                .is_ok_and(|parsed: PathAndQuery| parsed.path() == path);
        match is_plain {
            true => Ok(format!("/{}", path.trim_matches('/'))),
            false => Err(InvalidConfig::new(
                "path",
                r#"expected the start of a path, such as "/llm""#,
            )),
        }
    }

    fn is_search(&self) -> bool {
        self.providers
            .iter()
            .any(|provider| provider.engine.is_some())
    }

    /// `None` if neither the settings nor the providers say what kind of API it is.
    fn profile(&self) -> Result<Option<Profile>, InvalidConfig> {
        let mut providers = self.providers.iter();
        if !self.is_search() {
            let has_preset = providers.any(|provider| provider.preset.is_some());
            return Ok(self.profile.or(has_preset.then_some(Profile::Llm)));
        }
        if let Some(index) = providers.position(|provider| provider.engine.is_none()) {
            let message = "a route with search engines can have no other kind of provider";
            return Err(InvalidConfig::new(format!("provider[{index}]"), message));
        }
        match self.profile {
            None | Some(Profile::Search) => Ok(Some(Profile::Search)),
            Some(_) => Err(InvalidConfig::new(
                "profile",
                "search engines need the search profile",
            )),
        }
    }
}
