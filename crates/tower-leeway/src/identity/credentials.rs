//! Which headers and query parameters carry credentials.

use http::{HeaderName, HeaderValue};

use super::name_of;

/// The last word of a header or parameter that carries a credential.
const SECRET_ENDINGS: &[&str] = &[
    "key",
    "token",
    "secret",
    "password",
    "auth",
    "authorization",
    "credential",
    "credentials",
];
/// Words that mark a name with such an ending as something else.
const HARMLESS_WORDS: &[&str] = &[
    "idempotency",
    "page",
    "continuation",
    "cursor",
    "deltatoken",
    "skiptoken",
    "synctoken",
    "sync_token",
    "partition",
    "next",
    "sort",
    "websocket",
];

fn contains_ignoring_case(name: &[u8], word: &str) -> bool {
    name.windows(word.len())
        .any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}

fn names_a_secret(name: &str) -> bool {
    let name = name.as_bytes();
    let ends_with = |word: &&str| {
        let start = name.len().checked_sub(word.len());
        start.is_some_and(|start| name[start..].eq_ignore_ascii_case(word.as_bytes()))
    };
    SECRET_ENDINGS.iter().any(ends_with)
        && !HARMLESS_WORDS
            .iter()
            .any(|word| contains_ignoring_case(name, word))
}

/// Whether the header says which account the request is for.
pub(crate) fn is_credential(name: &HeaderName, value: &HeaderValue) -> bool {
    let name = name.as_str();
    value.is_sensitive()
        || name == "authorization"
        || matches!(name, "openai-organization" | "openai-project")
        || names_a_secret(name)
}

/// Whether a `name=value` pair of a query carries a credential.
pub(crate) fn is_secret_parameter(pair: &str) -> bool {
    let name = name_of(pair);
    let is = |other: &&str| name.eq_ignore_ascii_case(other);
    names_a_secret(name)
        || ["appid", "app_id", "client_id", "pwd", "jwt"]
            .iter()
            .any(is)
}

/// Whether a pair may be a secret and may as well be data, such as a `projectKey`, or is a
/// signature. It can neither be left out of a request nor be shown to another provider.
pub(crate) fn is_doubtful_parameter(pair: &str) -> bool {
    const PLAIN_WORDS: &[&str] = &[
        "api",
        "access",
        "app",
        "auth",
        "client",
        "credential",
        "password",
        "secret",
        "subscription",
    ];
    let name = name_of(pair);
    let is = |word: &&str| name.eq_ignore_ascii_case(word);
    let has = |word: &&str| contains_ignoring_case(name.as_bytes(), word);
    let is_plain = || ["key", "token"].iter().any(is) || PLAIN_WORDS.iter().any(has);
    is(&"sig") || has(&"signature") || (names_a_secret(name) && !is_plain())
}
