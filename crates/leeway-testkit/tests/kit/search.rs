use http::Request;
use leeway_testkit::{Engine, Upstream};
use serde_json::json;

use crate::{get, json_of, post, send, with_header};

const QUERY: &str = "a&b #c/\"é\"";
const ENCODED: &str = "a%26b+%23c%2F%22%C3%A9%22";

fn request(engine: Engine, key: &str, count: u64) -> Request<String> {
    let bearer = format!("Bearer {key}");
    let (request, name, value) = match engine {
        Engine::Serply => (
            get(&format!("/v1/search/q={ENCODED}&num={count}")),
            "x-api-key",
            key,
        ),
        Engine::Brave => (
            get(&format!("/res/v1/web/search?q={ENCODED}&count={count}")),
            "x-subscription-token",
            key,
        ),
        Engine::Serper => (
            post("/search", json!({"q": QUERY, "num": count})),
            "x-api-key",
            key,
        ),
        Engine::Exa => (
            post("/search", json!({"query": QUERY, "numResults": count})),
            "x-api-key",
            key,
        ),
        _ => (
            post("/search", json!({"query": QUERY, "max_results": count})),
            "authorization",
            &*bearer,
        ),
    };
    with_header(request, name, value)
}

#[tokio::test]
async fn every_engine_echoes_the_decoded_query() {
    for engine in Engine::ALL {
        let reply = json_of(&send(&Upstream::search(engine, "k"), request(engine, "k", 2)).await);
        let results = [
            &reply["results"],
            &reply["organic"],
            &reply["web"]["results"],
        ];
        let results = results.iter().find_map(|list| list.as_array()).unwrap();
        assert_eq!(
            (results.len(), &results[0]["title"]),
            (2, &json!(QUERY)),
            "{engine:?}"
        );
    }
}

#[tokio::test]
async fn every_engine_rejects_a_wrong_key_count_or_path() {
    let expected = [
        [401, 422],
        [403, 400],
        [422, 422],
        [401, 400],
        [401, 400],
        [401, 400],
    ];
    for (engine, [bad_key, bad_count]) in Engine::ALL.into_iter().zip(expected) {
        let provider = Upstream::search(engine, "k");
        for request in [
            request(engine, "other", 2),
            request(engine, "k", 101),
            get("/elsewhere"),
        ] {
            send(&provider, request).await;
        }
        assert_eq!(provider.statuses(), [bad_key, bad_count, 404], "{engine:?}");
    }
}

#[tokio::test]
async fn serply_finds_nothing_for_a_query_outside_the_path() {
    let request = with_header(get("/v1/search?q=cats"), "x-api-key", "k");
    let reply = send(&Upstream::search(Engine::Serply, "k"), request).await;
    assert_eq!(json_of(&reply), json!({"results": []}));
}
