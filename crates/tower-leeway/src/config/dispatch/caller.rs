//! Whom a gateway charges a request to.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderName, HeaderValue};

use super::Route;
use crate::call::CallOptions;
use crate::inspect::account::hash_credentials;
use crate::inspect::session;
use crate::layers::budget::scopes::{Caller, RunLabel};
use crate::layers::budget::{Balances, StoreError};
use crate::util::digest::Digest;
use crate::util::hash::hash_field;

/// How much of a digest names a caller that has no other name.
const NAME_DIGITS: usize = 16;

/// How a route tells its callers apart.
#[derive(Clone, Default)]
pub(in crate::config) struct Callers {
    /// False where no budget or store has a use for their names.
    pub(in crate::config) are_wanted: bool,
    pub(in crate::config) header: Option<HeaderName>,
    pub(in crate::config) by_token: Arc<HashMap<String, Arc<str>>>,
}

impl Route {
    /// Sets the request's [caller](CallOptions::caller), for its budgets and the record of its spending.
    /// Call it after [`prepare_request`](crate::proxy::prepare_request). `token` is the client's, or
    /// empty, and `run` is the `x-run-id` that it sent.
    ///
    /// The caller is the first of these: the name of the token, the value of the route's
    /// `caller_header`, a digest of the token, and a digest of the request's own credentials.
    pub fn name_caller(&self, head: &mut Parts, token: &str, run: Option<&HeaderValue>) {
        let Callers {
            are_wanted,
            header,
            by_token,
        } = &self.callers;
        if !are_wanted {
            return;
        }
        let stated = header.as_ref().and_then(|name| head.headers.remove(name));
        let stated = stated.as_ref().map(text).filter(|name| !name.is_empty());
        let caller = match by_token.get(token).cloned().or(stated) {
            Some(name) => Caller {
                name,
                owns_run_names: true,
            },
            None => Caller {
                name: unnamed(token, head),
                owns_run_names: false,
            },
        };
        // Other kinds of API put secrets in a session's header, so only a digest of it is stored.
        let of_session = |id| short_name("session", Digest::of("session", |to| hash_field(id, to)));
        let run = run.map(text).or_else(|| session::id(head).map(of_session));
        let options = head.extensions.get_or_insert_default::<CallOptions>();
        options.attachments.set(caller);
        options.attachments.set(RunLabel(run.unwrap_or_default()));
    }

    /// The balances of the budgets that the request would be charged to, once its caller is named.
    ///
    /// # Errors
    ///
    /// If their store cannot be read.
    pub async fn balances(&self, head: &Parts) -> Result<Balances, StoreError> {
        let none = CallOptions::new();
        self.budget
            .balances(head.extensions.get().unwrap_or(&none))
            .await
    }
}

fn text(value: impl AsRef<[u8]>) -> Arc<str> {
    String::from_utf8_lossy(value.as_ref()).trim().into()
}

/// With a token nothing else counts, or its holder could become a new caller by adding a key.
fn unnamed(token: &str, head: &Parts) -> Arc<str> {
    let digest = Digest::of("caller", |digester| match token {
        "" => hash_credentials(head, digester),
        token => hash_field(token, digester),
    });
    short_name(if token.is_empty() { "key" } else { "token" }, digest)
}

fn short_name(kind: &str, digest: Digest) -> Arc<str> {
    format!("{kind}-{}", &digest.to_string()[..NAME_DIGITS]).into()
}

// The keys of the map are tokens.
impl fmt::Debug for Callers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callers")
            .field("header", &self.header)
            .finish_non_exhaustive()
    }
}
