//! Who a request is from and where it goes, without keeping its secrets.

mod credentials;
#[cfg(any(feature = "proxy", feature = "redis"))]
mod digest;
mod url;

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::LazyLock;

use foldhash::SharedSeed;
use foldhash::quality::{FoldHasher, SeedableRandomState};
use http::Uri;
use http::request::Parts;

#[cfg(feature = "reqwest")]
pub(crate) use credentials::has_doubtful_name;
pub(crate) use credentials::{is_credential, is_doubtful_parameter, is_secret_parameter};
#[cfg(any(feature = "proxy", feature = "redis"))]
pub(crate) use digest::Digest;
#[cfg(feature = "config")]
pub(crate) use url::spellings;
pub(crate) use url::{base_path, escape, host_label, name_of, pairs, same_origin, value_of};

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
        use std::sync::atomic::{AtomicU64, Ordering};
        // From a random start, so that processes which share a cache never mistake one another's.
        static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(random()));
        NEXT.fetch_add(1, Ordering::Relaxed)
    }
}

/// The request extension that marks an attempt at a provider which the caller did not address.
/// The caller's client must add nothing to it.
#[derive(Clone)]
pub(crate) struct Rerouted;

/// Whether the request carries a credential, or the name that the user gave to a hidden one.
#[cfg(all(feature = "redis", feature = "cache"))]
pub(crate) fn names_its_account(head: &Parts) -> bool {
    let mut headers = head.headers.iter();
    headers.any(|(name, value)| is_credential(name, value))
        || pairs(head.uri.query()).any(is_secret_parameter)
        || matches!(head.extensions.get(), Some(Sender::Account(_)))
}

/// Feeds `hasher` some bytes, in a form that reads only one way and is the same in every build.
pub(crate) fn hash_field(field: impl AsRef<[u8]>, hasher: &mut impl Hasher) {
    let field = field.as_ref();
    hasher.write(&(field.len() as u64).to_le_bytes());
    hasher.write(field);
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
    let mut has_credential = !credentials.is_empty();
    for pair in pairs(head.uri.query()).filter(|pair| is_secret_parameter(pair)) {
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
        Some(Sender::Account(name)) => {
            hasher.write(&[2]);
            hash_field(&**name, hasher);
        }
        None => hasher.write(&[0]),
    }
}

/// An AWS signature differs for every request; only the key's id, before the first `/`, lasts.
fn lasting_part(value: &[u8]) -> &[u8] {
    if value.starts_with(b"AWS4-") {
        value.split(|&byte| byte == b'/').next().unwrap_or(value)
    } else {
        value
    }
}

pub(crate) fn hash_origin(uri: &Uri, hasher: &mut impl Hasher) {
    hash_field(uri.scheme_str().unwrap_or_default(), hasher);
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    hash_field(authority, hasher);
}

pub(crate) fn origin_key(uri: &Uri) -> u64 {
    fingerprint(|hasher| hash_origin(uri, hasher))
}

/// A key for in-process maps. Its seed is secret, so a peer cannot aim for a collision.
pub(crate) fn fingerprint(feed: impl FnOnce(&mut FoldHasher<'static>)) -> u64 {
    static SEED: LazyLock<SeedableRandomState> = LazyLock::new(|| {
        static SHARED: LazyLock<SharedSeed> = LazyLock::new(|| SharedSeed::from_u64(random()));
        SeedableRandomState::with_seed(random(), &SHARED)
    });
    let mut hasher = SEED.build_hasher();
    feed(&mut hasher);
    hasher.finish()
}

/// From the operating system's randomness, which foldhash's own seeds are not.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(uri: &str, headers: &[(&str, &str)]) -> u64 {
        let mut request = http::Request::get(uri);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let (head, ()) = request.body(()).unwrap().into_parts();
        fingerprint(|hasher| {
            hash_origin(&head.uri, hasher);
            hash_credentials(&head, hasher);
        })
    }

    #[test]
    fn accounts_differ_by_origin_and_credential() {
        let one = account("http://a/x", &[("x-api-key", "1")]);
        assert_ne!(one, account("http://a/x", &[("x-api-key", "2")]));
        assert_ne!(one, account("http://b/x", &[("x-api-key", "1")]));
        assert_ne!(
            account("http://a/?key=1", &[]),
            account("http://a/?key=2", &[])
        );
    }

    #[test]
    fn what_changes_per_request_leaves_the_account_alone() {
        let signed = |signature| [("authorization", signature), ("idempotency-key", signature)];
        assert_eq!(
            account(
                "http://a/x?pageToken=1",
                &signed("AWS4-HMAC-SHA256 Credential=ID/1")
            ),
            account(
                "http://a/y?pageToken=2",
                &signed("AWS4-HMAC-SHA256 Credential=ID/2")
            ),
        );
    }

    #[test]
    fn a_place_in_a_listing_is_no_credential() {
        let plain = account("http://a/x", &[]);
        for name in ["syncToken", "$skiptoken", "$deltatoken", "cursor_token"] {
            assert_eq!(account(&format!("http://a/x?{name}=1"), &[]), plain);
        }
        assert_eq!(account("http://a/x", &[("x-partition-key", "p")]), plain);
    }

    #[test]
    fn the_label_has_no_password() {
        assert_eq!(host_label(&Uri::from_static("http://me:pw@a:81/x")), "a:81");
    }
}
