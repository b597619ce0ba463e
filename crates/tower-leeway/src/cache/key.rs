//! What makes two requests the same.

use smallvec::SmallVec;

use crate::identity::Sender;
use crate::step::Outgoing;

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
    /// A cryptographic digest: it holds no credential, and cannot be made to collide.
    digest: [u8; 32],
    /// A write to the path moves this on, which leaves older replies and flights behind.
    version: u64,
}

impl Key {
    #[cfg(feature = "redis")]
    pub(super) fn digest(&self) -> &[u8] {
        &self.digest
    }

    pub(super) fn of(request: &Outgoing, version: u64) -> Self {
        let head = &request.head;
        let mut headers: SmallVec<[_; 16]> = (head.headers.iter())
            .map(|(name, value)| (name.as_str(), value.as_bytes()))
            .filter(|(name, _)| !is_volatile(name))
            .collect();
        // Stable, since the order of one header's values matters.
        headers.sort_by_key(|(name, _)| *name);
        let line = [
            head.method.as_str(),
            head.uri.scheme_str().unwrap_or_default(),
            head.uri
                .authority()
                .map_or("", |authority| authority.as_str()),
            head.uri
                .path_and_query()
                .map_or("", |target| target.as_str()),
        ];
        let fields = headers
            .iter()
            .flat_map(|(name, value)| [name.as_bytes(), value]);
        // No field can hold a line break and no header name is empty, so this reads only one way.
        let mut text = SmallVec::<[u8; 512]>::new();
        for field in line
            .map(str::as_bytes)
            .into_iter()
            .chain(fields)
            .chain([&[][..]])
        {
            text.extend_from_slice(field);
            text.push(b'\n');
        }
        let mut hasher = blake3::Hasher::new();
        // No method starts with one of these tags.
        match head.extensions.get() {
            Some(Sender::Client(id) | Sender::Unknown(id)) => {
                hasher.update(&[0]).update(&id.to_le_bytes());
            }
            Some(Sender::Account(name)) => {
                let name = blake3::hash(name.as_bytes());
                hasher.update(&[1]).update(name.as_bytes());
            }
            None => {}
        }
        hasher
            .update(&text)
            .update(request.body.as_deref().unwrap_or_default());
        Self {
            digest: hasher.finalize().into(),
            version,
        }
    }
}
