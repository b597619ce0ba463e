//! Tower middleware for programs that call rate-limited HTTP APIs.

pub mod advice;
pub mod budget;
#[cfg(feature = "cache")]
pub mod cache;
#[cfg(any(feature = "reqwest", feature = "tonic"))]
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

mod allowance;
mod body;
mod call;
#[cfg(feature = "client")]
mod client;
mod clock;
#[cfg(any(feature = "proxy", feature = "redis"))]
mod digest;
mod endpoint;
mod gate;
mod identity;
mod ledger;
mod money;
mod presets;
mod priority;
mod profile;
mod quota;
mod report;
mod stack;
mod step;
mod table;
#[cfg(test)]
mod testing;
mod transport;

pub use advice::{Advice, tool_result};
pub use body::{Body, BodyError};
pub use budget::BudgetLayer;
#[cfg(feature = "cache")]
pub use cache::DedupeCacheLayer;
pub use call::{CallOptions, Freshness};
#[cfg(feature = "client")]
pub use client::HttpClient;
pub use concurrency::{ConcurrencyLimit, ConcurrencyLimitLayer};
pub use failover::{Provider, ProviderFailoverLayer};
#[cfg(feature = "redis")]
pub use fleet::Fleet;
pub use ledger::{Budget, BudgetLimits, Spending};
pub use money::{InvalidMoney, Money, Price};
pub use monitor::Monitor;
pub use presets::Preset;
pub use priority::Priority;
pub use profile::{Category, Profile};
pub use rate::RateHeaderLayer;
pub use reading::Verdict;
pub use report::{Attempt, Report, Source};
pub use retry::ClassifiedRetryLayer;
#[cfg(feature = "serving")]
pub use serving::CallerQuotaLayer;
pub use stack::{Leeway, LeewayLayer};
pub use step::ResponseFuture;
