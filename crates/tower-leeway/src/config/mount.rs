//! Between a route's paths and its providers' URLs.

use std::fmt;
use std::sync::Arc;

use http::header::LOCATION;
use http::{Response, Uri};

use super::Route;
use crate::identity::{base_path, host_label, same_origin};
use crate::{Provider, Report};

/// The base URL of each provider that takes paths as they come, in order of preference.
#[derive(Clone)]
pub(super) struct Bases(Vec<(Arc<str>, Uri)>);

impl Bases {
    pub(super) fn of<'a>(providers: impl Iterator<Item = &'a Provider>) -> Self {
        let plain = providers.filter(|provider| provider.request_adapter.is_none());
        Self(Vec::from_iter(plain.map(|provider| {
            (provider.name.clone(), provider.base.clone())
        })))
    }

    fn named(&self, name: &str) -> Option<&Uri> {
        let (_, base) = self.0.iter().find(|(own, _)| **own == *name)?;
        Some(base)
    }
}

impl Route {
    /// Whether `path` is the route's own, or below it.
    pub fn serves(&self, path: &str) -> bool {
        below(self.prefix(), path).is_some()
    }

    /// The URI to give to the [stack](Self::stack) for a request that came with `uri`: what follows
    /// the route's path, or for exactly that path, the first provider's URL as it was written.
    ///
    /// `None` if the route does not serve it.
    pub fn inner_uri(&self, uri: &Uri) -> Option<Uri> {
        let rest = below(self.prefix(), uri.path_and_query()?.as_str())?;
        let base = (self.bases.0.first().map(|(_, base)| base))
            .filter(|base| uri.path() == self.path && base.path() != "/");
        let after_slash = rest.strip_prefix('/').unwrap_or(rest);
        let target = match base {
            Some(base) => [&origin(base), base.path(), after_slash].concat(),
            None if self.prefix().is_empty() => return Some(uri.clone()),
            None => ["/", after_slash].concat(),
        };
        target.try_into().ok()
    }

    /// Makes a provider's `Location` mean the same to the gateway's client. A redirect to a place
    /// below the provider's URL then comes back through this route.
    pub fn relocate<B>(&self, response: &mut Response<B>) {
        if let Some(location) = self.outer_location(response)
            && let Ok(location) = location.try_into()
        {
            response.headers_mut().insert(LOCATION, location);
        }
    }

    /// `None` if it is right as it is.
    fn outer_location<B>(&self, response: &Response<B>) -> Option<String> {
        let location = response.headers().get(LOCATION)?.to_str().ok()?;
        let base = self.bases.named(Report::of(response)?.served_by()?)?;
        let target = match is_path(location) {
            true => location,
            // Outside a redirect, a client may count on a whole URL staying one.
            false if response.status().is_redirection() => within_origin(base, location)?,
            false => return None,
        };
        let through_here = below(base_path(base), target).map(|rest| match self.prefix() {
            "" if !rest.starts_with('/') => ["/", rest].concat(),
            prefix => [prefix, rest].concat(),
        });
        let direct = || [&origin(base), target].concat();
        Some((through_here.filter(|path| is_path(path))).unwrap_or_else(direct))
    }

    fn prefix(&self) -> &str {
        self.path.trim_end_matches('/')
    }
}

/// What follows `prefix` in `target`, if a segment ends there.
fn below<'a>(prefix: &str, target: &'a str) -> Option<&'a str> {
    let rest = target.strip_prefix(prefix)?;
    (rest.is_empty() || rest.starts_with(['/', '?', '#'])).then_some(rest)
}

fn is_path(reference: &str) -> bool {
    reference.starts_with('/') && !reference.starts_with("//")
}

fn origin(base: &Uri) -> String {
    let scheme = base.scheme_str().unwrap_or_default();
    format!("{scheme}://{}", host_label(base))
}

/// What follows the origin in `url`, if that is the origin of `base`.
fn within_origin<'a>(base: &Uri, url: &'a str) -> Option<&'a str> {
    let uri = url.parse().ok().filter(|uri| same_origin(uri, base))?;
    let (_, after_scheme) = url.split_once("://")?;
    after_scheme.strip_prefix(uri.authority()?.as_str())
}

impl fmt::Debug for Bases {
    /// A URL may hold a key.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
