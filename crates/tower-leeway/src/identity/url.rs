//! The parts of a URL.

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub(crate) fn same_origin(one: &Uri, other: &Uri) -> bool {
    let (Some(a), Some(b)) = (one.authority(), other.authority()) else {
        return false;
    };
    let means_the_same = || a.host().eq_ignore_ascii_case(b.host()) && port(one) == port(other);
    one.scheme() == other.scheme() && (a.as_str() == b.as_str() || means_the_same())
}

/// The host and port, for people to read. Any `user:password@` is left out.
pub(crate) fn host_label(uri: &Uri) -> &str {
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let start = memchr::memrchr(b'@', authority.as_bytes()).map_or(0, |at| at + 1);
    &authority[start..]
}

/// The path of a base URL, to which another can be appended.
pub(crate) fn base_path(base: &Uri) -> &str {
    base.path().trim_end_matches('/')
}

fn port(uri: &Uri) -> u16 {
    match (uri.port_u16(), uri.scheme_str()) {
        (Some(port), _) => port,
        (None, Some("https")) => 443,
        (None, _) => 80,
    }
}

/// The `name=value` pairs of a query, still encoded.
pub(crate) fn pairs(query: Option<&str>) -> impl Iterator<Item = &str> + Clone {
    query
        .into_iter()
        .flat_map(|query| query.split('&'))
        .filter(|pair| !pair.is_empty())
}

pub(crate) fn name_of(pair: &str) -> &str {
    pair.split('=').next().unwrap_or_default()
}

/// All of the pair, if it has no `=`.
pub(crate) fn value_of(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(_, value)| value)
}

/// A query's value as it is written there, and as it reads.
#[cfg(feature = "config")]
pub(crate) fn spellings(value: &str) -> [String; 2] {
    let decoded = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
    [value.to_owned(), decoded.into_owned()]
}

/// Makes any text safe as one path segment or one query value.
pub(crate) fn escape(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(text, RESERVED)
}
