mod identity;
mod remote;
mod waiting;

use futures_util::future::join_all;
use leeway_testkit::{Reply, Upstream};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceBuilder};

use super::*;
use crate::advice::Reason;
use crate::testing::*;
use crate::{Body, Budget, BudgetLayer, CallOptions, Freshness, Priority, Profile, Source};

const URL: &str = "http://a.test/q";

fn search(provider: &Upstream) -> impl Client + use<> {
    DedupeCacheLayer::new()
        .profile(Profile::Search)
        .layer(provider.clone())
}

fn with(freshness: Freshness) -> http::Request<Body> {
    get(URL).with(CallOptions::new().freshness(freshness))
}

async fn is_hit(client: &impl Client, request: http::Request<Body>) -> bool {
    report(&client.send(request).await).source() == Source::Cached
}

#[tokio::test(start_paused = true)]
async fn identical_requests_in_flight_make_one_call() {
    let provider = Upstream::silent().latency(secs(1));
    let client = DedupeCacheLayer::new().layer(provider.clone());
    let traced = |n: u32| get(URL).header("x-request-id", &n.to_string());
    let responses = client.send_all((0..50).map(traced)).await;
    assert_eq!(report(&responses[49]).source(), Source::Shared);
    for response in responses {
        assert!(text(response).await.contains("\"number\":1"));
    }
    assert!(
        !is_hit(&client, get(URL)).await,
        "nothing gave the reply a lifetime"
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_is_shared_across_credentials_bodies_or_queries() {
    let provider = Upstream::silent().latency(secs(1));
    let requests = || {
        [
            post(URL, "{}"),
            post(URL, "{}").header("authorization", "one"),
            post(URL, "{}").header("authorization", "two"),
            post(URL, "{}").header("x-odd-name", "one"),
            post(URL, "x-odd-name\none\n\n{}"),
            post(URL, r#"{"response_format":1}"#),
            post("http://a.test/q?key=1", "{}"),
            post("http://b.test/q", "{}"),
        ]
    };
    let client = search(&provider);
    client.send_all(requests()).await;
    assert_eq!(provider.received(), 8);
    client.send_all(requests()).await;
    assert_eq!(provider.received(), 8);
}

#[tokio::test(start_paused = true)]
async fn only_a_repeat_after_a_success_is_a_hit_and_it_is_free() {
    let quota = Reply::ok()
        .header("x-ratelimit-remaining", 0)
        .header("set-cookie", "s=1");
    let provider = Upstream::silent().script([Reply::status(500), quota]);
    let budget = Budget::calls(10);
    let client = ServiceBuilder::new()
        .layer(BudgetLayer::new().total(budget.clone()))
        .service(search(&provider));
    assert!(!is_hit(&client, get(URL)).await && !is_hit(&client, get(URL)).await);

    let hit = client.send(get(URL)).await;
    assert_eq!(
        (report(&hit).source(), budget.spent().calls),
        (Source::Cached, 2)
    );
    assert!(report(&hit).class.reading.quotas.is_empty());
    assert!(hit.headers().contains_key("age") && !hit.headers().contains_key("set-cookie"));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_replaces_the_entry_and_a_bypass_leaves_it() {
    let client = search(&Upstream::silent());
    let number = async |request| {
        serde_json::from_str::<serde_json::Value>(&text(client.send(request).await).await).unwrap()
            ["number"]
            .clone()
    };
    assert_eq!(number(get(URL)).await, 1);
    assert_eq!(number(with(Freshness::Refresh)).await, 2);
    assert_eq!(number(with(Freshness::Bypass)).await, 3);
    assert_eq!(
        number(get(URL).header("cache-control", "no-store")).await,
        4
    );
    assert_eq!(number(get(URL)).await, 2);
    assert_eq!(
        number(get(URL).header("cache-control", "no-cache")).await,
        5
    );
    assert_eq!(number(get(URL)).await, 5);
}

#[tokio::test(start_paused = true)]
async fn lifetimes_come_from_the_profile_the_route_and_the_request() {
    let layer = DedupeCacheLayer::new()
        .profile(Profile::Search)
        .route("/news", secs(20));
    let client = layer.layer(Upstream::silent());
    client
        .send_all([get(URL), get("http://a.test/news/1")])
        .await;
    sleep(secs(31)).await;
    assert!(!is_hit(&client, get("http://a.test/news/1")).await);
    assert!(is_hit(&client, with(Freshness::MaxAge(secs(40)))).await);
    sleep(secs(268)).await;
    assert!(is_hit(&client, get(URL)).await);
    sleep(secs(1)).await;
    assert!(!is_hit(&client, get(URL)).await);
    sleep(secs(31)).await;
    assert!(!is_hit(&client, with(Freshness::Fresh)).await);
}

#[tokio::test(start_paused = true)]
async fn the_providers_headers_are_respected() {
    let cases: [(&[(&str, &str)], bool); 9] = [
        (&[("cache-control", "private, max-age=60")], true),
        (&[("cache-control", "max-age=60"), ("vary", "Accept")], true),
        (
            &[
                ("expires", "Sun, 01 Mar 2026 12:01:00 GMT"),
                ("date", "Sun, 01 Mar 2026 12:00:00 GMT"),
            ],
            true,
        ),
        (&[("cache-control", "max-age=5")], false),
        (&[("cache-control", "max-age=60"), ("age", "55")], false),
        (&[("cache-control", "max-age=60, No-Store")], false),
        (&[("cache-control", "max-age=60, no-cache")], false),
        (&[("cache-control", "max-age=60"), ("vary", "*")], false),
        (
            &[
                ("cache-control", "max-age=60"),
                ("vary", "accept, X-Request-Id"),
            ],
            false,
        ),
    ];
    for (headers, kept) in cases {
        let reply = headers.iter().fold(Reply::ok(), |reply, (name, value)| {
            reply.header(name, value)
        });
        let client = DedupeCacheLayer::new().layer(Upstream::silent().always(reply));
        client.send(get(URL)).await;
        sleep(secs(10)).await;
        assert_eq!(is_hit(&client, get(URL)).await, kept, "{headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_or_an_invalidation_drops_the_path() {
    let layer = DedupeCacheLayer::new().ttl(secs(300));
    let client = layer.layer(Upstream::silent().latency(secs(1)));
    let read = || get("http://a.test/q?page=2").header("authorization", "one");
    client.send(read()).await;
    assert!(is_hit(&client, read()).await);
    client.send(post(URL, "new")).await;
    assert!(!is_hit(&client, read()).await);
    layer.invalidate(&URL.parse().unwrap());
    assert!(!is_hit(&client, read()).await);
    layer.clear();
    // This read overlaps a write, and so may have seen the old state.
    client.send_all([post(URL, "newer"), read()]).await;
    assert!(!is_hit(&client, read()).await);
}

#[tokio::test(start_paused = true)]
async fn equal_prompts_are_separate_samples_unless_opted_in() {
    let provider = Upstream::openai().latency(secs(1));
    let client = DedupeCacheLayer::new()
        .profile(Profile::Llm)
        .ttl(secs(60))
        .layer(provider.clone());
    client.send_all([chat(json!({})), chat(json!({}))]).await;
    assert_eq!(provider.received(), 2);
    let opted = || chat(json!({})).with(CallOptions::new().freshness(Freshness::MaxAge(secs(60))));
    client.send_all([opted(), opted()]).await;
    assert_eq!(provider.received(), 3);
}

#[tokio::test(start_paused = true)]
async fn followers_outlive_a_cancelled_leader() {
    let provider = Upstream::silent().latency(secs(1));
    let client = search(&provider);
    let mut calls: Vec<_> = (0..10).map(|_| client.spawn(get(URL))).collect();
    sleep(ms(200)).await;
    calls.remove(0).abort();
    for call in calls {
        assert!(text(call.await.unwrap()).await.contains("\"number\":2"));
    }
    sleep(secs(301)).await;
    assert!(
        text(client.send(get(URL)).await)
            .await
            .contains("\"number\":3")
    );
}

#[tokio::test(start_paused = true)]
async fn a_leaders_own_refusal_is_not_handed_on() {
    let provider = Upstream::silent().latency(secs(2));
    let hasty = get(URL).with(CallOptions::new().deadline(secs(1)));
    let responses = search(&provider).send_all([hasty, get(URL)]).await;
    assert!(
        responses
            .iter()
            .map(|response| response.status())
            .eq([504, 200])
    );
}

#[tokio::test(start_paused = true)]
async fn a_providers_failure_is_shared_in_flight_and_then_forgotten() {
    for reply in [Reply::status(503), Reply::reset()] {
        let provider = Upstream::silent().script([reply.after(secs(1))]);
        let client = DedupeCacheLayer::new()
            .ttl(secs(60))
            .answer_errors(true)
            .layer(provider.clone());
        let responses = client.send_all((0..5).map(|_| get(URL))).await;
        assert!(
            responses
                .iter()
                .all(|response| reason(response) == Some(Reason::ProviderDown))
        );
        assert_eq!(provider.received(), 1);
        assert_eq!(client.send(get(URL)).await.status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn streams_and_broken_bodies_go_to_their_own_caller_only() {
    let replies = [
        Reply::events().event(ms(1), "a"),
        Reply::ok().chunk(ms(1), "half").then_reset(),
        Reply::ok().then_repeat(secs(1), "feed"),
        Reply::ok().body("a").trailer("grpc-status", 13),
    ];
    for reply in replies {
        let provider = Upstream::silent().always(reply.after(secs(1)));
        let client = search(&provider);
        client.send_all([get(URL), get(URL)]).await;
        client.send(get(URL)).await;
        assert_eq!(provider.received(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_cache_drops_old_replies_for_new_ones() {
    let provider = Upstream::silent().always(Reply::ok().body(vec![b'x'; 10_000]));
    let client = DedupeCacheLayer::with_capacity(200_000)
        .ttl(secs(60))
        .layer(provider);
    let page = |n: u32| get(&format!("{URL}?page={n}"));
    for n in 0..1000 {
        client.send(page(n)).await;
        assert!(is_hit(&client, page(n)).await);
    }
    assert!(!is_hit(&client, page(0)).await);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_from_a_layer_stacked_by_hand_is_not_handed_on() {
    let client = ServiceBuilder::new()
        .layer(DedupeCacheLayer::new())
        .layer(crate::ConcurrencyLimitLayer::new(1))
        .layer(BudgetLayer::new())
        .service(Upstream::silent().latency(secs(1)));
    let spent = get(URL).with(CallOptions::new().budget(Budget::calls(0)));
    let responses = client.send_all([get("/other"), spent, get(URL)]).await;
    assert_eq!(reason(&responses[1]), Some(Reason::BudgetSpent));
    assert_eq!(reason(&responses[2]), None);
}

#[tokio::test(start_paused = true)]
async fn followers_of_a_lost_connection_are_retried_by_a_layer_above() {
    let provider = Upstream::silent().script([Reply::reset().after(secs(1))]);
    let client = ServiceBuilder::new()
        .layer(crate::ClassifiedRetryLayer::new())
        .layer(DedupeCacheLayer::new())
        .service(provider);
    for response in client.send_all((0..3).map(|_| get(URL))).await {
        assert_eq!(response.status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_comes_late_in_a_200_is_not_kept() {
    let late = Reply::ok()
        .header("content-type", "application/json")
        .chunk(secs(3), r#"{"error":{"code":503,"message":"busy"}}"#);
    let client = search(&Upstream::silent().script([late]));
    client.send(get(URL)).await;
    assert!(!is_hit(&client, get(URL)).await);
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_large_replies_does_not_outgrow_the_cache() {
    let provider = Upstream::silent().always(Reply::ok().body(vec![b'x'; 20_000]));
    let client = (DedupeCacheLayer::with_capacity(200_000).ttl(secs(60))).layer(provider);
    let page = |n: u32| get(&format!("{URL}?page={n}"));
    client.send_all((0..12).map(page)).await;
    assert!(is_hit(&client, page(3)).await && !is_hit(&client, page(2)).await);
}

#[tokio::test(start_paused = true)]
async fn the_lifetime_that_one_call_asks_for_does_not_make_polling_stale() {
    for freshness in [Freshness::MaxAge(secs(3600)), Freshness::Fresh] {
        let client = DedupeCacheLayer::new().layer(Upstream::silent());
        client.send(with(freshness)).await;
        assert!(!is_hit(&client, get(URL)).await);
        assert!(is_hit(&client, with(freshness)).await);
    }
}
