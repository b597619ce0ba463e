use leeway_testkit::{ClosedPort, Quota};
use tower::ServiceBuilder;
use tower_leeway::{Budget, CallOptions, ClassifiedRetryLayer, Source};

use super::*;

#[tokio::test]
async fn gets_through_a_429_with_the_body_url_and_report() {
    let server = limited_once();
    let url = format!("{}/items?q=a%20b&id=dQw4w9WgXcQ", server.url());
    let request = client(LeewayLayer::default()).post(&url).json(&[1, 2]);
    let response = request.send().await.unwrap();
    assert_eq!(server.statuses(), [429, 200]);
    assert_eq!(server.requests()[1].text(), "[1,2]");
    assert_eq!(response.url().as_str(), url);
    assert_eq!(response.remote_addr(), Some(server.address()));
    assert_eq!(report(&response).attempts().len(), 2);
    let length = response.content_length();
    assert_eq!(length, Some(response.bytes().await.unwrap().len() as u64));
}

#[tokio::test]
async fn takes_layers_stacked_by_hand() {
    let server = limited_once();
    let layers = ServiceBuilder::new().layer(ClassifiedRetryLayer::new());
    let client = ReqwestClient::new(layers, reqwest::Client::builder()).unwrap();
    assert_eq!(client.get(server.url()).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn default_headers_do_not_follow_a_failover() {
    let (main, backup) = (always(503), Upstream::openai().serve());
    let stack = failover(Profile::Generic, &main.url(), &backup.url());
    let client = ReqwestClient::new(stack, with_default_key(SECRET)).unwrap();
    let response = client.get(main.url()).send().await.unwrap();
    assert_eq!(report(&response).served_by(), Some("backup"));
    assert_eq!(main.requests()[0].header("x-api-key"), Some(SECRET));
    assert_has_only_its_own_key(&backup);
    assert!(!format!("{client:?}").contains(SECRET));
}

#[tokio::test]
async fn a_post_that_could_not_connect_fails_over() {
    let (main, backup) = (ClosedPort::reserve(), Upstream::openai().serve());
    let client = client(failover(Profile::Generic, &main.url(), &backup.url()));
    assert_eq!(client.post(main.url()).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_failover_does_not_go_around_a_proxy() {
    let (main, backup) = (ClosedPort::reserve(), Upstream::openai().serve());
    let proxy = Upstream::openai().script([503]).serve();
    let proxied = || reqwest::Client::builder().proxy(reqwest::Proxy::all(proxy.url()).unwrap());
    let stack = || failover(Profile::Generic, &main.url(), &backup.url());

    let client = ReqwestClient::new(stack(), proxied()).unwrap();
    assert_skipped_the_backup(&client.get(main.url()).send().await.unwrap());

    proxy.enqueue(503);
    let client = ReqwestClient::with_fallback(stack(), proxied(), proxied()).unwrap();
    let response = client.get(main.url()).send().await.unwrap();
    assert_eq!(report(&response).served_by(), Some("backup"));
    assert_eq!((proxy.received(), backup.received()), (4, 0));
}

#[tokio::test]
async fn clients_on_one_stack_share_no_cached_reply() {
    let server = Upstream::openai().serve();
    let stack = LeewayLayer::new(Profile::Search);
    let [one, other] =
        ["1", "2"].map(|key| ReqwestClient::new(stack.clone(), with_default_key(key)).unwrap());
    let mut sources = Vec::new();
    for client in [&one, &other, &one.clone()] {
        sources.push(report(&client.get(server.url()).send().await.unwrap()).source());
    }
    assert_eq!(
        sources,
        [Source::Upstream, Source::Upstream, Source::Cached]
    );
}

#[tokio::test]
async fn a_client_with_cookies_caches_nothing() {
    let server = Upstream::openai().serve();
    let builder = reqwest::Client::builder().cookie_store(true);
    let client = ReqwestClient::new(LeewayLayer::new(Profile::Search), builder).unwrap();
    for _ in 0..2 {
        client.get(server.url()).send().await.unwrap();
    }
    assert_eq!(server.received(), 2);
}

#[tokio::test]
async fn a_quota_is_shared_only_where_the_key_is_seen_to_be_the_same() {
    let quota = Quota::per_minute(1);
    let server = Upstream::openai().quota(quota).per_credential().serve();
    let stack = LeewayLayer::default().fail_fast(true);
    let clients =
        ["1", "2"].map(|key| ReqwestClient::new(stack.clone(), with_default_key(key)).unwrap());
    let mut sources = Vec::new();
    for client in &clients {
        sources.push(report(&client.post(server.url()).send().await.unwrap()).source());
    }
    for client in &clients {
        let request = client.post(server.url()).header("x-api-key", "3");
        sources.push(report(&request.send().await.unwrap()).source());
    }
    assert_eq!(server.statuses(), [200; 3]);
    assert_eq!(sources[3], Source::Local);
}

#[tokio::test]
async fn redirects_are_followed_only_within_the_origin() {
    let elsewhere = Upstream::openai().serve();
    let script = [redirect("/moved"), redirect(&elsewhere.url())];
    let server = Upstream::openai().script(script).serve();
    let client = ReqwestClient::new(LeewayLayer::default(), with_default_key(SECRET)).unwrap();
    let response = client.post(server.url()).body("text").send().await.unwrap();
    assert_eq!(
        (response.status().as_u16(), response.url().path()),
        (307, "/moved")
    );
    assert_eq!(server.requests()[1].text(), "text");
    assert_eq!(elsewhere.received(), 0);
}

#[tokio::test]
async fn a_post_is_not_sent_again_when_the_page_that_it_led_to_is_limited() {
    let created = Reply::status(303).header("location", "/orders/17");
    let server = Upstream::silent()
        .script([created, Reply::status(429)])
        .serve();
    let request = client(LeewayLayer::default())
        .post(server.url())
        .body("order");
    assert_eq!(request.send().await.unwrap().status(), 429);
    assert_eq!(server.received(), 2);
}

#[tokio::test]
async fn a_backups_key_follows_no_redirect() {
    let (main, elsewhere) = (always(503), Upstream::openai().serve());
    let backup = always(redirect(&elsewhere.url()));
    let client = client(failover(Profile::Generic, &main.url(), &backup.url()));
    client.get(main.url()).send().await.unwrap();
    assert_eq!((backup.received(), elsewhere.received()), (1, 0));
}

#[tokio::test]
async fn errors_show_no_secret_parameter() {
    let closed = ClosedPort::reserve();
    let script = [
        redirect(&format!("/moved?odd={SECRET}&q=1")),
        Reply::status(404),
    ];
    let server = Upstream::openai().script(script).always(404).serve();
    for url in [server.url(), server.url(), closed.url()] {
        let provider = Provider::new("main", &url).secret_query("odd", SECRET);
        let providers = ProviderFailoverLayer::new([provider]).unwrap();
        let client = client(LeewayLayer::default().failover(providers).max_attempts(1));
        let query = [("api_key", SECRET), ("code", SECRET), ("sig", SECRET)];
        let response = client.get(url).query(&query).send().await;
        assert_hides_the_secret(&response.and_then(|it| it.error_for_status()).unwrap_err());
    }
}

#[tokio::test]
async fn an_invalid_request_is_reported_at_once() {
    let client = client(LeewayLayer::default());
    let budget = Budget::calls(9);
    let sent = budget.scope(client.get("ftp://127.0.0.1/").send()).await;
    assert!(sent.unwrap_err().is_builder());
    assert_eq!(budget.spent(), Budget::calls(9).spent());
}

#[tokio::test]
async fn a_requests_timeout_covers_the_whole_call() {
    let server = always(Reply::hang());
    let request = client(LeewayLayer::default()).get(server.url());
    let sent = request.timeout(Duration::from_millis(300)).send().await;
    assert!(sent.unwrap_err().is_timeout());
    assert!(server.received() <= 1);
}

#[tokio::test]
async fn a_response_streams_and_its_stall_is_a_timeout() {
    let server = endless();
    let options = CallOptions::new().idle_timeout(Duration::from_millis(500));
    let request = client(LeewayLayer::default()).get(server.url());
    let mut response = request.options(options).send().await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), "data: first\n\n");
    assert!(response.chunk().await.unwrap_err().is_timeout());
}

#[tokio::test]
async fn a_streamed_upload_is_sent_once() {
    let server = limited_once();
    let chunks = futures_util::stream::iter(["a", "b"].map(Ok::<_, std::io::Error>));
    let request = client(LeewayLayer::default()).put(server.url());
    let response = request
        .body(reqwest::Body::wrap_stream(chunks))
        .send()
        .await;
    assert_eq!(response.unwrap().status(), 429);
    assert_eq!(server.requests()[0].text(), "ab");
}

#[tokio::test]
async fn a_longer_timeout_leaves_a_deadline_as_it_is() {
    let server = always(Reply::hang());
    let options = CallOptions::new().deadline(Duration::from_millis(50));
    let request = client(LeewayLayer::default()).get(server.url());
    let sent = request.options(options).timeout(Duration::MAX).send();
    let sent = tokio::time::timeout(Duration::from_secs(20), sent).await;
    assert!(sent.unwrap().unwrap_err().is_timeout());
}

#[tokio::test]
async fn a_client_told_to_follow_no_redirect_follows_none() {
    let server = always(redirect("/moved"));
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let client = ReqwestClient::new(LeewayLayer::default(), builder).unwrap();
    assert_eq!(client.get(server.url()).send().await.unwrap().status(), 307);
    assert_eq!(server.received(), 1);
}

#[tokio::test]
async fn a_gzip_reply_of_several_members_is_whole_from_any_provider() {
    let main = Upstream::openai().script([gzip_members()]).always(503);
    let (main, backup) = (main.serve(), always(gzip_members()));
    let client = client(failover(Profile::Generic, &main.url(), &backup.url()));
    for server in [&main, &backup] {
        let response = client.get(main.url()).send().await.unwrap();
        assert_eq!(response.text().await.unwrap(), "one, two");
        assert_eq!(server.requests()[0].header("accept-encoding"), Some("gzip"));
    }
}

#[tokio::test]
async fn the_builders_choice_of_encodings_holds() {
    let server = always(gzip_members());
    let identity = (http::header::ACCEPT_ENCODING, "identity".parse().unwrap());
    let builder = reqwest::Client::builder;
    for (builder, asked, is_packed) in [
        (builder().no_gzip(), None, true),
        (
            builder().default_headers([identity].into_iter().collect()),
            Some("identity"),
            false,
        ),
    ] {
        let client = ReqwestClient::new(LeewayLayer::default(), builder).unwrap();
        let response = client.get(server.url()).send().await.unwrap();
        assert_eq!(
            response.headers().contains_key("content-encoding"),
            is_packed
        );
        assert_eq!(
            server.requests().pop().unwrap().header("accept-encoding"),
            asked
        );
    }
}
