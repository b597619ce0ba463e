//! Builds new settings to take the place of ones that are in use.

use super::error::InvalidConfig;
use super::server::Server;
use super::{Config, Setup};

impl Config {
    /// As [`build`](Self::build), for settings that replace those of `running`.
    ///
    /// Each route shares what has been spent and learned with the running route of the same path,
    /// so calls that are still open there are counted here. The fleet is the running one.
    ///
    /// ```
    /// use tower_leeway::config::Config;
    ///
    /// let route = "[[route]]\nprovider = [{ url = 'http://localhost:8000' }]";
    /// let running = Config::from_toml(route)?.build(|_| None)?;
    ///
    /// let changed = Config::from_toml(&format!("{route}\nrun_budget.calls = 50"))?;
    /// assert!(changed.rebuild(&running, |_| None)?.routes[0].has_run_budget);
    /// # Ok::<_, tower_leeway::config::InvalidConfig>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build), or if a setting has changed that only a restart can apply.
    pub fn rebuild(
        &self,
        running: &Setup,
        env: impl Fn(&str) -> Option<String>,
    ) -> Result<Setup, InvalidConfig> {
        self.build_setup(&env, Some(running))
            .map_err(|error| self.lines.locate(error))
    }

    /// Refuses a reload that changes a setting which needs a restart. Applying only the rest would be
    /// unsafe: a file that drops the tokens as it moves to a
    /// loopback address would leave the old address open to all.
    pub(super) fn check_reloadable(
        &self,
        new: &Server,
        running: &Setup,
    ) -> Result<(), InvalidConfig> {
        let old = &running.server;
        #[cfg(feature = "sqlite")]
        let retention = |config: &Self| config.store.as_ref()?.retention_days;
        let settings = [
            ("server.listen", new.listen == old.listen),
            (
                "server.max_connections",
                new.max_connections == old.max_connections,
            ),
            ("server.max_buffered", new.max_buffered == old.max_buffered),
            (
                "server.client_timeout",
                new.client_timeout == old.client_timeout,
            ),
            (
                "server.drain_timeout",
                new.drain_timeout == old.drain_timeout,
            ),
            ("redis", self.redis == running.config.redis),
            #[cfg(feature = "sqlite")]
            (
                "store.retention_days",
                retention(self) == retention(&running.config),
            ),
            // What was spent before this process began is only in the store.
            #[cfg(feature = "sqlite")]
            (
                "store",
                running.store.is_none()
                    || (self.has_store()
                        && self.store_path().ok() == running.config.store_path().ok()),
            ),
        ];
        match settings.into_iter().find(|(_, is_same)| !is_same) {
            Some((key, _)) => Err(InvalidConfig::new(key, "a change to this needs a restart")),
            None => Ok(()),
        }
    }
}

impl Setup {
    pub(super) fn inherit(&mut self, running: &Self) {
        for (route, config) in self.routes.iter_mut().zip(&self.config.routes) {
            let mut known = running.routes.iter().zip(&running.config.routes);
            let Some((old, old_config)) = known.find(|(old, _)| old.path == route.path) else {
                continue;
            };
            route.budget.inherit(&old.budget);
            route.stack = route.stack.clone().budget(route.budget.clone());
            route
                .stack
                .inherit(&old.stack, config.has_same_pacing(old_config));
        }
    }
}
