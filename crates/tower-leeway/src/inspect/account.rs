//! Whose request it is, without keeping its secrets.

use std::hash::Hasher;

use http::request::Parts;

use super::credentials::names::ACCOUNT_HEADERS;
use super::credentials::{is_credential, is_credential_parameter};
use crate::util::hash::hash_field;
use crate::util::url::pairs;

/// The request extension that stands for credentials which a client adds beneath the layers.
#[derive(Clone, Hash)]
#[cfg_attr(not(feature = "reqwest-middleware"), allow(dead_code))]
pub(crate) enum Sender {
    /// A client that adds the same ones to every request.
    Client(u64),
    /// An account that the user named.
    Account(std::sync::Arc<str>),
    /// They may differ from one request to the next, so no reply can be shared.
    Unknown(u64),
}

#[cfg(feature = "reqwest")]
impl Sender {
    pub(crate) fn next_id() -> u64 {
        use std::sync::LazyLock;
        use std::sync::atomic::{AtomicU64, Ordering};
        // From a random start, so that processes which share a cache never mistake one another's.
        static NEXT: LazyLock<AtomicU64> =
            LazyLock::new(|| AtomicU64::new(crate::util::hash::random()));
        NEXT.fetch_add(1, Ordering::Relaxed)
    }
}

/// The request extension that marks an attempt at a provider which the caller did not address.
/// The caller's client must add nothing to it.
#[derive(Clone)]
pub(crate) struct Rerouted;

/// Whether the request has a credential in its headers or its query.
#[cfg(feature = "cache")]
pub(crate) fn shows_credential(head: &Parts) -> bool {
    let mut headers = head.headers.iter();
    headers.any(|(name, value)| is_credential(name, value) && is_key(name.as_str()))
        || pairs(head.uri.query()).any(|pair| is_credential_parameter(head, pair))
}

/// Feeds `hasher` the request's credentials, in a form that does not depend on the order of its
/// headers.
pub(crate) fn hash_credentials(head: &Parts, hasher: &mut impl Hasher) {
    let mut credentials: smallvec::SmallVec<[_; 4]> = head
        .headers
        .iter()
        .filter(|(name, value)| is_credential(name, value))
        .map(|(name, value)| (name.as_str(), lasting_part(value.as_bytes())))
        .collect();
    credentials.sort_unstable();
    for (name, value) in &credentials {
        hash_field(name, hasher);
        hash_field(value, hasher);
    }
    // No header has an empty name, so this ends them.
    hash_field("", hasher);
    let mut has_credential = (credentials.iter()).any(|(name, _)| is_key(name));
    for pair in pairs(head.uri.query()).filter(|pair| is_credential_parameter(head, pair)) {
        hash_field(pair, hasher);
        has_credential = true;
    }
    hash_field("", hasher);
    let sender = if has_credential {
        None
    } else {
        head.extensions.get::<Sender>()
    };
    match sender {
        Some(Sender::Client(id) | Sender::Unknown(id)) => {
            hasher.write(&[1]);
            hash_field(id.to_le_bytes(), hasher);
        }
        Some(Sender::Account(name)) => hash_name(name, hasher),
        None => hasher.write(&[0]),
    }
}

/// A header that names a project is no key, so something beneath the layers may still add one.
fn is_key(credential_header: &str) -> bool {
    !ACCOUNT_HEADERS.contains(&credential_header)
}

/// An AWS signature differs for every request; only the key's id, before the first `/`, lasts.
fn lasting_part(value: &[u8]) -> &[u8] {
    if value.starts_with(b"AWS4-") {
        value.split(|&byte| byte == b'/').next().unwrap_or(value)
    } else {
        value
    }
}

/// Feeds `hasher` a named account, as [`hash_credentials`] does for a client that names its own.
pub(crate) fn hash_account_name(name: &str, hasher: &mut impl Hasher) {
    hash_field("", hasher);
    hash_field("", hasher);
    hash_name(name, hasher);
}

fn hash_name(name: &str, hasher: &mut impl Hasher) {
    hasher.write(&[2]);
    hash_field(name, hasher);
}

#[cfg(test)]
mod tests;
