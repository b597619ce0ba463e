use std::time::Duration;

use http::{Request, Response};
use leeway_testkit::{self as kit, Network, Reply};
use tower::{Layer, ServiceExt};

use super::*;
use crate::{Body, Money, Report, Source};

const SECRET: &str = "sk-planted-0123456789";

fn env(name: &str) -> Option<String> {
    match name {
        "BROKEN_KEY" => Some(format!("{SECRET}\u{7}")),
        "SHORT_TOKEN" => Some("short".into()),
        "TWO_TOKENS" => Some(format!("{SECRET}a, {SECRET}b")),
        "MY_KEY" | "OPENAI_API_KEY" => Some(format!("{SECRET}\r\n")),
        _ => None,
    }
}

fn setup(text: &str) -> Result<Setup, InvalidConfig> {
    Config::from_toml(text)?.build(env)
}

/// A route with these settings, to `a.test` and then `b.test`.
fn route(settings: &str) -> Route {
    let providers = r#"provider = [{ url = "http://a.test" }, { url = "http://b.test" }]"#;
    setup(&format!("[[route]]\n{providers}\n{settings}"))
        .unwrap()
        .routes
        .remove(0)
}

fn network(a: &kit::Upstream, b: &kit::Upstream) -> Network {
    Network::new().host("a.test", a).host("b.test", b)
}

async fn send(route: &Route, network: &Network, request: Request<Body>) -> Response<Body> {
    route
        .stack
        .layer(network.clone())
        .oneshot(request)
        .await
        .unwrap()
}

fn chat() -> Request<Body> {
    let body = r#"{"model":"big","max_tokens":10,"messages":[{"role":"user","content":"hi"}]}"#;
    let request = Request::post("/chat/completions").header("content-type", "application/json");
    request.header("x-run-id", "run").body(body.into()).unwrap()
}

fn get(path: &str) -> Request<Body> {
    Request::get(path).body(Body::empty()).unwrap()
}

#[track_caller]
fn assert_mistake(text: &str, line: usize, key: &str, says: &str) {
    let error = setup(text).unwrap_err();
    assert_eq!((error.line(), error.key()), (Some(line), key), "{error}");
    assert!(error.message().contains(says), "{error}");
    assert!(!format!("{error} {error:?}").contains(SECRET), "{error}");
}

#[test]
fn a_mistake_in_a_route_names_its_line_and_key() {
    let cases = [
        ("dedline = \"1s\"", "dedline", "unknown key"),
        ("deadline = 30", "deadline", "\"30s\""),
        ("deadline = \"0s\"", "deadline", "above zero"),
        ("profile = \"SECRET\"", "profile", "`llm`"),
        (
            "max_attempts = \"SECRET, expected SECRET\"",
            "max_attempts",
            "above 0",
        ),
        ("path = \"llm\"", "path", "start of a path"),
        ("path = \"/v1/*\"", "path", "start of a path"),
        ("cache = { size = \"SECRET\" }", "cache.size", "MiB"),
        (
            "cache.paths = { news = \"1s\" }",
            "cache.paths.news",
            "start with /",
        ),
        (
            "request_ceiling = { limit = 0, per = \"1s\" }",
            "request_ceiling.limit",
            "above 0",
        ),
        (
            "request_ceiling = { limit = 1 }",
            "request_ceiling",
            "`per`",
        ),
        ("run_budget = { money = 1.5 }", "run_budget.money", "prices"),
        (
            "prices.\"gpt-4.1\".input = -1",
            "prices.gpt-4.1.input",
            "amount",
        ),
        ("run_lifetime = \"1h\"", "run_lifetime", "run_budget"),
    ];
    for (setting, key, says) in cases {
        let setting = setting.replace("SECRET", SECRET);
        let text = format!("[[route]]\n\n{setting}\n[[route.provider]]\nurl = \"http://a.test\"");
        assert_mistake(&text, 3, &format!("route[0].{key}"), says);
    }
}

