use super::*;

/// Each quota has room for one call, so a call is refused exactly when an earlier one shared its quota.
const ONE_CALL: &str = "request_ceiling = { limit = 1, per = '1d' }";

fn limited(settings: &str) -> Route {
    let text = format!("server.token_env = 'TWO_TOKENS'\n[[route]]\n{ONE_CALL}\n{settings}");
    setup(&text).unwrap().routes.remove(0)
}

fn ask(model: &str, key: &str) -> Request<Body> {
    let request = Request::post("/chat/completions").header("x-api-key", key);
    request
        .body(format!(r#"{{"model":"{model}"}}"#).into())
        .unwrap()
}

async fn served(route: &Route, requests: impl IntoIterator<Item = Request<Body>>) -> Vec<bool> {
    let a = kit::Upstream::silent();
    let mut served = Vec::new();
    for request in requests {
        served.push(send(route, &network(&a, &a), request).await.status() == 200);
    }
    served
}

#[tokio::test(start_paused = true)]
async fn providers_with_one_account_share_its_quota() {
    let keys = "provider = [{ url = 'http://a.test', headers.x-api-key = 'one' @ }, { url = 'http://a.test', headers.x-api-key = 'two' @ }]";
    for (settings, expected) in [
        (keys.replace('@', ""), [true, true]),
        (keys.replace('@', ", account = 'acme'"), [true, false]),
        (
            format!("account = 'acme'\n{}", keys.replace('@', "")),
            [true, false],
        ),
        (
            format!(
                "account = 'acme'\n{}",
                keys.replacen('@', ", account = 'other'", 1)
                    .replace('@', "")
            ),
            [true, true],
        ),
    ] {
        assert_eq!(
            served(&limited(&settings), [get("/1"), get("/2")]).await,
            expected,
            "{settings}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_routes_account_paces_its_callers_keys_as_one() {
    let route = limited("account = 'acme'\nprovider = [{ url = 'http://a.test' }]");
    assert_eq!(
        served(&route, [ask("big", "one"), ask("big", "two")]).await,
        [true, false]
    );
}

#[tokio::test(start_paused = true)]
async fn an_account_in_a_header_holds_for_its_own_client_only() {
    let route = limited("account_header = 'X-Org'\nprovider = [{ url = 'http://a.test' }]");
    let calls = [
        ("ann", "acme", "1"),
        ("ann", "acme", "2"),
        ("ann", "other", "3"),
        ("bob", "acme", "4"),
    ];
    let requests = calls.map(|(client, account, key)| {
        let (mut head, body) = ask("big", key).into_parts();
        head.headers.insert("x-org", account.parse().unwrap());
        route.name_account(&mut head, client);
        Request::from_parts(head, body)
    });
    assert_eq!(served(&route, requests).await, [true, false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn models_in_one_scope_share_a_quota_under_the_providers_names() {
    let route = limited(
        "profile = 'llm'
        quota_scopes = [{ name = 'large', models = ['big-*', 'huge'] }]
        provider = [{ url = 'http://a.test', models = { alias = 'huge' } }]",
    );
    let requests = ["big-1", "big-2", "alias", "huge-2", "small"].map(|model| ask(model, "key"));
    assert_eq!(
        served(&route, requests).await,
        [true, false, false, true, true]
    );
}

#[tokio::test(start_paused = true)]
async fn paths_in_a_scope_have_a_quota_apart_from_the_rest() {
    let route = limited(
        "quota_scopes = [{ name = 'reports', paths = ['/users/*/reports', '/api/export'] }]
        provider = [{ url = 'http://a.test/api' }]",
    );
    let paths = [
        "/users/1/reports/7",
        "/users/2/reports",
        "/export",
        "/exports",
        "/users/1",
    ];
    assert_eq!(
        served(&route, paths.map(get)).await,
        [true, false, false, true, false]
    );
}

#[tokio::test(start_paused = true)]
async fn a_route_or_a_provider_can_put_all_models_in_one_scope() {
    for settings in [
        "quota_scope = 'all'\nprovider = [{ url = 'http://a.test' }]",
        "provider = [{ url = 'http://a.test', quota_scope = 'all' }]",
    ] {
        let route = limited(&format!("profile = 'llm'\n{settings}"));
        assert_eq!(
            served(&route, [ask("big", "key"), ask("small", "key")]).await,
            [true, false]
        );
    }
}

#[test]
fn names_that_would_be_unsafe_or_do_nothing_are_refused() {
    let keyless = "provider = [{ url = 'http://a.test' }]";
    for (setting, rest, key, says) in [
        (
            "account_header = 'x-org'",
            keyless,
            "account_header",
            "a token for each client",
        ),
        (
            "account_header = 'x org'",
            keyless,
            "account_header",
            "header's name",
        ),
        (
            "account_header = 'x-org'",
            "provider = [{ preset = 'openai', url = 'http://a.test' }]",
            "account_header",
            "its own key",
        ),
        ("account = ' '", keyless, "account", "not empty"),
        (
            "quota_scopes = [{ name = 'a' }]",
            keyless,
            "quota_scopes[0]",
            "models or paths",
        ),
        (
            "quota_scopes = [{ name = 'a', models = ['*-mini'] }]",
            keyless,
            "quota_scopes[0].models",
            "at the end",
        ),
        (
            "quota_scopes = [{ name = 'a', paths = ['/u/{id}'] }]",
            keyless,
            "quota_scopes[0].paths",
            "any one segment",
        ),
    ] {
        assert_mistake(
            &format!("[[route]]\n{setting}\n{rest}"),
            2,
            &format!("route[0].{key}"),
            says,
        );
    }
}

#[test]
fn a_session_is_recorded_by_a_digest() {
    let route = route("caller_budget.calls = 5");
    let request = Request::post("/v1/messages").header("session-id", SECRET);
    let (mut head, ()) = request.body(()).unwrap().into_parts();
    route.name_caller(&mut head, "", None);
    let options = head.extensions.get::<crate::CallOptions>().unwrap();
    let crate::layers::budget::scopes::RunLabel(label) = options.attachments.get().unwrap();
    assert!(label.starts_with("session-") && !label.contains(SECRET));
}
