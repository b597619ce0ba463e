//! What the layers do when the server fails, forgets, or holds nonsense.

use leeway_testkit::{RedisServer, Reply, Upstream};
use serde_json::json;
use tower::Layer;

use super::{builder, member, until, until_state};
use crate::call::advice::Reason;
use crate::stores::redis::FleetState;
use crate::testing::*;
use crate::{
    Body, BudgetLayer, BudgetLimits, CallOptions, ConcurrencyLimitLayer, DedupeCacheLayer, Fleet,
    LeewayLayer, Monitor, Profile, Source,
};

const URL: &str = "http://a.test/q";

fn of_run() -> http::Request<Body> {
    get(URL)
        .header("x-run-id", "run")
        .header("x-api-key", "key")
}

fn budget(calls: u64, fleet: &Fleet) -> BudgetLayer {
    let limits = BudgetLimits::new().calls(calls);
    BudgetLayer::new().per_run(limits).fleet(fleet.clone())
}

/// Calls until the budget is spent, and returns how many were served.
async fn use_up(client: &impl Client) -> usize {
    let mut served = 0;
    until("the budget is spent", async || {
        let reason = reason(&client.send(of_run()).await);
        served += usize::from(reason.is_none());
        reason == Some(Reason::BudgetSpent)
    })
    .await;
    served
}

