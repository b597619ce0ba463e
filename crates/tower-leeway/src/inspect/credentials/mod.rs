//! Which headers, query parameters and fields carry credentials. The names are all in [`names`].

pub(crate) mod names;
pub(crate) mod shape;

#[cfg(test)]
mod tests;

use http::request::Parts;
use http::{HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use super::endpoint::{PathKind, asks_a_model};
use crate::util::url::{name_of, value_of};
use shape::{MIN_KEY_BYTES, looks_random};

/// Whether the header says which account the request is for.
pub(crate) fn is_credential(name: &HeaderName, value: &HeaderValue) -> bool {
    let name = name.as_str();
    // Nearly every request has one of the usual headers, which spares it the search for words.
    value.is_sensitive()
        || names::KEY_HEADERS.contains(&name)
        || names::ACCOUNT_HEADERS.contains(&name)
        || names_a_secret(name)
}

/// Whether a `name=value` pair of the request's query is certainly a credential. Only such a pair
/// tells one account from another, or may be left out of a request.
pub(crate) fn is_credential_parameter(head: &Parts, pair: &str) -> bool {
    let name = name_of(pair);
    // `key` is how Gemini takes its key, and ordinary data at many other APIs.
    let is_for_a_model = || {
        let path = PathKind::of(head.uri.path());
        asks_a_model(head) && (path.is_unmistakable || path.is_at_root)
    };
    is_one_of(name, names::CREDENTIAL_PARAMETERS) || (is_one_of(name, &["key"]) && is_for_a_model())
}

/// Whether a field of a JSON body holds a credential, so that the request must stay with its provider.
pub(crate) fn is_credential_field(name: &[u8]) -> bool {
    let lists = [
        &names::KEY_HEADERS[..],
        names::CREDENTIAL_PARAMETERS,
        names::CREDENTIAL_FIELDS,
    ];
    (lists.into_iter().flatten()).any(|other| name.eq_ignore_ascii_case(other.as_bytes()))
}

/// Whether the name of a pair suggests a credential, which is reason enough to hide its value.
pub(crate) fn is_secret_parameter(pair: &str) -> bool {
    let name = name_of(pair);
    names_a_secret(name) || is_one_of(name, names::SECRET_PARAMETERS)
}

/// Whether a pair may be a secret and may as well be data: a `projectKey`, a signature, or a value
/// that looks like a key under any name. It can neither be left out of a request nor be shown to
/// another provider.
pub(crate) fn is_doubtful_parameter(pair: &str) -> bool {
    let (name, value) = (name_of(pair), value_of(pair));
    let is_known = || {
        is_secret_parameter(pair) || is_one_of(name, names::SEARCH_PARAMETERS) || is_harmless(name)
    };
    has_doubtful_name(pair) || (looks_random(percent_decode_str(value)) && !is_known())
}

/// Whether the pair is [doubtful](is_doubtful_parameter) because of its name. An ordinary id, which is
/// doubtful only for its value, is not.
pub(crate) fn has_doubtful_name(pair: &str) -> bool {
    let (name, value) = (name_of(pair), value_of(pair));
    if is_one_of(name, names::DOUBTFUL_PARAMETERS) || has_one_of(name, &["signature"]) {
        return true;
    }
    if is_secret_parameter(pair) {
        let is_confirmed =
            is_one_of(name, &["key", "token"]) || has_one_of(name, names::CONFIRMING_WORDS);
        return names_a_secret(name) && !is_confirmed;
    }
    let bytes = || percent_decode_str(value);
    let is_one_word = || {
        bytes().any(|byte| byte.is_ascii_alphabetic())
            && !(value.contains('+') || bytes().any(|byte| byte == b' '))
    };
    value.len() >= MIN_KEY_BYTES && is_one_of(name, names::AMBIGUOUS_PARAMETERS) && is_one_word()
}

/// Whether a header or parameter holds the id of an account or an app, which its data may hold too.
#[cfg(feature = "config")]
pub(crate) fn names_an_id(name: &str) -> bool {
    let last_word = name.rsplit(['-', '_']).next().unwrap_or_default();
    is_one_of(last_word, names::ID_WORDS)
}

fn names_a_secret(name: &str) -> bool {
    let ends_with = |word: &&str| {
        let start = name.len().checked_sub(word.len());
        start.is_some_and(|start| name.as_bytes()[start..].eq_ignore_ascii_case(word.as_bytes()))
    };
    names::SECRET_ENDINGS.iter().any(ends_with) && !is_harmless(name)
}

/// Whether a whole word of the name says that it is data, and no later word says otherwise. So
/// `nextPageToken` is harmless, and `pagerduty_token` and `page_access_token` are not.
fn is_harmless(name: &str) -> bool {
    let is_one_word = |one: &u8, next: &u8| {
        one.is_ascii_alphabetic()
            && next.is_ascii_alphabetic()
            && !(one.is_ascii_lowercase() && next.is_ascii_uppercase())
    };
    let is_confirming = |word| without_one_of(word, names::CONFIRMING_WORDS).is_some();
    let mut words = name.as_bytes().chunk_by(is_one_word).rev();
    (words.find(|word| is_harmless_word(word) || is_confirming(word))).is_some_and(is_harmless_word)
        || has_one_of(name, names::LISTING_TOKENS)
}

/// Words may run together, as in `nextpagetoken`.
fn is_harmless_word(word: &[u8]) -> bool {
    let rests = std::iter::successors(Some(word), |rest| {
        without_one_of(rest, names::HARMLESS_WORDS)
    });
    let rest = rests.skip(1).last();
    rest.is_some_and(|rest| rest.is_empty() || without_one_of(rest, &["token", "key"]) == Some(b""))
}

/// The rest of `text`, if it begins with one of the words.
fn without_one_of<'a>(text: &'a [u8], words: &[&str]) -> Option<&'a [u8]> {
    words.iter().find_map(|word| {
        let (start, rest) = text.split_at_checked(word.len())?;
        start.eq_ignore_ascii_case(word.as_bytes()).then_some(rest)
    })
}

fn is_one_of(name: &str, names: &[&str]) -> bool {
    names.iter().any(|other| name.eq_ignore_ascii_case(other))
}

fn has_one_of(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| {
        let mut windows = name.as_bytes().windows(word.len());
        windows.any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
    })
}
