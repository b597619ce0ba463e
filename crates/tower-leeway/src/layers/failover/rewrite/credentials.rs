//! Keeps the caller's credentials, and one provider's, from reaching another.

use http::header::COOKIE;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::call::frame::Outgoing;
use crate::inspect::credentials::{
    is_credential, is_credential_parameter, is_doubtful_parameter, is_secret_parameter,
};
use crate::layers::failover::provider::Provider;
use crate::util::url::{name_of, pairs, same_origin};

/// The headers that follow a request to another origin. A credential can travel under any name,
/// so all others stay behind.
const PORTABLE: &[&str] = &[
    "accept",
    "accept-encoding",
    "accept-language",
    "anthropic-beta",
    "anthropic-version",
    "cache-control",
    "content-encoding",
    "content-language",
    "content-length",
    "content-type",
    "grpc-accept-encoding",
    "grpc-encoding",
    "grpc-timeout",
    "idempotency-key",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "if-unmodified-since",
    "openai-beta",
    "range",
    "te",
    "traceparent",
    "user-agent",
];

/// Removes from `headers` those of the request that `provider` must not get.
pub(super) fn remove_private_headers(
    headers: &mut HeaderMap,
    request: &Outgoing,
    home: &Provider,
    provider: &Provider,
) {
    for (name, value) in &request.head.headers {
        if !may_forward(name, value, home, provider) {
            headers.remove(name);
        }
    }
}

/// Whether a pair of the query is left out for a provider that does not use the caller's credentials.
pub(super) fn is_private_pair(
    request: &Outgoing,
    pair: &str,
    home: &Provider,
    is_home: bool,
) -> bool {
    // At the home a key in the query may be data, unless the call is to a language model.
    let replaces_keys = !is_home || request.is_inference();
    sets(home, pair) || (replaces_keys && is_credential_parameter(&request.head, pair))
}

/// Whether a header of a request for `home` may go to `provider`, which does not use the caller's credentials.
fn may_forward(
    name: &HeaderName,
    value: &HeaderValue,
    home: &Provider,
    provider: &Provider,
) -> bool {
    let is_secret = is_credential(name, value) || name == COOKIE;
    let is_same_origin =
        same_origin(&provider.base, &home.base) && !home.headers.contains_key(name);
    provider.forwarded.contains(name)
        || (!is_secret && (is_same_origin || PORTABLE.contains(&name.as_str())))
}

/// Whether the provider has its own value for the pair's name.
pub(super) fn sets(provider: &Provider, pair: &str) -> bool {
    provider
        .own_pairs()
        .any(|own| name_of(own) == name_of(pair))
}

/// Whether the query has a part that only `home` may see, and that the request cannot do without.
pub(in crate::layers::failover) fn has_private_query(request: &Outgoing, home: &Provider) -> bool {
    let may_be_secret = |pair: &&str| is_doubtful_parameter(pair) || is_secret_parameter(pair);
    pairs(request.head.uri.query())
        .filter(may_be_secret)
        .any(|pair| !sets(home, pair) && !is_credential_parameter(&request.head, pair))
}
