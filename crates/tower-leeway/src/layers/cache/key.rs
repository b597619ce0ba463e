//! What makes two requests the same.

use std::sync::LazyLock;

use polyval::Polyval;
use polyval::universal_hash::UniversalHash;
use smallvec::SmallVec;

use super::policy::ReadPolicy;
use crate::call::Profile;
use crate::call::frame::Outgoing;
use crate::inspect::account::Sender;
use crate::util::hash::random;

/// Headers that differ between identical calls and do not change the reply. Every other header is
/// in the key, because a credential can travel under any name.
pub(super) fn is_volatile(name: &str) -> bool {
    matches!(
        name,
        "b3" | "cache-control"
            | "connection"
            | "content-length"
            | "pragma"
            | "priority"
            | "sentry-trace"
            | "traceparent"
            | "tracestate"
            | "x-amzn-trace-id"
            | "x-b3-parentspanid"
            | "x-b3-spanid"
            | "x-b3-traceid"
            | "x-correlation-id"
            | "x-request-id"
            | "x-run-id"
            | "x-stainless-retry-count"
    )
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    /// A universal hash under a secret of this process. Neither ever leaves it, so no caller can do
    /// better than guess: two requests of n bytes collide with a chance of about n in 2^132.
    tag: [u8; 16],
    /// The version of the request's path.
    version: u64,
}

impl Key {
    pub(super) fn of(request: &Outgoing, policy: &ReadPolicy, version: u64) -> Self {
        static KEYED: LazyLock<Polyval> = LazyLock::new(|| {
            let secret = u128::from(random()) << 64 | u128::from(random());
            Polyval::new(&secret.to_le_bytes().into())
        });
        let mut hasher = KEYED.clone();
        describe(request, policy, |part| hasher.update_padded(part));
        let tag = hasher.finalize().into();
        Self { tag, version }
    }
}

/// Gives `write` everything that can change the reply: the head, the account and the body, and then
/// their sizes, so that no two requests give the same bytes. A fleet's keys are made from this form.
pub(super) fn describe(request: &Outgoing, policy: &ReadPolicy, mut write: impl FnMut(&[u8])) {
    let head = &request.head;
    let mut headers: SmallVec<[_; 16]> = (head.headers.iter())
        .map(|(name, value)| (name.as_str(), value.as_bytes()))
        .filter(|(name, _)| !is_volatile(name))
        .collect();
    // Stable, since the order of one header's values matters.
    headers.sort_by_key(|(name, _)| *name);
    let mut text = SmallVec::<[u8; 512]>::new();
    // No header's name is empty, so the fields after the headers start with an empty line. A field
    // that can hold a line break states its length, or is the last.
    let mut line = |field: &[u8]| {
        text.extend_from_slice(field);
        text.push(b'\n');
    };
    line(head.method.as_str().as_bytes());
    line(head.uri.scheme_str().unwrap_or_default().as_bytes());
    line(
        head.uri
            .authority()
            .map_or("", |authority| authority.as_str())
            .as_bytes(),
    );
    line(
        head.uri
            .path_and_query()
            .map_or("", |target| target.as_str())
            .as_bytes(),
    );
    for (name, value) in headers {
        line(name.as_bytes());
        line(value);
    }
    if policy.public_only {
        line(b"\npublic");
    }
    // Beneath a failover layer, the provider's account may differ from the caller's.
    let of_caller = request.call.options().account.as_deref();
    for name in of_caller.into_iter().chain(request.call.account()) {
        line(format!("\nfor {} {name}", name.len()).as_bytes());
    }
    // At a model's API, the affinity key chooses whose stored files and responses a call reads.
    let reads_stored = |_: &_| request.call.profile() == Profile::Llm && !request.is_inference();
    if let Some(key) = request
        .call
        .options()
        .affinity
        .as_deref()
        .filter(reads_stored)
    {
        line(format!("\nwith {} {key}", key.len()).as_bytes());
    }
    match head.extensions.get() {
        Some(Sender::Client(id) | Sender::Unknown(id)) => line(format!("\nclient {id}").as_bytes()),
        Some(Sender::Account(name)) => line(format!("\naccount {name}").as_bytes()),
        None => {}
    }
    let body = request.body.as_deref().unwrap_or_default();
    write(&text);
    write(body);
    write(&((text.len() as u128) << 64 | body.len() as u128).to_le_bytes());
}
