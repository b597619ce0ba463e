//! Reads a call's options from its headers.

use std::fmt;
use std::time::Duration;

use http::HeaderValue;
use http::request::Parts;
use sfv::{Dictionary, ListEntry, Parser};

use crate::call::{CallOptions, Freshness, Priority};
use crate::inspect::account::hash_credentials;
use crate::inspect::session;
use crate::util::clock::parse_duration;
use crate::util::digest::Digest;
use crate::util::hash::hash_field;
use crate::util::url::hash_origin;

/// Keeps a caller from holding its place in a queue, and its body in memory, for ever.
const LONGEST_TIME: Duration = Duration::from_secs(3600);

/// A header that sets a call's options has a value that cannot be used. The message does not
/// repeat the value.
#[derive(Debug)]
pub struct InvalidHeader {
    name: &'static str,
    expected: &'static str,
}

impl fmt::Display for InvalidHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The {} header must be {}.", self.name, self.expected)
    }
}

impl std::error::Error for InvalidHeader {}

/// `None` if the headers choose nothing.
pub(super) fn read(head: &Parts) -> Result<Option<CallOptions>, InvalidHeader> {
    // A session names the run, unless `x-run-id` replaces it below.
    let mut chosen = session::id(head).map(|id| CallOptions::new().run(callers_own(head, id)));
    for (name, value) in &head.headers {
        let mut so_far = || chosen.take().unwrap_or_default();
        chosen = Some(match name.as_str() {
            "priority" => match priority(value) {
                Some(priority) => so_far().priority(priority),
                None => continue,
            },
            "x-run-id" if !value.is_empty() => so_far().run(callers_own(head, value)),
            "x-leeway-affinity" if !value.is_empty() => so_far().affinity(callers_own(head, value)),
            "x-leeway-deadline" => so_far().deadline(limit("x-leeway-deadline", value)?),
            "x-leeway-max-wait" => so_far().max_wait(limit("x-leeway-max-wait", value)?),
            "x-leeway-freshness" => so_far().freshness(freshness(value)?),
            "x-leeway-whole-replies" => so_far().whole_replies(whole_replies(value)?),
            _ => continue,
        });
    }
    Ok(chosen)
}

/// RFC 9218 has a malformed field, or an urgency out of range, ignored.
fn priority(value: &HeaderValue) -> Option<Priority> {
    let members: Dictionary = Parser::new(value.as_bytes()).parse().ok()?;
    let ListEntry::Item(urgency) = members.get("u")? else {
        return None;
    };
    Priority::from_urgency(urgency.bare_item.as_integer()?.try_into().ok()?)
}

fn duration(value: &HeaderValue) -> Option<Duration> {
    parse_duration(value.to_str().ok()?)
}

fn limit(name: &'static str, value: &HeaderValue) -> Result<Duration, InvalidHeader> {
    let expected = "a time of up to an hour, such as 30s or 500ms";
    let time = duration(value).filter(|time| *time <= LONGEST_TIME);
    time.ok_or(InvalidHeader { name, expected })
}

fn freshness(value: &HeaderValue) -> Result<Freshness, InvalidHeader> {
    Ok(match value.as_bytes() {
        b"fresh" => Freshness::Fresh,
        b"refresh" => Freshness::Refresh,
        b"bypass" => Freshness::Bypass,
        _ => Freshness::MaxAge(duration(value).ok_or(InvalidHeader {
            name: "x-leeway-freshness",
            expected: "fresh, refresh, bypass, or an age such as 5m",
        })?),
    })
}

fn whole_replies(value: &HeaderValue) -> Result<bool, InvalidHeader> {
    // Python writes `True`, and a structured field is `?1`.
    match &*value.as_bytes().to_ascii_lowercase() {
        b"true" | b"1" | b"?1" => Ok(true),
        b"false" | b"0" | b"?0" => Ok(false),
        _ => Err(InvalidHeader {
            name: "x-leeway-whole-replies",
            expected: "true or false",
        }),
    }
}

/// A name that only the holder of the request's credentials can give. It is the same in every
/// process, so that proxies which share their budgets agree on it.
fn callers_own(head: &Parts, name: impl AsRef<[u8]>) -> String {
    let digest = Digest::of("caller's name", |digester| {
        hash_field(name, digester);
        hash_origin(&head.uri, digester);
        hash_credentials(head, digester);
    });
    digest.to_string()
}
