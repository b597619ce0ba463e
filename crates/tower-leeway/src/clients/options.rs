//! Turns a client's own settings into the options of a call.

use std::time::Duration;

use http::Extensions;

use crate::call::CallOptions;

/// Adds `defaults` beneath the options that the request already has.
#[cfg(feature = "reqwest")]
pub(super) fn add_options(extensions: &mut Extensions, defaults: &CallOptions) {
    let own = extensions.remove::<CallOptions>().unwrap_or_default();
    extensions.insert(own.over(Some(defaults)));
}

/// Makes a client's timeout for one request the deadline of the whole call, unless the call's options
/// have a shorter one. It takes the place of a layer's or a category's deadline.
pub(super) fn limit_time(extensions: &mut Extensions, timeout: Duration) {
    let own = extensions.remove::<CallOptions>().unwrap_or_default();
    let chosen = own
        .limits
        .deadline
        .or_else(|| CallOptions::scoped()?.limits.deadline);
    extensions.insert(own.deadline(chosen.map_or(timeout, |chosen| chosen.min(timeout))));
}