#[test]
fn a_mistake_in_a_provider_names_its_line_and_key() {
    let cases = [
        ("url = \"a.test/SECRET\"", "url", "https://host/path"),
        ("url = \"https://me:SECRET@a.test\"", "url", "user name"),
        ("preset = \"groq\"", "preset", "GROQ_API_KEY is not set"),
        ("engine = \"SECRET\"", "engine", "`brave`"),
        ("key = \"SECRET\"", "key", "`key_env`"),
        (
            "key_env = \"SECRET\"\nurl = \"http://a.test\"",
            "key_env",
            "not the secret",
        ),
        (
            "key_env = \"NO_KEY\"\nurl = \"http://a.test\"",
            "key_env",
            "NO_KEY is not set",
        ),
        (
            "key_env = \"BROKEN_KEY\"\nurl = \"http://a.test\"",
            "key_env",
            "control character",
        ),
        (
            "key_header = \"Bearer SECRET\"\npreset = \"openai\"",
            "key_header",
            "invalid name",
        ),
        (
            "name = \"first\"\nurl = \"http://a.test\"",
            "name",
            "of its own",
        ),
    ];
    let first = "[[route]]\n[[route.provider]]\nname = \"first\"\nurl = \"http://b.test\"";
    for (setting, key, says) in cases {
        let text = format!(
            "{first}\n[[route.provider]]\n{}",
            setting.replace("SECRET", SECRET)
        );
        assert_mistake(&text, 6, &format!("route[0].provider[1].{key}"), says);
    }
    let text = format!("{first}\n[[route.provider]]\npreset = \"azure\"");
    assert_mistake(&text, 5, "route[0].provider[1].url", "base URL");
}

#[test]
fn a_mistake_elsewhere_names_its_line_and_key() {
    let route = "[[route]]\nprovider = [{ url = \"http://a.test\" }]\n";
    assert_mistake(&format!("{route}key_env = {SECRET}"), 3, "", "quoted");
    assert_mistake(&format!("{route}{route}"), 3, "route[1].path", "same path");
    assert_mistake("[[route]]", 1, "route[0].provider", "at least one");
    assert_mistake("[route]\npath = \"/\"", 1, "route", "double brackets");
    assert_mistake(
        "[server]\nlisten = \"0.0.0.0:1\"",
        2,
        "server.listen",
        "client token",
    );
    assert_mistake(
        "[server]\ntoken_env = \"SHORT_TOKEN\"",
        2,
        "server.token_env",
        "16",
    );
    assert_eq!(setup("").unwrap_err().key(), "route");
}

#[test]
fn windows_line_ends_and_a_byte_order_mark_keep_the_line_numbers() {
    let text = "\u{feff}[[route]]\r\n[[route.provider]]\r\nurl = \"nowhere\"\r\n";
    assert_mistake(text, 3, "route[0].provider[0].url", "base URL");
}

#[test]
fn debug_output_holds_no_secret() {
    let text = format!(
        r#"server = {{ listen = "0.0.0.0:1", token_env = "TWO_TOKENS" }}
        [[route]]
        [[route.provider]]
        url = "http://a.test/?key={SECRET}"
        key_env = "MY_KEY"
        headers = {{ x-tenant = "{SECRET}" }}"#
    );
    let (config, setup) = (Config::from_toml(&text).unwrap(), setup(&text).unwrap());
    assert_eq!(
        setup.server.tokens,
        [format!("{SECRET}a"), format!("{SECRET}b")]
    );
    assert!(!format!("{config:?} {setup:?}").contains(SECRET));
}

#[test]
fn providers_are_named_for_their_preset_or_host() {
    let text = r#"[[route]]
        provider = [{ preset = "openai" }, { preset = "openai" }, { url = "http://a.test:81/v1" }]"#;
    let route = &setup(text).unwrap().routes[0];
    assert_eq!(route.providers, ["openai", "openai-2", "a.test:81"]);
    assert_eq!(route.profile, crate::Profile::Llm);
}

