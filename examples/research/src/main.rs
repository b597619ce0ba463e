//! A researcher and a critic share one search tool, and one budget, over three simulated engines.
//!
//! Run it with `cargo run -p research`. It needs no keys, and its clock is simulated too.

use std::fmt;
use std::time::Duration;

use leeway_testkit::{self as kit, Network, Quota};
use tower::{BoxError, Layer};
use tower_leeway::search::{self, Engine, Query, Results, SearchClient, SearchError};
use tower_leeway::{Budget, Leeway, Report, Source};

type Tool = SearchClient<Leeway<Network>>;

const BUDGET: u64 = 8;

const RESEARCHER: &[&str] = &[
    "heat pump efficiency below freezing",
    "heat pump field trials Norway",
    "heat pump running costs",
    "heat pump grid load in winter",
    "heat pump refrigerant leaks",
    "heat pump noise limits",
    "heat pump subsidies",
    "heat pump lifetime",
];

/// The critic checks some of the researcher's sources, and looks for the other side.
const CRITIC: &[&str] = &[
    "heat pump efficiency below freezing",
    "heat pump failures in cold snaps",
    "heat pump field trials Norway",
    "heat pump running costs",
    "heat pump installer complaints",
    "heat pump refrigerant leaks",
    "heat pump trial funding sources",
    "heat pump resale value",
];

/// One use of the tool.
struct Turn {
    agent: &'static str,
    query: &'static str,
    outcome: Result<Results, SearchError>,
}

/// Stands in for a model: it works through its questions until the tool tells it to stop.
async fn agent(name: &'static str, questions: &[&'static str], tool: &Tool) -> Vec<Turn> {
    let mut turns = Vec::new();
    for &query in questions {
        let outcome = tool.search(&Query::new(query).count(3)).await;
        let must_stop = (outcome.as_ref()).is_err_and(|error| !error.advice().reason().may_pass());
        turns.push(Turn {
            agent: name,
            query,
            outcome,
        });
        if must_stop {
            break;
        }
    }
    turns
}

/// Brave allows one search a second, Serper fails twice, and Tavily is slow but sure.
fn simulated_engines() -> Network {
    let engine =
        |kind, millis| kit::Upstream::search(kind, "key").latency(Duration::from_millis(millis));
    let one_a_second = Quota::window(1, Duration::from_secs(1));
    Network::new()
        .host(
            "brave.test",
            &engine(kit::Engine::Brave, 200).quota(one_a_second),
        )
        .host(
            "serper.test",
            &engine(kit::Engine::Serper, 300).script([503, 503]),
        )
        .host("tavily.test", &engine(kit::Engine::Tavily, 600))
}

async fn research(budget: &Budget) -> Result<Vec<Turn>, BoxError> {
    let engines = [Engine::Brave, Engine::Serper, Engine::Tavily].map(|engine| {
        engine
            .provider("key")
            .base_url(format!("http://{engine}.test"))
    });
    let tool = SearchClient::new(search::stack(engines)?.layer(simulated_engines()));

    let both = async {
        tokio::join!(
            agent("researcher", RESEARCHER, &tool),
            agent("critic", CRITIC, &tool)
        )
    };
    let (researcher, critic) = budget.scope(both).await;
    Ok(researcher.into_iter().chain(critic).collect())
}

impl Turn {
    fn report(&self) -> Option<&Report> {
        match &self.outcome {
            Ok(results) => results.report.as_ref(),
            Err(error) => error.report(),
        }
    }

    fn is_duplicate(&self) -> bool {
        let source = self.report().map(Report::source);
        matches!(source, Some(Source::Cached | Source::Shared))
    }
}

impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.agent, self.query)?;
        if let Some(report) = self.report() {
            for attempt in report.attempts() {
                writeln!(f, "    {attempt}")?;
            }
            if self.is_duplicate() {
                writeln!(f, "    a duplicate: {}", report.source().as_str())?;
            }
        }
        if self.outcome.is_err() {
            writeln!(
                f,
                "    The model is told: {}",
                search::tool_result(&self.outcome).text
            )?;
        }
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), BoxError> {
    let budget = Budget::calls(BUDGET);
    let turns = research(&budget).await?;
    turns.iter().for_each(|turn| print!("{turn}"));
    println!(
        "\nSearches asked for: {}. Paid for: {} of a budget of {BUDGET}. Duplicates saved: {}.",
        turns.len(),
        budget.spent().calls,
        turns.iter().filter(|turn| turn.is_duplicate()).count(),
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_agents_share_searches_ride_out_faults_and_stop_at_the_budget() {
        let budget = Budget::calls(BUDGET);
        let turns = research(&budget).await.unwrap();
        let (served, refused): (Vec<_>, Vec<_>) =
            turns.iter().partition(|turn| turn.outcome.is_ok());

        let distinct: HashSet<_> = served.iter().map(|turn| turn.query).collect();
        let duplicates = served.iter().filter(|turn| turn.is_duplicate()).count();
        assert_eq!(
            (distinct.len() as u64, budget.spent().calls),
            (BUDGET, BUDGET)
        );
        assert_eq!(duplicates, served.len() - distinct.len());
        assert!(duplicates >= 3);

        let engines: HashSet<_> = served
            .iter()
            .map(|turn| &turn.outcome.as_ref().unwrap().engine)
            .collect();
        assert_eq!(engines.len(), 3);
        assert!(
            served
                .iter()
                .any(|turn| turn.to_string().contains("serper transient 503"))
        );

        assert_eq!(
            refused.iter().map(|turn| turn.agent).collect::<Vec<_>>(),
            ["researcher", "critic"]
        );
        assert!(
            refused
                .iter()
                .all(|turn| turn.to_string().contains("budget for this run is used up"))
        );
    }
}
