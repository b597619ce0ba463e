//! A route's budgets and prices, and the layer that they describe.

use std::path::PathBuf;

use http::{HeaderName, HeaderValue};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::RouteConfig;
use crate::config::error::InvalidConfig;
use crate::config::tables::PriceConfig;
use crate::config::values::client_header;
use crate::config::values::{Amount, Maybe};
use crate::inspect::credentials::is_credential;
use crate::layers::budget::{Budget, BudgetLayer, BudgetLimits, Period};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct BudgetConfig {
    pub(super) calls: Option<u64>,
    tokens: Option<u64>,
    money: Option<Amount>,
    #[serde(deserialize_with = "period")]
    per: Option<Period>,
}

fn period<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Period>, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse().map(Some).map_err(D::Error::custom)
}

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    expecting = "expected the path of a file of prices, or false"
)]
pub(super) enum PriceTableConfig {
    BuiltIn(bool),
    File(PathBuf),
}

impl RouteConfig {
    #[cfg(feature = "sqlite")]
    pub(in crate::config) fn has_renewing_budget(&self) -> bool {
        let budgets = [&self.run_budget, &self.caller_budget, &self.total_budget]
            .into_iter()
            .flatten();
        (budgets.chain(self.caller_budgets.values())).any(|budget| budget.per.is_some())
    }

    /// Whether every call is under a limit on money.
    pub(super) fn limits_money(&self) -> bool {
        let budgets = [&self.run_budget, &self.caller_budget, &self.total_budget];
        budgets
            .into_iter()
            .flatten()
            .any(|budget| budget.money.is_some())
    }

    pub(super) fn budget_layer(&self) -> Result<BudgetLayer, InvalidConfig> {
        let limits = |key, budget: &Option<BudgetConfig>| {
            budget
                .as_ref()
                .map(|it| self.budget_limits(key, it))
                .transpose()
        };
        let layer = match (limits("run_budget", &self.run_budget)?, self.run_lifetime) {
            (run, None) => BudgetLayer::new().maybe(run, BudgetLayer::per_run),
            (Some(run), Some(idle)) if run.period.is_none() => {
                BudgetLayer::new().per_run_for(run, idle.0)
            }
            (_, Some(_)) => {
                let message = "this needs a run_budget that has no period";
                return Err(InvalidConfig::new("run_lifetime", message));
            }
        };
        let mut layer = layer
            .maybe(
                limits("caller_budget", &self.caller_budget)?,
                BudgetLayer::per_caller,
            )
            .maybe(
                limits("total_budget", &self.total_budget)?.map(Budget::new),
                BudgetLayer::total,
            )
            .maybe(
                self.default_price.map(PriceConfig::build),
                BudgetLayer::default_price,
            )
            .allow_unchecked(self.allow_unchecked_runs);
        for (name, budget) in &self.caller_budgets {
            layer = layer.caller(
                &**name,
                self.budget_limits(&format!("caller_budgets.{name}"), budget)?,
            );
        }
        for (model, price) in &self.prices {
            layer = layer.price(model, price.build());
        }
        self.in_zone(Period::DAY).map(drop)?;
        self.with_price_table(layer)
    }

    fn budget_limits(
        &self,
        key: &str,
        budget: &BudgetConfig,
    ) -> Result<BudgetLimits, InvalidConfig> {
        let has_table = cfg!(feature = "prices")
            && !self.is_search()
            && !matches!(self.price_table, Some(PriceTableConfig::BuiltIn(false)));
        let has_prices = has_table
            || self
                .providers
                .iter()
                .all(|provider| provider.price.is_some())
            || self.default_price.is_some()
            || !self.prices.is_empty();
        if budget.money.is_some() && !has_prices {
            let message = "money cannot be counted without prices, a default_price, or a price for each provider";
            return Err(InvalidConfig::new(format!("{key}.money"), message));
        }
        let period = budget.per.map(|period| self.in_zone(period)).transpose()?;
        Ok(BudgetLimits::new()
            .maybe(budget.calls, BudgetLimits::calls)
            .maybe(budget.tokens, BudgetLimits::tokens)
            .maybe(budget.money, |limits, money| limits.money(money.0))
            .maybe(period, BudgetLimits::per))
    }

    /// The file of prices, if the route names one.
    pub(in crate::config) fn price_file(&mut self) -> Option<&mut PathBuf> {
        match &mut self.price_table {
            Some(PriceTableConfig::File(path)) => Some(path),
            _ => None,
        }
    }

    pub(super) fn caller_header(&self) -> Result<Option<HeaderName>, InvalidConfig> {
        let Some(name) = &self.caller_header else {
            return Ok(None);
        };
        let invalid = |message| InvalidConfig::new("caller_header", message);
        let name = client_header(&name.0).map_err(invalid)?;
        match is_credential(&name, &HeaderValue::from_static("")) {
            true => Err(invalid(
                "this header holds credentials, and callers' names are stored",
            )),
            false => Ok(Some(name)),
        }
    }

    fn in_zone(&self, period: Period) -> Result<Period, InvalidConfig> {
        match &self.time_zone {
            None => Ok(period),
            #[cfg(feature = "time-zones")]
            Some(zone) => (period.in_zone(zone))
                .map_err(|error| InvalidConfig::new("time_zone", error.to_string())),
            #[cfg(not(feature = "time-zones"))]
            Some(_) => Err(InvalidConfig::new(
                "time_zone",
                "this needs the time-zones feature",
            )),
        }
    }

    fn with_price_table(&self, layer: BudgetLayer) -> Result<BudgetLayer, InvalidConfig> {
        let invalid = |message: String| InvalidConfig::new("price_table", message);
        match &self.price_table {
            None => Ok(layer),
            #[cfg(feature = "prices")]
            Some(PriceTableConfig::BuiltIn(true)) => Ok(layer),
            #[cfg(feature = "prices")]
            Some(PriceTableConfig::BuiltIn(false)) => Ok(layer.price_table(None)),
            #[cfg(feature = "prices")]
            Some(PriceTableConfig::File(path)) => {
                let json = std::fs::read(path)
                    .map_err(|error| invalid(format!("cannot read the file: {error}")))?;
                let table = crate::layers::budget::PriceTable::from_json(&json);
                Ok(layer.price_table(table.map_err(|error| invalid(error.to_string()))?))
            }
            #[cfg(not(feature = "prices"))]
            Some(_) => Err(invalid("this needs the prices feature".into())),
        }
    }
}
