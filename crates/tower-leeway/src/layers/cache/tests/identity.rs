//! Credentials that are added beneath the cache.

use super::*;

#[derive(Clone)]
struct User(&'static str);

fn of(user: &'static str) -> http::Request<Body> {
    let mut request = get(URL);
    request.extensions_mut().insert(User(user));
    request
}

/// A provider that takes a second to tell each caller their own credential.
fn echoing(cache_control: &'static str) -> Upstream {
    Upstream::silent().respond(move |request| {
        let reply = Reply::ok().body(request.header("x-user-token").unwrap().to_owned());
        reply.header("cache-control", cache_control).after(secs(1))
    })
}

fn signed(cache: DedupeCacheLayer, provider: &Upstream) -> impl Client + use<> {
    let sign = |request: http::Request<Body>| {
        let user = request.extensions().get().map_or("nobody", |User(it)| it);
        request.header("x-user-token", user)
    };
    (ServiceBuilder::new().layer(cache).map_request(sign)).service(provider.clone())
}

async fn texts(client: &impl Client, requests: [http::Request<Body>; 2]) -> Vec<String> {
    join_all(client.send_all(requests).await.into_iter().map(text)).await
}

#[tokio::test(start_paused = true)]
async fn a_reply_to_a_hidden_credential_is_never_shared() {
    for control in ["max-age=60", "private, max-age=60", "public, private"] {
        let provider = echoing(control);
        let client = signed(DedupeCacheLayer::new().profile(Profile::Search), &provider);
        assert_eq!(text(client.send(get(URL)).await).await, "nobody");
        for _ in 0..2 {
            assert_eq!(texts(&client, [of("ann"), of("bo")]).await, ["ann", "bo"]);
        }
        assert_eq!(provider.received(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_under_a_hidden_credential_is_not_shared() {
    for failure in [Reply::status(401), Reply::status(503), Reply::reset()] {
        let provider = echoing("max-age=60").script([failure.after(secs(1))]);
        let client = signed(DedupeCacheLayer::new().answer_errors(true), &provider);
        assert_eq!(texts(&client, [of("ann"), of("bo")]).await[1], "bo");
    }
}

#[tokio::test(start_paused = true)]
async fn a_public_reply_is_shared_in_flight_and_stored() {
    let provider = echoing("Public, max-age=60");
    let client = signed(DedupeCacheLayer::new(), &provider);
    client.send_all([of("ann"), of("bo")]).await;
    assert!(is_hit(&client, of("cy")).await);
    assert_eq!(provider.received(), 1);
}

#[tokio::test(start_paused = true)]
async fn calls_wait_for_each_other_only_while_replies_are_public() {
    let private = || Reply::ok().after(secs(1));
    let provider = echoing("public").script([private(), private(), private()]);
    let client = signed(DedupeCacheLayer::new(), &provider);
    client.send(of("ann")).await;
    let start = Instant::now();
    client.send_all([of("ann"), of("bo")]).await;
    assert_eq!(start.elapsed(), secs(1));

    client.send(of("ann")).await;
    client.send_all([of("ann"), of("bo")]).await;
    assert_eq!(provider.received(), 5);
}

#[tokio::test(start_paused = true)]
async fn each_named_account_has_replies_of_its_own() {
    let by_closure = DedupeCacheLayer::new()
        .account_with(|head| head.extensions.get().map(|User(name)| name.to_string()));
    let by_option = |user| of(user).with(CallOptions::new().account(user));
    for (cache, request) in [
        (by_closure, of as fn(_) -> _),
        (DedupeCacheLayer::new(), by_option),
    ] {
        let provider = echoing("private, max-age=60");
        let client = signed(cache, &provider);
        for _ in 0..2 {
            let requests = [request("ann"), request("bo")];
            assert_eq!(texts(&client, requests).await, ["ann", "bo"]);
        }
        assert_eq!(provider.received(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_shows_its_credential_is_cached_whatever_its_extensions() {
    let client = signed(DedupeCacheLayer::new(), &echoing("max-age=60"));
    let request = || of("ann").header("authorization", "Bearer ann");
    client.send(request()).await;
    assert!(is_hit(&client, request()).await);
}

#[tokio::test(start_paused = true)]
async fn the_extensions_of_our_own_layers_hide_nothing() {
    let providers = [crate::Provider::new("a", "http://a.test")];
    let client = ServiceBuilder::new()
        .layer(crate::ClassifiedRetryLayer::new())
        .layer(crate::ProviderFailoverLayer::new(providers).unwrap())
        .service(search(&Upstream::silent()));
    client.send(get(URL)).await;
    assert!(is_hit(&client, with(Freshness::Fresh)).await);
}

#[cfg(feature = "reqwest")]
#[tokio::test]
async fn the_timeout_of_a_reqwest_request_hides_nothing() {
    let server = Upstream::silent().serve();
    let stack = crate::LeewayLayer::new(Profile::Search);
    let builder = reqwest::Client::builder().no_proxy();
    let client = crate::clients::ReqwestClient::new(stack, builder).unwrap();
    for _ in 0..2 {
        let request = client.get(server.url()).timeout(secs(30));
        request.send().await.unwrap();
    }
    assert_eq!(server.received(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_project_header_does_not_say_whose_request_it_is() {
    #[derive(Clone)]
    struct User;

    let client = search(&Upstream::silent());
    let request = || {
        let mut request = get(URL).header("openai-project", "p");
        request.extensions_mut().insert(User);
        request
    };
    client.send(request()).await;
    assert!(!is_hit(&client, request()).await);
}

#[tokio::test(start_paused = true)]
async fn reads_that_affinity_may_send_to_different_accounts_are_not_merged() {
    let provider = Upstream::silent().latency(secs(1));
    let client = DedupeCacheLayer::new()
        .profile(Profile::Llm)
        .layer(provider.clone());
    let read = |key| get("http://a.test/v1/files").with(CallOptions::new().affinity(key));
    client.send_all(["one", "two", "two"].map(read)).await;
    assert_eq!(provider.received(), 2);
}