#[tokio::test(start_paused = true)]
async fn each_provider_gets_its_own_key_model_and_price() {
    let text = r#"[[route]]
        profile = "llm"
        [[route.provider]]
        url = "http://a.test/v1"
        key_env = "MY_KEY"
        key_query = "key"
        [[route.provider]]
        url = "http://b.test/v2"
        key_env = "MY_KEY"
        key_header = "x-api-key"
        headers = { x-tenant = "us" }
        models = { big = "large" }
        price = { per_call = 0.0025 }"#;
    let (a, b) = (
        kit::Upstream::openai().script([503]),
        kit::Upstream::openai(),
    );
    let response = send(&setup(text).unwrap().routes[0], &network(&a, &b), chat()).await;

    assert_eq!(a.requests()[0].query("key").unwrap(), SECRET);
    let sent = &b.requests()[0];
    assert_eq!(sent.uri, "http://b.test/v2/chat/completions");
    assert_eq!(
        (sent.header("x-api-key"), sent.header("x-tenant")),
        (Some(SECRET), Some("us"))
    );
    assert_eq!(sent.json()["model"], "large");
    let cost = Report::of(&response).unwrap().attempts()[1].cost();
    assert_eq!(cost, Some(Money::from_micros(2500)));
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_gives_the_advice_in_the_file() {
    let route = route(
        r#"run_budget = { money = "0.02" }
        prices.big = { per_call = 0.01 }
        advice.budget_spent = "Stop.""#,
    );
    let a = kit::Upstream::openai();
    let network = network(&a, &a);
    for _ in 0..2 {
        assert_eq!(send(&route, &network, chat()).await.status(), 200);
    }
    let refusal = send(&route, &network, chat()).await;
    assert_eq!(
        Report::of(&refusal).unwrap().advice().unwrap().text(),
        "Stop."
    );
}

#[tokio::test(start_paused = true)]
async fn the_longest_cache_path_sets_the_lifetime() {
    let route = route(r#"cache = { ttl = "5m", paths = { "/news" = "10s" } }"#);
    let a = kit::Upstream::silent();
    let network = network(&a, &a);
    let source = async |path| {
        Report::of(&send(&route, &network, get(path)).await)
            .unwrap()
            .source()
    };
    assert_eq!(
        [source("/news").await, source("/wiki").await],
        [Source::Upstream; 2]
    );
    tokio::time::sleep(Duration::from_secs(11)).await;
    assert_eq!(
        [source("/news").await, source("/wiki").await],
        [Source::Upstream, Source::Cached]
    );
}

#[tokio::test(start_paused = true)]
async fn a_ceiling_spills_calls_and_then_paces_them() {
    let route = route(r#"request_ceiling = { limit = 6, per = "1m", burst = 1 }"#);
    let (a, b) = (kit::Upstream::silent(), kit::Upstream::silent());
    for _ in 0..3 {
        assert_eq!(send(&route, &network(&a, &b), chat()).await.status(), 200);
    }
    assert_eq!(
        (a.received() + b.received(), a.elapsed().as_secs()),
        (3, 10)
    );
}

#[tokio::test(start_paused = true)]
async fn a_providers_own_ceiling_replaces_the_routes() {
    let text = r#"[[route]]
        request_ceiling = { limit = 1, per = "1d" }
        provider = [
            { url = "http://a.test", request_ceiling = { limit = 3, per = "1d" } },
            { url = "http://b.test" },
        ]"#;
    let route = &setup(text).unwrap().routes[0];
    let (a, b) = (kit::Upstream::silent(), kit::Upstream::silent());
    for status in [200, 200, 200, 200, 429] {
        assert_eq!(send(route, &network(&a, &b), chat()).await.status(), status);
    }
    assert_eq!((a.received(), b.received()), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn the_deadline_ends_a_call_and_a_hedge_saves_one() {
    let hung = kit::Upstream::silent().always(Reply::hang());
    let response = send(
        &route(r#"deadline = "3s""#),
        &network(&hung, &hung),
        get("/"),
    )
    .await;
    assert_eq!(
        (response.status().as_u16(), hung.elapsed().as_secs()),
        (504, 3)
    );

    let b = kit::Upstream::silent();
    let response = send(
        &route(r#"hedge_after = "2s""#),
        &network(&hung, &b),
        get("/"),
    )
    .await;
    assert_eq!(
        (response.status().as_u16(), b.elapsed().as_secs()),
        (200, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn the_breaker_opens_when_the_file_says() {
    let route =
        route(r#"breaker = { failures_in_a_row = 2, cool_down = { first = "1m", max = "1m" } }"#);
    let (a, b) = (kit::Upstream::silent().always(500), kit::Upstream::silent());
    for _ in 0..4 {
        assert_eq!(send(&route, &network(&a, &b), get("/")).await.status(), 200);
    }
    assert_eq!(a.received(), 2);
}

#[cfg(feature = "redis")]
#[test]
fn a_mistake_in_the_redis_table_is_named_without_its_secrets() {
    let route = "[[route]]\nprovider = [{ url = \"http://a.test\" }]";
    let url = format!("url = \"redis://:{SECRET}@r.test\"");
    for (table, cause) in [
        (String::new(), "one of url and url_env"),
        ("url_env = \"MY_KEY\"".to_owned(), "the URL must"),
        (
            format!("{url}\npassword_env = \"NO_KEY\""),
            "NO_KEY is not set",
        ),
        (format!("{url}\nnamespace = \"a b\""), "the namespace must"),
        (
            format!("{url}\nca_file = \"no such file\""),
            "redis.ca_file",
        ),
    ] {
        let error = setup(&format!("[redis]\n{table}\n{route}"))
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause) && !error.contains(SECRET), "{error}");
    }
    let alone = setup(&format!("{route}\nfleet_max_in_flight = 5")).unwrap_err();
    assert_eq!(alone.key(), "route[0].fleet_max_in_flight");
    let capped = format!("[redis]\n{url}\n{route}\ntotal_budget.calls = 5");
    assert_mistake(&capped, 5, "route[0].total_budget", "each process");
    let joined = setup(&format!("[redis]\n{url}\n{route}")).unwrap();
    assert!(joined.fleet.is_some() && !format!("{joined:?}").contains(SECRET));
}

#[tokio::test(start_paused = true)]
async fn a_search_whose_body_has_yet_to_be_read_is_cut_to_its_count() {
    let provider = r#"{ engine = "serper", url = "http://127.0.0.1:1", key_env = "MY_KEY" }"#;
    let setup = setup(&format!("[[route]]\nprovider = [{provider}]")).unwrap();
    let found = Reply::ok().body(r#"{"organic":[{"link":"a"},{"link":"b"}]}"#);
    let route = &setup.routes[0];
    let service = route.stack.layer(kit::Upstream::silent().always(found));
    let query = Body::new(String::from(r#"{"query":"rust","count":1}"#));
    let response = route.send(service, Request::post("/").body(query).unwrap());
    let reply = crate::testing::text(response.await.unwrap()).await;
    assert_eq!(reply.matches("snippet").count(), 1, "{reply}");
}

#[tokio::test(start_paused = true)]
async fn an_id_in_a_providers_query_is_left_alone_as_data() {
    const PROJECT: &str = "3f2c8a9e-1111-4222-8333-444455556666";
    let url = format!("http://a.test/?client_id=acme-portal&project={PROJECT}");
    let route = &setup(&format!("[[route]]\nprovider = [{{ url = '{url}' }}]"))
        .unwrap()
        .routes[0];
    let place = format!("/projects/{PROJECT}/items/1");
    let created = Reply::status(201)
        .header("location", &place)
        .body("acme-portal");
    let a = kit::Upstream::silent().always(created);
    let mut response = send(route, &network(&a, &a), get("/items")).await;
    route.secrets.conceal(&mut response).await;
    assert_eq!(response.headers()["location"], place);
    assert_eq!(crate::testing::text(response).await, "acme-portal");
}
