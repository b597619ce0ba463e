//! Every name that the library takes for a credential, from the certain to the doubtful.
//!
//! The lists stay apart because a mistake costs differently in each. A certain name tells accounts
//! apart, and may be left out of a request. The others only hide a value, or keep a call at its
//! provider.

/// The headers in which SDKs send an API key.
pub(crate) const KEY_HEADERS: [&str; 4] =
    ["authorization", "x-api-key", "api-key", "x-goog-api-key"];

/// Headers that say which account a key is used for.
pub(crate) const ACCOUNT_HEADERS: &[&str] = &["openai-organization", "openai-project"];

/// Query parameters that are a credential wherever they are used.
pub(super) const CREDENTIAL_PARAMETERS: &[&str] = &[
    "access_token",
    "api-key",
    "api_key",
    "apikey",
    "auth_token",
    "subscription-key",
];

/// Fields of a JSON body that hold a credential, as do those named like a key header or like one of
/// the parameters above.
pub(super) const CREDENTIAL_FIELDS: &[&str] = &[
    "accesstoken",
    "authorization_token",
    "client_secret",
    "password",
    "refresh_token",
];

/// How a name that suggests a credential ends.
pub(super) const SECRET_ENDINGS: &[&str] = &[
    "key",
    "token",
    "secret",
    "password",
    "auth",
    "authorization",
    "credential",
    "credentials",
];

/// Parameters that suggest a credential and have none of those endings.
pub(super) const SECRET_PARAMETERS: &[&str] = &["appid", "app_id", "client_id", "pwd", "jwt"];

/// Words that mark a name with such an ending as something else, as in `page_token`.
pub(super) const HARMLESS_WORDS: &[&str] = &[
    "idempotency",
    "page",
    "continuation",
    "cursor",
    "partition",
    "next",
    "sort",
    "websocket",
];

/// Names for a place in a listing, whose first word alone would not be harmless.
pub(super) const LISTING_TOKENS: &[&str] = &["deltatoken", "skiptoken", "synctoken", "sync_token"];

/// Words that confirm such an ending. Without one, a name such as `projectKey` is doubtful.
pub(super) const CONFIRMING_WORDS: &[&str] = &[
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

/// Parameters that may hold a secret of any shape.
pub(super) const DOUBTFUL_PARAMETERS: &[&str] = &[
    "sig",
    "sign",
    "hmac",
    "pass",
    "passwd",
    "passcode",
    "pw",
    "otp",
    "session",
    "sessionid",
    "session_id",
    "sid",
    "ticket",
];

/// Parameters that hold a key at some APIs, and a number or a short word at others.
pub(super) const AMBIGUOUS_PARAMETERS: &[&str] = &["code", "k", "t", "ak", "sk", "tk"];

/// Parameters that hold what is searched for, which can look like anything.
pub(super) const SEARCH_PARAMETERS: &[&str] = &[
    "q",
    "query",
    "search",
    "search_query",
    "keyword",
    "keywords",
    "term",
    "text",
    "prompt",
    "url",
];

/// The last word of a name that holds the id of an account or an app.
#[cfg(feature = "config")]
pub(super) const ID_WORDS: &[&str] = &["id", "organization", "project"];
