//! Which requests and replies may be shared, and for how long.

use std::time::{Duration, SystemTime};

use headers::{Age, CacheControl, Date, Expires, Header, HeaderMapExt, Pragma, Vary};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, EXPIRES, UPGRADE};
use http::{HeaderMap, HeaderValue, Method, Response};

use super::identity::may_hide_identity;
use super::key::is_volatile;
use super::reply::StoredReply;
use crate::call::body::Body;
use crate::call::frame::{Outgoing, Repeat};
use crate::call::{Freshness, Profile};
use crate::inspect::account::Sender;
use crate::inspect::reading::is_event_stream;
use crate::util::clock::least;

const SEARCH_LIFETIME: Duration = Duration::from_secs(300);
const FRESH_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Lifetimes {
    pub(super) general: Option<Duration>,
    pub(super) routes: Vec<(String, Duration)>,
}

pub(super) enum Plan {
    /// The cache has no part in this request.
    Bypass,
    /// The request may change what its path returns.
    Write,
    Read(ReadPolicy),
}

pub(super) struct ReadPolicy {
    /// The lifetime that the user or the profile gives to the reply.
    lifetime: Option<Duration>,
    /// The oldest reply that this call takes. `None` if it must ask the provider itself.
    pub(super) max_age: Option<Duration>,
    /// It is unknown whom the request is for, so only a reply marked `public` is shared.
    pub(super) public_only: bool,
}

impl ReadPolicy {
    /// Whether the call takes a stored reply of this age. One with no lifetime of its own takes only
    /// what it would have stored itself, or another call's `Freshness` would make its polling stale.
    pub(super) fn takes(&self, reply: &StoredReply, age: Duration) -> bool {
        self.max_age.is_some_and(|max_age| age < max_age)
            && (self.lifetime.is_some() || reply.states_lifetime)
    }
}

pub(super) fn plan(request: &Outgoing, lifetimes: &Lifetimes) -> Plan {
    let head = &request.head;
    let is_read = head.method == Method::GET || head.method == Method::HEAD;
    let is_query = head.method == Method::POST && request.repeat() == Repeat::Anywhere;
    if !is_read && !is_query {
        return if head.method.is_safe() {
            Plan::Bypass
        } else {
            Plan::Write
        };
    }
    let freshness = request.call.options().freshness;
    let chosen = match freshness {
        Some(Freshness::MaxAge(age)) => Some(age),
        _ => (lifetimes.routes.iter())
            .filter(|(prefix, _)| head.uri.path().starts_with(prefix))
            .max_by_key(|(prefix, _)| prefix.len())
            .map(|(_, lifetime)| *lifetime),
    };
    let is_search = request.call.profile() == Profile::Search;
    // Equal prompts are separate samples, unless the user says otherwise.
    let wanted = is_read || is_search || (chosen.is_some() && !request.facts().streams);
    let unrepeatable = request.body.is_none() || request.call.options().repeatable == Some(false);
    if !wanted
        || unrepeatable
        || matches!(head.extensions.get(), Some(Sender::Unknown(_)))
        || freshness == Some(Freshness::Bypass)
        || head.headers.contains_key(UPGRADE)
    {
        return Plan::Bypass;
    }
    let Some(control) = cache_control(&head.headers).filter(|control| !control.no_store()) else {
        return Plan::Bypass;
    };
    let mut lifetime = chosen
        .or(lifetimes.general)
        .or(is_search.then_some(SEARCH_LIFETIME));
    if freshness == Some(Freshness::Fresh) {
        lifetime = least(lifetime, Some(FRESH_LIFETIME));
    }
    let refreshes = freshness == Some(Freshness::Refresh)
        || control.no_cache()
        || head
            .headers
            .typed_get()
            .is_some_and(|pragma: Pragma| pragma.is_no_cache());
    let max_age = least(lifetime, control.max_age()).unwrap_or(Duration::MAX);
    Plan::Read(ReadPolicy {
        lifetime,
        max_age: (!refreshes).then_some(max_age),
        public_only: may_hide_identity(request),
    })
}

/// How long the reply may be stored; zero if it may only go to calls in flight, and `None` if it
/// belongs to its own call alone.
pub(super) fn lifetime(response: &Response<Body>, policy: &ReadPolicy) -> Option<Duration> {
    let headers = response.headers();
    let control = cache_control(headers).filter(|control| !control.no_store())?;
    let beyond_key = |name: &str| name == "*" || is_volatile(&name.to_ascii_lowercase());
    let varies = headers
        .typed_get()
        .is_some_and(|vary: Vary| vary.iter_strs().any(beyond_key));
    let is_grpc = headers
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    let is_public = control.public() && !control.private();
    if (policy.public_only && !is_public) || varies || is_grpc || is_event_stream(headers) {
        return None;
    }
    if control.no_cache() || !matches!(response.status().as_u16(), 200 | 203 | 204) {
        return Some(Duration::ZERO);
    }
    Some(least(stated_lifetime(headers), policy.lifetime).unwrap_or_default())
}

/// How long after its arrival the reply itself says that it is fresh.
pub(super) fn stated_lifetime(headers: &HeaderMap) -> Option<Duration> {
    let age = headers
        .typed_get::<Age>()
        .map_or(Duration::ZERO, Duration::from);
    let stated = cache_control(headers)?
        .max_age()
        .or_else(|| expires_in(headers))?;
    Some(stated.saturating_sub(age))
}

fn expires_in(headers: &HeaderMap) -> Option<Duration> {
    headers.contains_key(EXPIRES).then(|| {
        let now = headers
            .typed_get::<Date>()
            .map_or_else(SystemTime::now, Into::into);
        // An invalid date, such as 0, means already expired.
        let expires = headers.typed_get::<Expires>().map_or(now, Into::into);
        expires.duration_since(now).unwrap_or_default()
    })
}

/// `None` if the header is there and cannot be read.
fn cache_control(headers: &HeaderMap) -> Option<CacheControl> {
    // Directives are case-insensitive, which the parser is not.
    let lower =
        |value: &HeaderValue| HeaderValue::from_bytes(&value.as_bytes().to_ascii_lowercase()).ok();
    let values: Vec<_> = headers
        .get_all(CACHE_CONTROL)
        .iter()
        .filter_map(lower)
        .collect();
    CacheControl::decode(&mut values.iter()).ok()
}
