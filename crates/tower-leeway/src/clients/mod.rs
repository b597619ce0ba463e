//! The stack under the HTTP clients and SDKs that you already use.
//!
//! | You use | Feature | Start at |
//! |---|---|---|
//! | reqwest | `reqwest` | `ReqwestClient::new` |
//! | reqwest-middleware | `reqwest-middleware` | `LeewayMiddleware::new` |
//! | async-openai | `async-openai` | `ReqwestClient::openai` |
//! | rig | `rig` | `ReqwestClient`, which rig's `with_http` takes |
//! | tonic | `tonic` | `GrpcChannel::new` |
//!
//! hyper's client is already a tower service, so the layers go straight on it.

#[cfg(feature = "reqwest-middleware")]
mod middleware;
#[cfg(feature = "async-openai")]
mod openai;
#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "rig")]
mod rig;
#[cfg(any(feature = "async-openai", feature = "rig"))]
mod sdk;
#[cfg(feature = "tonic")]
mod tonic;

#[cfg(feature = "reqwest")]
pub use self::reqwest::{RequestBuilder, ReqwestClient, ReqwestTransport, same_origin_redirects};
#[cfg(feature = "tonic")]
pub use self::tonic::GrpcChannel;
#[cfg(feature = "reqwest-middleware")]
pub use middleware::{ForeignRedirect, LeewayMiddleware};
#[cfg(feature = "async-openai")]
pub use openai::{OpenAiClient, OpenAiService};
#[cfg(any(feature = "async-openai", feature = "rig"))]
pub use sdk::SendError;

use std::time::Duration;

use http::Extensions;

use crate::CallOptions;

/// Adds `defaults` beneath the options that the request already has.
#[cfg(feature = "reqwest")]
fn add_options(extensions: &mut Extensions, defaults: &CallOptions) {
    let own = extensions.remove::<CallOptions>().unwrap_or_default();
    extensions.insert(own.over(Some(defaults)));
}

/// Makes a client's timeout for one request the deadline of the whole call, unless that is sooner.
fn limit_time(extensions: &mut Extensions, timeout: Duration) {
    let own = extensions.remove::<CallOptions>().unwrap_or_default();
    let chosen = (own.limits.deadline).or_else(|| CallOptions::scoped()?.limits.deadline);
    extensions.insert(own.deadline(chosen.map_or(timeout, |chosen| chosen.min(timeout))));
}
