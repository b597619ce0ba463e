//! A budget that is renewed, since a server outlives any one run and cannot see where runs end.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tower_leeway::Budget;

/// So many searches in each period. A period starts with the first search after the last one.
#[derive(Debug)]
pub(crate) struct Allowance {
    searches: u64,
    period: Duration,
    current: Mutex<Option<(Instant, Budget)>>,
}

impl Allowance {
    pub(crate) fn new(searches: u64, period: Duration) -> Self {
        Self {
            searches,
            period,
            current: Mutex::new(None),
        }
    }

    /// This period's budget, and the time until the next.
    pub(crate) fn current(&self) -> (Budget, Duration) {
        let mut current = self.current.lock();
        current.take_if(|(start, _)| start.elapsed() >= self.period);
        let (start, budget) =
            current.get_or_insert_with(|| (Instant::now(), Budget::calls(self.searches)));
        (budget.clone(), self.period.saturating_sub(start.elapsed()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;
    use tower::Layer;
    use tower_leeway::search::{self, Engine, Query, SearchClient};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_spent_budget_comes_back_after_the_period() {
        let exa = leeway_testkit::Upstream::search(leeway_testkit::Engine::Exa, "key");
        let stack = search::stack([Engine::Exa.provider("key").base_url("http://127.0.0.1:1")]);
        let client = SearchClient::new(stack.unwrap().layer(exa));
        let allowance = Allowance::new(1, Duration::from_secs(60));
        let is_served = async |text: &str| {
            let (budget, _) = allowance.current();
            budget.scope(client.search(&Query::new(text))).await.is_ok()
        };

        assert!(is_served("one").await);
        advance(Duration::from_secs(45)).await;
        assert!(!is_served("two").await);
        assert_eq!(allowance.current().1, Duration::from_secs(15));
        advance(Duration::from_secs(15)).await;
        assert!(is_served("two").await);
    }
}
