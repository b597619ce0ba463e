//! Tower middleware for programs that call rate-limited HTTP APIs, above all AI agents calling LLM
//! and search providers.
//!
//! Told no limits, it learns each quota from the responses and paces to it. When a call cannot be
//! served, it says so in [words that a model acts on](advice).
//!
//! ```no_run
//! use tower::{Layer, ServiceExt};
//! use tower_leeway::{Body, Budget, HttpClient, LeewayLayer, Profile, tool_result};
//!
//! # async fn run() -> Result<(), tower::BoxError> {
//! let client = LeewayLayer::new(Profile::Search).layer(HttpClient::new()?);
//!
//! let request = http::Request::get("https://api.example.com/search?q=tower").body(Body::empty())?;
//! let outcome = Budget::calls(25).scope(client.oneshot(request)).await;
//! println!("{}", tool_result(outcome, "The search failed.").await.text);
//! # Ok(()) }
//! ```
//!
//! # Layers
//!
//! Each works alone, on any `Service<http::Request<B>>`, and they stack in any order.
//! [`LeewayLayer`] is all of them in this one, outermost first:
//!
//! | Layer | Job |
//! |---|---|
//! | [`cache`] | One upstream call for identical requests, and a cache bounded in bytes |
//! | [`retry`] | Sends again what can succeed and is safe to repeat |
//! | [`failover`] | Chooses the provider, and keeps a breaker for each |
//! | [`budget`] | Caps one agent run in calls, tokens and money |
//! | [`rate`] | Learns quotas from responses, and paces by priority |
//! | [`concurrency`] | Caps calls in flight |
//!
//! A layer keeps the request's body type and the inner error type, and responds with [`Body`]. A
//! refusal is a response too. [`CallOptions`] go in with a call, and a [`Report`] comes out with it.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `cache` (default) | [`DedupeCacheLayer`] |
//! | `ceilings` (default) | Configured limits for [`RateHeaderLayer`] |
//! | `client` (default) | [`HttpClient`]: hyper with rustls and decompression |
//! | `hyper-util` | Knows the connect errors of a hyper client of your own |
//! | `reqwest`, `reqwest-middleware`, `async-openai`, `rig`, `tonic` | The stack under each of these, in `clients` |
//! | `search` | One typed search over six engines |
//! | `serving` | A quota for a service's own callers |
//! | `redis` | State shared between processes, in `fleet` |
//! | `metrics`, `prometheus` | The [`Monitor`]'s figures in those forms |
//! | `config`, `proxy` | Stacks from a TOML file; options and reports as headers |
//! | `tiktoken` | Exact token counts |

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod advice;
pub mod budget;
#[cfg(feature = "cache")]
pub mod cache;
#[cfg(any(feature = "client", feature = "reqwest", feature = "tonic"))]
pub mod clients;
pub mod concurrency;
#[cfg(feature = "config")]
pub mod config;
pub mod failover;
#[cfg(feature = "redis")]
pub mod fleet;
pub mod monitor;
#[cfg(feature = "proxy")]
pub mod proxy;
pub mod rate;
pub mod reading;
pub mod retry;
#[cfg(feature = "search")]
pub mod search;
#[cfg(feature = "serving")]
pub mod serving;
pub mod tokens;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;

mod body;
mod call;
#[cfg(feature = "ceilings")]
mod ceiling;
mod clock;
mod endpoint;
mod gate;
mod identity;
mod presets;
mod quota;
mod report;
mod spending;
mod stack;
mod step;
mod table;
#[cfg(test)]
mod testing;

pub use advice::{Advice, tool_result};
pub use body::{Body, BodyError};
pub use budget::BudgetLayer;
#[cfg(feature = "cache")]
pub use cache::DedupeCacheLayer;
pub use call::{CallOptions, Category, Freshness, Priority, Profile};
#[cfg(feature = "client")]
pub use clients::HttpClient;
pub use concurrency::{ConcurrencyLimit, ConcurrencyLimitLayer};
pub use failover::{Provider, ProviderFailoverLayer};
#[cfg(feature = "redis")]
pub use fleet::Fleet;
pub use monitor::Monitor;
pub use presets::Preset;
pub use rate::RateHeaderLayer;
pub use reading::Verdict;
pub use report::{Attempt, Report, Source};
pub use retry::ClassifiedRetryLayer;
#[cfg(feature = "serving")]
pub use serving::CallerQuotaLayer;
pub use spending::{Budget, BudgetLimits, InvalidMoney, Money, Price, Spending};
pub use stack::{Leeway, LeewayLayer};
pub use step::ResponseFuture;
