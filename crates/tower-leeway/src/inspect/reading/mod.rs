//! What a response says about the call and about the quota.
//!
//! The status alone misleads: spent credit arrives as 400, 401, 402 or 429, and a rate limit as 403
//! or inside a 200. A [`Reader`] gives each response one [`Verdict`], with the wait that it asks for
//! and the quotas that it reports. A value that cannot be used is ignored.

mod dialect;
mod error_body;
mod events;
mod families;
mod framing;
mod headers;
mod ietf;
mod integrity;
pub(crate) mod json;
mod quotas;
mod reader;
mod rules;
mod stream_state;
pub(crate) mod transport;
mod values;
mod verdict;

pub use dialect::Dialect;
pub(crate) use events::EventScanner;
#[cfg(feature = "proxy")]
pub(crate) use events::is_error_event;
pub(crate) use framing::EventFramer;
pub(crate) use headers::{is_encoded, is_event_stream, is_json};
pub(crate) use integrity::{Expected, JsonNesting};
pub use reader::{Reader, Reply};
pub(crate) use stream_state::StreamFormat;
pub use values::ResetFormat;
pub use verdict::{ErrorKind, QuotaReport, Reading, Refill, Unit, Verdict};

#[cfg(test)]
mod tests;
