//! The `[redis]` table, and how a route joins the fleet that it describes.

use std::num::NonZeroUsize;

use serde::Deserialize;

use super::Config;
use super::credentials::{CredentialReader, Environment, Kind, Source};
use super::error::InvalidConfig;
use super::file;
use super::layers::Layers;
use super::values::{Maybe, Redacted, Time};
pub(super) use crate::stores::redis::Fleet;
use crate::stores::redis::FleetBuilder;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RedisConfig {
    url: Option<Redacted>,
    url_env: Option<Redacted>,
    password_env: Option<Redacted>,
    nodes: Vec<Redacted>,
    namespace: Option<String>,
    timeout: Option<Time>,
    lease: Option<Time>,
    ca_file: Option<String>,
    cert_file: Option<String>,
    key_file: Option<String>,
}

impl Config {
    /// Replaces the Redis through which the routes share their state, with any other `nodes` of it.
    #[must_use]
    pub fn redis(mut self, url: impl Into<String>) -> Self {
        let table = self.redis.get_or_insert_default();
        (table.url, table.url_env) = (Some(Redacted(url.into())), None);
        // They belong to the server that is replaced, and would be joined if the new one were down.
        table.nodes.clear();
        self
    }
}

/// Has the layers share their state with those of the same `name` in other processes.
pub(super) fn join(
    fleet: &Fleet,
    layers: Layers,
    name: &str,
    max_in_flight: Option<NonZeroUsize>,
) -> Layers {
    Layers {
        stack: layers.stack.fleet(fleet.clone()),
        cache: layers.cache.map(|cache| cache.fleet_name(name)),
        concurrency: (layers.concurrency).maybe(max_in_flight, |layer, limit| {
            layer.fleet_limit(name, limit.get())
        }),
        ..layers
    }
}

impl RedisConfig {
    pub(super) fn build(&self, env: Environment<'_>) -> Result<Fleet, InvalidConfig> {
        let credentials = CredentialReader::new(env);
        let variable = |setting, name: &Redacted, kind| {
            credentials.read(setting, Source::Variable(&name.0), kind)
        };
        let url = match (&self.url, &self.url_env) {
            (Some(url), None) => url.0.clone(),
            (None, Some(name)) => variable("redis.url_env", name, Kind::HeaderValue)?,
            _ => return Err(InvalidConfig::new("redis", "give one of url and url_env")),
        };
        let password = self
            .password_env
            .as_ref()
            .map(|name| variable("redis.password_env", name, Kind::Text))
            .transpose()?;
        let read = |setting, path: &Option<String>| {
            let text = path.as_ref().map(|path| file::read_named(path, env));
            text.transpose()
                .map_err(|message| InvalidConfig::new(setting, message))
        };
        let identity = match (
            read("redis.cert_file", &self.cert_file)?,
            read("redis.key_file", &self.key_file)?,
        ) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => {
                return Err(InvalidConfig::new(
                    "redis",
                    "cert_file and key_file go together",
                ));
            }
        };
        self.nodes
            .iter()
            .fold(Fleet::builder(&url), |fleet, node| fleet.node(&node.0))
            .maybe(password, FleetBuilder::password)
            .maybe(self.namespace.as_ref(), FleetBuilder::namespace)
            .maybe(self.timeout, |fleet, time| fleet.timeout(time.0))
            .maybe(self.lease, |fleet, time| fleet.lease(time.0))
            .maybe(
                read("redis.ca_file", &self.ca_file)?,
                FleetBuilder::root_certificates,
            )
            .maybe(identity, |fleet, (pem, key)| {
                fleet.client_certificate(pem, key)
            })
            .build()
            .map_err(|error| InvalidConfig::new("redis", error.to_string()))
    }
}
