use leeway_testkit::{Reply, Upstream};

use crate::harness::Gateway;

#[tokio::test]
async fn the_root_is_the_upstream_as_it_was_written() {
    let server = Upstream::silent().serve();
    for base in ["/v1/search", "/v1/search/"] {
        let gateway = Gateway::before(&format!("{}{base}?key=1", server.url())).await;
        let sent = gateway.fetch("/?q=x").await.json();
        assert_eq!(sent["uri"], format!("{base}?q=x&key=1"));
    }
}

#[tokio::test]
async fn a_run_has_one_budget_at_the_root_and_below() {
    let server = Upstream::silent().serve();
    let url = format!("{}/v1", server.url());
    let gateway = Gateway::start(&["--upstream", &url, "--run-budget", "1"], &[]).await;
    for (path, status) in [("/", 200), ("/a", 429)] {
        let request = gateway.get(path).header("x-run-id", "one");
        assert_eq!(gateway.send(request, "").await.status, status);
    }
}

#[tokio::test]
async fn a_location_leads_where_the_provider_meant() {
    let provider = Upstream::silent();
    let server = provider.serve();
    let url = server.url();
    let settings = format!("route = [{{ path = '/api', provider = [{{ url = '{url}/v1' }}] }}]");
    let gateway = Gateway::with_file(&settings, &[]).await;

    let (within, beside) = (format!("{url}/v1/new"), format!("{url}/v10"));
    for (status, given, shown) in [
        (307, "/v1/new/?a=1#top", "/api/new/?a=1#top"),
        (307, "/v1?a=1", "/api?a=1"),
        (307, &within, "/api/new"),
        (307, "/v10", &beside),
        (307, &beside, &beside),
        (307, "new", "new"),
        (307, "//other.test/v1/new", "//other.test/v1/new"),
        (307, "http://other.test/v1", "http://other.test/v1"),
        (201, "/v1/new", "/api/new"),
        (201, &within, &gateway.url("/api/new")),
    ] {
        provider.enqueue(Reply::status(status).header("location", given));
        let answer = gateway.fetch("/api/old").await;
        assert_eq!(answer.header("location"), shown, "{status} {given}");
    }
}

#[tokio::test]
async fn the_next_page_is_fetched_through_the_gateway() {
    let provider = Upstream::silent();
    let server = provider.serve();
    let url = server.url();
    let settings = format!("route = [{{ path = '/api', provider = [{{ url = '{url}/v1' }}] }}]");
    let gateway = Gateway::with_file(&settings, &[]).await;

    let untouched =
        format!(r#"<{url}/v10>; title="a \" <{url}/v1>", <?p=1>, <http://other.test/v1>"#);
    let page = Reply::ok()
        .header(
            "link",
            format!(r#"<{url}/v1/a?p=2,3>; rel="next", </v1/a?p=9>; rel=last"#),
        )
        .header("link", &untouched)
        .header("link", "<never closed")
        .header("cache-control", "max-age=60");
    provider.enqueue(page);
    let next = gateway.url("/api/a?p=2,3");
    for source in ["upstream", "cached"] {
        let answer = gateway.fetch("/api/a").await;
        assert_eq!(answer.header("x-leeway-source"), source);
        let links: Vec<_> = answer.headers.get_all("link").iter().collect();
        let moved = format!(r#"<{next}>; rel="next", </api/a?p=9>; rel=last"#);
        assert_eq!(links, [&moved, &untouched, "<never closed"]);
    }
}

#[tokio::test]
async fn a_link_never_leads_from_tls_to_plain_http() {
    let provider = Upstream::silent();
    let server = provider.serve();
    let token = "a-token-of-the-client";
    let gateway = Gateway::start(&["--upstream", &server.url()], &[("LEEWAY_TOKEN", token)]).await;
    for (scheme, link) in [("https", "<https://gateway.test/b>"), ("", "</b>")] {
        provider.enqueue(Reply::ok().header("link", format!("<{}/b>", server.url())));
        let request = (gateway.get("/a").header("x-leeway-token", token))
            .header("host", "gateway.test")
            .header("x-forwarded-proto", scheme);
        assert_eq!(gateway.send(request, "").await.header("link"), link);
    }
}
