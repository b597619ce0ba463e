//! What a request or a response says: verdicts, quotas, endpoints, credentials, tokens and cost.
//!
//! A provider's rate-limit headers are added in `reading/families.rs`, and its errors in
//! `reading/rules/table.rs`.

pub(crate) mod account;
#[cfg(feature = "client")]
pub(crate) mod client_error;
pub(crate) mod credentials;
pub(crate) mod endpoint;
pub(crate) mod form;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(fuzzing), expect(unreachable_pub))]
pub mod fuzzing;
pub(crate) mod json_edit;
pub(crate) mod price;
pub mod reading;
pub(crate) mod session;
pub(crate) mod streaming;
pub mod tokens;
