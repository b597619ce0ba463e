//! The engines, as providers.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::layers::failover::{InvalidProvider, Provider};
use crate::providers::presets::required;

/// A search API. It is also the [request](crate::failover::RequestAdapter) and
/// [response](crate::failover::ResponseAdapter) adapter for that API.
///
/// A query that is beyond one engine's limits goes to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Engine {
    /// Serply.
    Serply,
    /// Serper. It serves a query with `site:` too, but with at most 10 results.
    Serper,
    /// Brave: up to 400 characters, 50 words and 20 results, in 37 countries.
    Brave,
    /// Tavily: up to 400 characters and 20 results, in most countries.
    Tavily,
    /// Exa.
    Exa,
    /// Perplexity's Search API: up to 20 results.
    Perplexity,
}

impl Engine {
    /// Every engine.
    pub const ALL: [Self; 6] = [
        Self::Serply,
        Self::Serper,
        Self::Brave,
        Self::Tavily,
        Self::Exa,
        Self::Perplexity,
    ];

    /// The name, the base URL and the key's variable.
    fn details(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Serply => ("serply", "https://api.serply.io", "SERPLY_API_KEY"),
            Self::Serper => ("serper", "https://google.serper.dev", "SERPER_API_KEY"),
            Self::Brave => ("brave", "https://api.search.brave.com", "BRAVE_API_KEY"),
            Self::Tavily => ("tavily", "https://api.tavily.com", "TAVILY_API_KEY"),
            Self::Exa => ("exa", "https://api.exa.ai", "EXA_API_KEY"),
            Self::Perplexity => (
                "perplexity",
                "https://api.perplexity.ai",
                "PERPLEXITY_API_KEY",
            ),
        }
    }

    /// Its name in settings and, unless [changed](Provider::name), in reports.
    pub fn name(self) -> &'static str {
        self.details().0
    }

    /// The environment variable that usually holds its key, such as `BRAVE_API_KEY`.
    pub fn key_variable(self) -> &'static str {
        self.details().2
    }

    /// The provider, with this key. `Provider::from(engine)` gives one with none.
    pub fn provider(self, key: impl AsRef<str>) -> Provider {
        let provider = Provider::from(self);
        match self {
            Self::Serply | Self::Serper | Self::Exa => provider.secret_header("x-api-key", key),
            Self::Brave => provider.secret_header("x-subscription-token", key),
            Self::Tavily | Self::Perplexity => provider.bearer(key),
        }
    }

    /// The provider, with the key in [its variable](Self::key_variable).
    ///
    /// # Errors
    ///
    /// If the variable is missing or empty. The error names it.
    pub fn from_env(self) -> Result<Provider, InvalidProvider> {
        self.from_vars(|name| std::env::var(name).ok())
    }

    /// As [`from_env`](Self::from_env), with the variable looked up by `get`.
    ///
    /// # Errors
    ///
    /// If the variable is missing or empty. The error names it.
    pub fn from_vars(
        self,
        get: impl Fn(&str) -> Option<String>,
    ) -> Result<Provider, InvalidProvider> {
        required(self.name(), self.key_variable(), get).map(|key| self.provider(key))
    }
}

impl From<Engine> for Provider {
    fn from(engine: Engine) -> Self {
        let (name, base_url, _) = engine.details();
        Self::new(name, base_url)
            .request_adapter(engine)
            .response_adapter(engine)
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
