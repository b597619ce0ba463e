//! The `[store]` table.

use std::path::PathBuf;

use serde::Deserialize;

use super::error::InvalidConfig;
use super::route::RouteConfig;
use super::values::Maybe;
use super::{Config, Setup};
use crate::stores::sqlite::SqliteStore;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StoreConfig {
    enabled: Option<bool>,
    pub(super) path: Option<PathBuf>,
    pub(super) retention_days: Option<std::num::NonZeroU16>,
}

impl Config {
    /// The file in which budgets and spending are kept, or would be.
    ///
    /// # Errors
    ///
    /// If the settings name none, and the user has no folder for data.
    pub fn store_path(&self) -> Result<PathBuf, InvalidConfig> {
        let given = self.store.as_ref().and_then(|store| store.path.clone());
        given.or_else(SqliteStore::default_path).ok_or_else(|| {
            InvalidConfig::new(
                "store.path",
                "this user has no folder for data, so name a file",
            )
        })
    }

    /// Whether the settings have a store, or need one because a budget renews and has no Redis.
    pub(super) fn has_store(&self) -> bool {
        let is_needed =
            self.routes.iter().any(RouteConfig::has_renewing_budget) && self.redis.is_none();
        (self.store.as_ref()).map_or(is_needed, |store| store.enabled != Some(false))
    }

    pub(super) fn attach_store(&self, setup: &mut Setup) -> Result<(), InvalidConfig> {
        if !self.has_store() {
            return Ok(());
        }
        let days = self.store.as_ref().and_then(|store| store.retention_days);
        let store = SqliteStore::new(self.store_path()?).maybe(days, |store, days| {
            store.retention(std::time::Duration::from_hours(24 * u64::from(days.get())))
        });
        for route in &mut setup.routes {
            route.budget = route.budget.clone().store(store.clone());
            route.stack = route.stack.clone().budget(route.budget.clone());
            route.callers.are_wanted = true;
        }
        setup.store = Some(store);
        Ok(())
    }
}