fn key_of(redis: &RedisServer, kind: &str) -> Option<String> {
    redis.keys().into_iter().find(|key| key.ends_with(kind))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_budget_that_cannot_be_checked_refuses_with_advice() {
    let (mut redis, provider) = (RedisServer::start(), Upstream::silent());
    let client = budget(5, &member(&redis)).layer(provider.clone());
    redis.kill();
    let refused = client.send(of_run()).await;
    assert_eq!(reason(&refused), Some(Reason::BudgetUnchecked));
    assert_eq!((refused.status().as_u16(), provider.received()), (503, 0));
    assert!(text(refused).await.contains("cannot be checked"));
    let with_its_own = crate::Budget::calls(1).scope(client.send(get(URL)));
    assert_eq!(with_its_own.await.status(), 200);
    redis.restart();
    assert_eq!(use_up(&client).await, 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn unchecked_calls_are_charged_on_rejoining() {
    let mut redis = RedisServer::start();
    let fleet = member(&redis);
    let client = (budget(5, &fleet).allow_unchecked(true)).layer(Upstream::silent());
    redis.kill();
    for _ in 0..3 {
        assert_eq!(client.send(of_run()).await.status(), 200);
    }
    redis.restart();
    until_state(&fleet, FleetState::Up).await;
    fleet.flush().await;
    let other = budget(5, &member(&redis)).layer(Upstream::silent());
    assert_eq!(use_up(&other).await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_tally_forgets_the_ids_of_calls_that_ended_long_ago() {
    let mut redis = RedisServer::start();
    let fleet = member(&redis);
    let client = (budget(5, &fleet).allow_unchecked(true)).layer(Upstream::silent());
    redis.kill();
    client.send(of_run()).await;
    redis.restart();
    until_state(&fleet, FleetState::Up).await;
    fleet.flush().await;
    let keys = redis.keys();
    let [tally, ended] =
        [":budget", ":ended"].map(|end| keys.iter().find(|key| key.ends_with(end)).unwrap());
    let fields = redis.command(&["HKEYS", tally]);
    let id = fields.lines().find_map(|field| field.strip_prefix("done:"));
    redis.command(&["ZADD", ended, "XX", "0", id.unwrap()]);
    assert_eq!(use_up(&client).await, 4);
    assert!(!redis.command(&["HKEYS", tally]).contains("done:"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reservation_that_timed_out_and_then_ran_costs_nothing() {
    let redis = RedisServer::start();
    let fleet = builder(&redis).timeout(secs(1)).build().unwrap();
    let client = budget(3, &fleet).layer(Upstream::silent());
    until("one is served", async || {
        client.send(of_run()).await.status() == 200
    })
    .await;
    redis.freeze();
    let refused = client.send(of_run()).await;
    assert_eq!(reason(&refused), Some(Reason::BudgetUnchecked));
    redis.thaw();
    until_state(&fleet, FleetState::Up).await;
    fleet.flush().await;
    assert_eq!(use_up(&client).await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_forgets_a_run_does_not_renew_its_budget() {
    let losses: [fn(&mut RedisServer); 3] = [
        |redis| drop(redis.command(&["FLUSHALL"])),
        |redis| drop(redis.command(&["HSET", &key_of(redis, ":budget").unwrap(), "spent", "?"])),
        // Back to the copy that was saved after the first call.
        RedisServer::restart,
    ];
    for lose in losses {
        let (mut redis, provider) = (RedisServer::start(), Upstream::silent());
        let [one, other] = [(); 2].map(|()| budget(10, &member(&redis)).layer(provider.clone()));
        one.send(of_run()).await;
        redis.command(&["SAVE"]);
        for client in [&other, &one, &other, &one, &other] {
            client.send(of_run()).await;
        }
        lose(&mut redis);
        assert_eq!(use_up(&other).await + use_up(&one).await, 4);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_idle_process_reminds_an_emptied_server() {
    let redis = RedisServer::start();
    let fleet = member(&redis);
    let idle = budget(10, &fleet).layer(Upstream::silent());
    idle.send_all((0..7).map(|_| of_run())).await;
    fleet.flush().await;
    redis.command(&["FLUSHALL"]);
    until("it is back", async || key_of(&redis, ":budget").is_some()).await;
    let newcomer = budget(10, &member(&redis)).layer(Upstream::silent());
    assert_eq!(use_up(&newcomer).await, 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hold_that_lapsed_is_charged_in_full_and_corrected_if_its_call_ends() {
    let redis = RedisServer::start();
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 60, "completion_tokens": 40}});
    let late = Reply::events()
        .event(ms(1), content("a"))
        .event(ms(1), usage)
        .event(ms(1), "[DONE]");
    let layer = || BudgetLayer::new().per_run(BudgetLimits::new().tokens(800));
    let prompt = || chat(json!({"max_tokens": 500})).header("x-run-id", "run");
    let slow = layer()
        .fleet(member(&redis))
        .layer(Upstream::silent().always(late));
    let other = layer().fleet(member(&redis)).layer(Upstream::silent());

    let stream = slow.send(prompt()).await;
    let holds = key_of(&redis, ":holds").unwrap();
    let lapse = async || {
        let id = redis.command(&["ZRANGE", &holds, "0", "0"]);
        redis.command(&["ZADD", &holds, "XX", "0", &id]);
        let hasty = prompt().with(CallOptions::new().fail_fast(true));
        reason(&other.send(hasty).await) == Some(Reason::BudgetSpent)
    };
    until("the hold is charged", lapse).await;
    text(stream).await;
    until("it is corrected", async || {
        other.send(prompt()).await.status() == 200
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_cache_carries_on_alone_and_reports_its_writes_afterwards() {
    let mut redis = RedisServer::start();
    let fleets = [member(&redis), member(&redis)];
    let cached = |fleet| {
        DedupeCacheLayer::new()
            .fleet_name("c")
            .ttl(secs(300))
            .fleet(fleet)
    };
    let [writer, reader] = fleets
        .clone()
        .map(|it| cached(it).layer(Upstream::silent()));
    let source = async || report(&reader.send(get(URL)).await).source();
    assert_eq!(source().await, Source::Upstream);
    redis.command(&["SAVE"]);
    redis.kill();
    assert_eq!(source().await, Source::Cached);
    assert_eq!(writer.send(post(URL, "new")).await.status(), 200);
    redis.restart();
    for fleet in &fleets {
        until_state(fleet, FleetState::Up).await;
        fleet.flush().await;
    }
    assert_eq!(source().await, Source::Upstream);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_corrupt_or_foreign_value_is_a_miss() {
    let redis = RedisServer::start();
    let client = || {
        let stack = LeewayLayer::new(Profile::Search)
            .budget(BudgetLayer::new().per_run(BudgetLimits::new().calls(100)))
            .concurrency(ConcurrencyLimitLayer::new(9).fleet_limit("cap", 9));
        stack.fleet(member(&redis)).layer(Upstream::silent())
    };
    client().send(of_run()).await;
    let reply = key_of(&redis, ":reply").unwrap();
    for junk in [
        "",
        "short",
        &"long enough to hold a nonce and a tag".repeat(2),
    ] {
        redis.command(&["HSET", &reply, "sealed", junk]);
        assert_eq!(
            report(&client().send(of_run()).await).source(),
            Source::Upstream
        );
        assert_eq!(
            report(&client().send(of_run()).await).source(),
            Source::Cached
        );
    }
    for spoil in [
        &["SET", "junk"][..],
        &["RPUSH", "junk"],
        &["HSET", "birth", "nan"],
    ] {
        for key in redis.keys() {
            redis.command(&["DEL", &key]);
            redis.command(&[&[spoil[0], &key], &spoil[1..]].concat());
        }
        let response = client().send(of_run()).await;
        assert_eq!(response.status(), 200, "{spoil:?}");
        assert_eq!(report(&response).source(), Source::Upstream);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_keeps_no_more_on_the_server_than_its_own_cache_holds() {
    let redis = RedisServer::start();
    let layer = DedupeCacheLayer::with_capacity(100_000)
        .fleet_name("c")
        .ttl(secs(300));
    let provider = Upstream::silent().always(Reply::ok().body(vec![b'x'; 10_000]));
    let client = layer.fleet(member(&redis)).layer(provider);
    client
        .send_all((0..30).map(|page| get(&format!("{URL}?page={page}"))))
        .await;
    let kept = redis
        .keys()
        .into_iter()
        .filter(|key| key.ends_with(":reply"));
    assert_eq!(kept.count(), 9);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_frozen_server_does_not_use_up_a_short_deadline() {
    let redis = RedisServer::start();
    let fleet = builder(&redis).timeout(secs(60)).build().unwrap();
    until_state(&fleet, FleetState::Up).await;
    redis.freeze();
    let layer = DedupeCacheLayer::new()
        .fleet_name("c")
        .deadline(secs(4))
        .fleet(fleet);
    assert_eq!(
        layer
            .layer(Upstream::silent())
            .send(get(URL))
            .await
            .status(),
        200
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_monitor_shows_the_state() {
    let (mut redis, monitor) = (RedisServer::start(), Monitor::new());
    let fleet = member(&redis);
    let stack = LeewayLayer::default().monitor(monitor.clone());
    let _service = stack.fleet(fleet.clone()).layer(());
    let shows = |state| monitor.snapshot().fleet.is_some_and(|it| it.state == state);
    fleet.connect().await;
    assert!(shows(FleetState::Up));
    redis.kill();
    until("the heartbeat notices", async || shows(FleetState::Down)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lapsed_or_lost_reservation_is_charged_its_estimate_and_not_all_that_it_set_aside() {
    let losses: [fn(&RedisServer); 2] = [
        |redis| {
            let holds = key_of(redis, ":holds").unwrap();
            redis.command(&[
                "ZADD",
                &holds,
                "XX",
                "0",
                &redis.command(&["ZRANGE", &holds, "0", "0"]),
            ]);
        },
        |redis| drop(redis.command(&["FLUSHALL"])),
    ];
    for lose in losses {
        let (redis, provider) = (
            RedisServer::start(),
            Upstream::silent().always(Reply::hang()),
        );
        let fleet = builder(&redis).lease(secs(600)).build().unwrap();
        let layer = BudgetLayer::new()
            .per_run(BudgetLimits::new().tokens(50_000))
            .fleet(fleet);
        let open = layer.layer(provider.clone()).spawn(chat(json!({})));
        until("it is sent", async || provider.received() == 1).await;
        lose(&redis);
        let balance = layer
            .balances(&CallOptions::new())
            .await
            .unwrap()
            .run
            .unwrap();
        assert_eq!((balance.spent.tokens, balance.reserved.tokens), (1030, 0));
        open.abort();
    }
}
