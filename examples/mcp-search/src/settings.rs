//! The server's settings, which all come from the environment.

use std::time::Duration;

use tower_leeway::Provider;
use tower_leeway::search::Engine;

const USUAL_BUDGET: u64 = 200;
const USUAL_PERIOD: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) engines: Vec<Provider>,
    /// The searches allowed in each period.
    pub(crate) budget: u64,
    pub(crate) period: Duration,
}

impl Settings {
    pub(crate) fn read(get: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        // The templates of MCP clients leave unused variables empty.
        let get = |name: &str| Some(get(name)?.trim().to_owned()).filter(|value| !value.is_empty());
        let chosen = match get("SEARCH_ENGINES") {
            Some(list) => list
                .split(',')
                .map(engine_named)
                .collect::<Result<_, _>>()?,
            None => Vec::from_iter(
                (Engine::ALL.into_iter()).filter(|engine| get(engine.key_variable()).is_some()),
            ),
        };
        if chosen.is_empty() {
            let variables = Engine::ALL.map(Engine::key_variable).join(", ");
            return Err(format!("set at least one of {variables}"));
        }
        let provider = |engine: Engine| {
            let provider = engine.from_vars(get).map_err(|error| error.to_string())?;
            Ok(
                match get(&format!("{}_BASE_URL", engine.name().to_uppercase())) {
                    Some(url) => provider.base_url(url),
                    None => provider,
                },
            )
        };
        let budget = get("SEARCH_BUDGET").map_or(Some(USUAL_BUDGET), |text| text.parse().ok());
        let period = get("SEARCH_BUDGET_PERIOD").map_or(Some(USUAL_PERIOD), |text| {
            humantime::parse_duration(&text).ok()
        });
        Ok(Self {
            engines: chosen
                .into_iter()
                .map(provider)
                .collect::<Result<_, String>>()?,
            budget: (budget.filter(|budget| *budget > 0))
                .ok_or("SEARCH_BUDGET must be a whole number above 0")?,
            period: (period.filter(|period| !period.is_zero()))
                .ok_or("SEARCH_BUDGET_PERIOD must be a time above 0, such as 30m or 1day")?,
        })
    }
}

fn engine_named(name: &str) -> Result<Engine, String> {
    let is_it = |engine: &Engine| engine.name().eq_ignore_ascii_case(name.trim());
    Engine::ALL.into_iter().find(is_it).ok_or_else(|| {
        let names = Engine::ALL.map(Engine::name).join(", ");
        format!("SEARCH_ENGINES must be a list, with commas, of some of {names}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Settings, String> {
        Settings::read(|name| Some(variables.iter().find(|(key, _)| *key == name)?.1.to_owned()))
    }

    #[test]
    fn an_empty_variable_counts_as_unset() {
        let settings = read(&[
            ("EXA_API_KEY", "key"),
            ("BRAVE_API_KEY", ""),
            ("SEARCH_BUDGET", ""),
        ]);
        let settings = settings.unwrap();
        assert_eq!((settings.engines.len(), settings.budget), (1, USUAL_BUDGET));
    }

    #[test]
    fn a_mistake_names_its_variable() {
        for (name, value, named) in [
            ("SEARCH_BUDGET", "lots", "SEARCH_BUDGET must"),
            ("SEARCH_BUDGET_PERIOD", "0s", "SEARCH_BUDGET_PERIOD must"),
            ("SEARCH_ENGINES", "exa,bing", "SEARCH_ENGINES must"),
            ("SEARCH_ENGINES", "exa, brave", "BRAVE_API_KEY is not set"),
        ] {
            let error = read(&[("EXA_API_KEY", "key"), (name, value)]).unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }
}
