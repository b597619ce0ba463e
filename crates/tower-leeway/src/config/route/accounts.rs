//! The settings that say which calls share a quota: accounts and quota scopes.

use http::HeaderName;
use serde::Deserialize;

use super::RouteConfig;
use crate::config::dispatch::BaseUrls;
use crate::config::error::InvalidConfig;
use crate::config::values::Name;
use crate::config::values::client_header;
use crate::layers::failover::Provider;
use crate::layers::stack::LeewayLayer;

/// The calls that draw on one quota. A call must match each list that is given.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct QuotaScopeConfig {
    name: Name,
    #[serde(default)]
    models: Vec<String>,
    #[serde(default)]
    paths: Vec<String>,
}

impl RouteConfig {
    pub(super) fn account_header(
        &self,
        providers: &[Provider],
    ) -> Result<Option<HeaderName>, InvalidConfig> {
        let Some(header) = &self.account_header else {
            return Ok(None);
        };
        let invalid = |message| InvalidConfig::new("account_header", message);
        if self.account.is_some() {
            return Err(invalid("give account or account_header, not both"));
        }
        // Only the first provider is ever sent the caller's credentials.
        if providers[0].has_credential || self.providers[0].account.is_some() {
            return Err(invalid(
                "this names the account of the caller's own key, but the first provider has its own key or account",
            ));
        }
        client_header(&header.0).map(Some).map_err(invalid)
    }

    pub(super) fn name_quota_scopes(
        &self,
        stack: LeewayLayer,
        bases: &BaseUrls,
    ) -> Result<LeewayLayer, InvalidConfig> {
        if self.quota_scopes.is_empty() && self.quota_scope.is_none() {
            return Ok(stack);
        }
        for (index, scope) in self.quota_scopes.iter().enumerate() {
            (scope.check()).map_err(|error| error.within(format_args!("quota_scopes[{index}]")))?;
        }
        let (scopes, fallback, bases) = (
            self.quota_scopes.clone(),
            self.quota_scope.clone(),
            bases.clone(),
        );
        Ok(stack.quota_scope_with(move |head, model| {
            // The request is already addressed to its provider. A path in the settings may be written
            // with the path of that provider's base URL or without it.
            let paths = [head.uri.path(), bases.relative_path(&head.uri)];
            let scope = scopes.iter().find(|scope| scope.covers(paths, model));
            let name = scope.map(|scope| &scope.name).or(fallback.as_ref())?;
            Some(name.0.clone())
        }))
    }
}

impl QuotaScopeConfig {
    fn check(&self) -> Result<(), InvalidConfig> {
        let is_model = |model: &String| !model.strip_suffix('*').unwrap_or(model).contains('*');
        let is_path = |path: &String| {
            path.starts_with('/')
                && segments(path)
                    .all(|segment| segment == "*" || !segment.contains(['*', '?', '{']))
        };
        let (key, message) = if self.models.is_empty() && self.paths.is_empty() {
            ("", "a quota scope needs models or paths")
        } else if !self.models.iter().all(is_model) {
            (
                "models",
                r#"a * may stand only at the end of a name, as in "gpt-4o*""#,
            )
        } else if !self.paths.iter().all(is_path) {
            (
                "paths",
                r#"expected the start of a path, with * for any one segment, such as "/users/*/reports""#,
            )
        } else {
            return Ok(());
        };
        Err(InvalidConfig::new(key, message))
    }

    fn covers(&self, paths: [&str; 2], model: Option<&str>) -> bool {
        let has_model = |pattern: &String| model.is_some_and(|model| model_matches(pattern, model));
        let has_path = |pattern: &String| paths.iter().any(|path| path_matches(pattern, path));
        (self.models.is_empty() || self.models.iter().any(has_model))
            && (self.paths.is_empty() || self.paths.iter().any(has_path))
    }
}

fn model_matches(pattern: &str, model: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => model.starts_with(start),
        None => model == pattern,
    }
}

/// Whether `path` starts with the segments of `pattern`.
fn path_matches(pattern: &str, path: &str) -> bool {
    let mut actual = segments(path);
    segments(pattern).all(|wanted| {
        actual
            .next()
            .is_some_and(|segment| wanted == "*" || wanted == segment)
    })
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}
