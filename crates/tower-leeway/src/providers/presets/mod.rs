//! Providers that are ready to use.

mod chat;
mod table;

#[cfg(test)]
mod tests;

use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};

use self::table::{Host, Row, TABLE};
use crate::inspect::endpoint::Format;
use crate::layers::failover::{InvalidProvider, Provider, Quirks};

/// A language-model API whose address, credential header and endpoints are known.
///
/// One OpenAI-style conversation works at all of them, tool calls included, given a model name for
/// each. A call to an endpoint that one lacks is [translated](Provider::support) or goes to the others.
///
/// ```
/// use tower_leeway::{LeewayLayer, Preset, Profile, Provider, ProviderFailoverLayer};
///
/// # let (openai_key, azure_key, anthropic_key) = ("one", "two", "three");
/// let failover = ProviderFailoverLayer::new([
///     Preset::OpenAi.provider(openai_key),
///     Preset::Azure.provider(azure_key).base_url("https://mine.openai.azure.com").model("main"),
///     Preset::Anthropic.provider(anthropic_key).model("claude-sonnet-4-5"),
///     Provider::from(Preset::Compatible).base_url("http://localhost:11434/v1").model("qwen3"),
/// ])?;
/// let stack = LeewayLayer::new(Profile::Llm).failover(failover);
/// # Ok::<_, tower_leeway::failover::InvalidProvider>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Preset {
    /// OpenAI.
    OpenAi,
    /// Azure OpenAI's v1 API. It needs the resource's URL, and the model is a deployment's name.
    Azure,
    /// Anthropic: its own `/messages`, and its OpenAI-compatible `/chat/completions`.
    Anthropic,
    /// Groq.
    Groq,
    /// OpenRouter.
    OpenRouter,
    /// Mistral.
    Mistral,
    /// Gemini's OpenAI-compatible API.
    Gemini,
    /// DeepSeek.
    DeepSeek,
    /// xAI.
    Xai,
    /// Together.
    Together,
    /// Cerebras.
    Cerebras,
    /// Fireworks.
    Fireworks,
    /// Ollama, by default on this machine.
    Ollama,
    /// vLLM, by default on this machine.
    Vllm,
    /// llama.cpp's server, by default on this machine.
    #[serde(rename = "llama_cpp", alias = "llama.cpp", alias = "llamacpp")]
    LlamaCpp,
    /// Any other server that speaks OpenAI's API. It needs a base URL.
    #[serde(rename = "openai_compatible")]
    Compatible,
}

impl Preset {
    /// Every preset.
    pub const ALL: [Self; TABLE.len()] = {
        let (mut all, mut index) = ([Self::OpenAi; TABLE.len()], 0);
        while index < TABLE.len() {
            all[index] = TABLE[index].preset;
            assert!(
                all[index] as usize == index,
                "the table must be in the order of the variants"
            );
            index += 1;
        }
        all
    };

    fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    /// Its name in settings and, unless [changed](Provider::name), in reports.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// The environment variable that usually holds its key, such as `OPENAI_API_KEY`.
    pub fn key_variable(self) -> &'static str {
        self.row().key_variable
    }

    /// Whether it is a hosted service, which always needs a key. A server of your own may not.
    pub fn needs_key(self) -> bool {
        self != Self::Compatible && !matches!(self.row().host, Host::Local(_))
    }

    /// The provider, with this key. `Provider::from(preset)` gives one with none.
    pub fn provider(self, key: impl AsRef<str>) -> Provider {
        match self.row().key_header {
            Some(header) => Provider::from(self).secret_header(header, key),
            None => Provider::from(self).bearer(key),
        }
    }

    /// The provider, with the key in [its variable](Self::key_variable). Azure also reads
    /// `AZURE_OPENAI_ENDPOINT`, and a compatible server `OPENAI_COMPATIBLE_BASE_URL`. That server,
    /// Ollama, vLLM and llama.cpp do without a key if theirs is not set.
    ///
    /// `OPENAI_BASE_URL` and its like are not read: they often name a proxy that runs this stack.
    ///
    /// # Errors
    ///
    /// If a variable is missing or empty. The error names it.
    pub fn from_env(self) -> Result<Provider, InvalidProvider> {
        self.from_vars(|name| std::env::var(name).ok())
    }

    /// As [`from_env`](Self::from_env), with the variables looked up by `get`.
    ///
    /// # Errors
    ///
    /// If a variable is missing or empty. The error names it.
    pub fn from_vars(
        self,
        get: impl Fn(&str) -> Option<String>,
    ) -> Result<Provider, InvalidProvider> {
        let row = self.row();
        let provider = match required(row.name, row.key_variable, &get) {
            Err(_) if !self.needs_key() => self.into(),
            key => self.provider(key?),
        };
        Ok(match row.host {
            Host::Hosted(_) | Host::Local(_) => provider,
            Host::InVariable(variable) => provider.base_url(required(row.name, variable, &get)?),
        })
    }
}

impl Quirks for Row {
    fn base_path(&self) -> &'static str {
        self.base_path
    }

    fn needs_max_completion_tokens(&self) -> bool {
        self.needs_max_completion_tokens
    }

    fn signs_chat_replies(&self) -> bool {
        self.signs_chat_replies
    }

    fn adjust(&self, path: &str, headers: &mut HeaderMap, body: &mut Option<Bytes>) {
        for (name, value) in self.default_headers {
            headers
                .entry(*name)
                .or_insert(HeaderValue::from_static(value));
        }
        if let Some(body) = body
            .as_mut()
            .filter(|_| Format::of(path) == Some(Format::Chat))
            && let Some(reworded) = self.chat.reword(body)
        {
            *body = reworded.into();
        }
    }
}

impl From<Preset> for Provider {
    fn from(preset: Preset) -> Self {
        let row = preset.row();
        let endpoints = row.endpoints.iter().chain([&"chat/completions"]);
        let provider = Self::without_url(row.name.into(), Some(row)).endpoints(endpoints);
        match row.host {
            Host::Hosted(origin) | Host::Local(origin) => provider.base_url(origin),
            Host::InVariable(_) => provider,
        }
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The value of a variable that `provider` cannot do without.
pub(crate) fn required(
    provider: &str,
    variable: &str,
    get: impl Fn(&str) -> Option<String>,
) -> Result<String, InvalidProvider> {
    let state = match get(variable) {
        Some(value) if !value.trim().is_empty() => return Ok(value),
        Some(_) => "is empty",
        None => "is not set",
    };
    let mistake = format!("the environment variable {variable} {state}");
    Err(InvalidProvider::new(provider.into(), mistake))
}
