//! Stacks that share a server, and must not share everything.

use leeway_testkit::{RedisServer, Upstream};
use tower::Layer;

use super::member;
use crate::testing::*;
use crate::{BudgetLayer, BudgetLimits, LeewayLayer, Profile, ProviderFailoverLayer, Source};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replies_are_shared_only_by_stacks_with_the_same_providers_and_keys() {
    let redis = RedisServer::start();
    for (base, key, source) in [
        ("http://a.test", "one", Source::Upstream),
        ("http://a.test", "one", Source::Cached),
        ("http://a.test", "two", Source::Upstream),
        ("http://b.test", "one", Source::Upstream),
    ] {
        let providers = [crate::Provider::new("engine", base).bearer(key)];
        let stack = LeewayLayer::new(Profile::Search)
            .failover(ProviderFailoverLayer::new(providers).unwrap());
        let client = stack.fleet(member(&redis)).layer(Upstream::silent());
        assert_eq!(report(&client.send(get("/q")).await).source(), source);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reply_stays_in_its_process_if_its_account_or_place_is_unknown() {
    let redis = RedisServer::start();
    for (uri, sends) in [
        ("http://a.test/q?api_key=1", 1),
        ("http://a.test/q", 2),
        ("/q?api_key=1", 2),
    ] {
        let provider = Upstream::silent();
        for _ in 0..2 {
            let stack = LeewayLayer::new(Profile::Search).fleet(member(&redis));
            stack.layer(provider.clone()).send(get(uri)).await;
        }
        assert_eq!(provider.received(), sends, "{uri}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn runs_are_shared_by_layers_of_one_name_or_else_of_equal_limits() {
    let redis = RedisServer::start();
    let calls = |calls| BudgetLayer::new().per_run(BudgetLimits::new().calls(calls));
    for (layer, status) in [
        (calls(2), 200),
        (calls(1), 200),
        (calls(1), 429),
        (calls(2).fleet_name("chat"), 200),
        (calls(1).fleet_name("chat"), 429),
    ] {
        let client = layer.fleet(member(&redis)).layer(Upstream::silent());
        let response = client.send(get("/").header("x-run-id", "run")).await;
        assert_eq!(response.status(), status);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_lifetime_that_one_process_asks_for_does_not_make_polling_stale_in_another() {
    let (redis, provider) = (RedisServer::start(), Upstream::silent());
    let hour = crate::CallOptions::new().freshness(crate::Freshness::MaxAge(secs(3600)));
    for (options, source) in [
        (hour.clone(), Source::Upstream),
        (hour, Source::Cached),
        (crate::CallOptions::new(), Source::Upstream),
    ] {
        let client = LeewayLayer::default()
            .fleet(member(&redis))
            .layer(provider.clone());
        let response = client
            .send(get("http://a.test/job?api_key=1").with(options))
            .await;
        assert_eq!(report(&response).source(), source);
    }
}

#[cfg(feature = "config")]
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_route_keeps_its_total_when_its_profile_changes() {
    let redis = RedisServer::start();
    for (profile, status) in [("generic", 200), ("llm", 429)] {
        let text = format!(
            "[[route]]\nprofile = '{profile}'\ntotal_budget.calls = 1\nprovider = [{{ url = 'http://a.test' }}]"
        );
        let config = crate::config::Config::from_toml(&text).unwrap();
        let setup = config.redis(redis.url()).build(|_| None).unwrap();
        let client = setup.routes[0].stack.layer(Upstream::silent());
        assert_eq!(client.send(get("/")).await.status(), status);
    }
}
