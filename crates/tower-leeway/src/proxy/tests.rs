use std::time::Duration;

use http::Request;
use leeway_testkit as kit;
use tower::{Layer, ServiceExt};

use super::*;
use crate::call::advice::{AdviceTexts, Reason};
use crate::{Body, CallOptions, Freshness, LeewayLayer, Priority, Provider, ProviderFailoverLayer};

fn prepared(headers: &[(&str, &str)]) -> Result<Parts, InvalidHeader> {
    let mut request = Request::get("/");
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let (mut head, ()) = request.body(()).unwrap().into_parts();
    prepare_request(&mut head).map(|()| head)
}

fn options(headers: &[(&str, &str)]) -> CallOptions {
    let mut head = prepared(headers).unwrap();
    head.extensions.remove().unwrap_or_default()
}

#[test]
fn priority_is_read_as_a_structured_field() {
    let priority = |value| options(&[("priority", value)]).priority;
    assert_eq!(priority("u=0"), Some(Priority::URGENT));
    assert_eq!(priority("i, u=7;note=x"), Some(Priority::BATCH));
    for ignored in ["u=8", "u=-1", "u=\"1\"", "u=(1)", "high", "U=1", ""] {
        assert_eq!(priority(ignored), None, "{ignored}");
    }
}

#[test]
fn headers_combine_into_one_set_of_options() {
    let options = options(&[
        ("x-leeway-deadline", "30s"),
        ("priority", "junk!"),
        ("x-leeway-max-wait", "500ms"),
        ("x-leeway-freshness", "5m"),
    ]);
    assert_eq!(options.limits.deadline, Some(Duration::from_secs(30)));
    assert_eq!(options.limits.max_wait, Some(Duration::from_millis(500)));
    let age = Duration::from_secs(300);
    assert_eq!(options.freshness, Some(Freshness::MaxAge(age)));
}

#[test]
fn an_unusable_option_is_named_and_not_repeated() {
    for (name, value) in [
        ("x-leeway-deadline", "2h"),
        ("x-leeway-freshness", "stale"),
        ("x-leeway-max-wait", "18446744073709551615s1000ms"),
    ] {
        let message = prepared(&[(name, value)]).unwrap_err().to_string();
        assert!(
            message.contains(name) && !message.contains(value),
            "{message}"
        );
    }
}

#[test]
fn a_run_belongs_to_the_callers_credentials() {
    let run = |key, name| options(&[("x-api-key", key), ("x-run-id", name)]).run;
    assert_eq!(run("ann", "1"), run("ann", "1"));
    assert_ne!(run("ann", "1"), run("bob", "1"));
    assert_ne!(run("ann", "1"), run("ann", "2"));
    assert_eq!(run("ann", ""), None);
}

#[test]
fn only_end_to_end_headers_are_sent_on() {
    let head = prepared(&[
        ("connection", "keep-alive, X-Hop"),
        ("x-hop", "1"),
        ("transfer-encoding", "chunked"),
        ("host", "localhost"),
        ("accept-encoding", "zstd"),
        ("x-leeway-affinity", "chat"),
        ("accept", "*/*"),
    ]);
    assert_eq!(Vec::from_iter(head.unwrap().headers.keys()), ["accept"]);
}

#[tokio::test(start_paused = true)]
async fn any_name_and_advice_fit_in_headers() {
    let network = kit::Network::new()
        .host("a.test", &kit::Upstream::openai().script([503]))
        .host("b.test", &kit::Upstream::openai().script([404]));
    let providers = [("é \"1\"", "http://a.test"), ("b", "http://b.test")];
    let providers = providers.map(|(name, url)| Provider::new(name, url));
    let stack = LeewayLayer::default()
        .failover(ProviderFailoverLayer::new(providers).unwrap())
        .advice(AdviceTexts::new().set(Reason::BadRequest, "100%\nnö"));

    let call = stack.layer(network).oneshot(Request::new(Body::empty()));
    let mut response = call.await.unwrap();
    prepare_response(&mut response);

    let headers = response.headers();
    assert_eq!(
        headers["x-leeway-attempts"],
        r#""%C3%A9 \"1\"";verdict=transient;status=503;ms=0, "b";verdict=bad_request;status=404;ms=0"#
    );
    assert_eq!(headers["x-leeway-provider"], "b");
    assert_eq!(headers["x-leeway-reason"], "bad_request");
    assert_eq!(headers["x-leeway-advice"], "100%25%0An%C3%B6");
}

#[test]
fn a_length_beside_chunked_framing_is_not_passed_on() {
    let head = prepared(&[("content-length", "3"), ("transfer-encoding", "chunked")]);
    assert!(head.unwrap().headers.is_empty());
}

#[test]
fn a_session_names_a_run_that_belongs_to_the_callers_key() {
    let run = |path: &str, headers: &[(&str, &str)]| {
        let request = headers
            .iter()
            .fold(Request::post(path), |request, (name, value)| {
                request.header(*name, *value)
            });
        let (mut head, ()) = request.body(()).unwrap().into_parts();
        let is_named = names_run(&head);
        prepare_request(&mut head).unwrap();
        let run = head
            .extensions
            .remove::<crate::CallOptions>()
            .and_then(|options| options.run);
        assert_eq!(is_named, run.is_some());
        run
    };
    let (session, named) = (("session-id", "s"), ("x-run-id", "r"));
    let own = run("/responses", &[session]);
    assert!(own.is_some());
    assert_ne!(
        run("/responses", &[session, ("authorization", "other")]),
        own
    );
    assert_eq!(
        run("/responses", &[named, session]),
        run("/responses", &[named])
    );
    assert_eq!(run("/orders", &[session]), None);
}

#[tokio::test(start_paused = true)]
async fn a_header_says_why_a_call_could_not_move() {
    let providers = ["a", "b"].map(|name| Provider::new(name, format!("http://{name}.test")));
    let service = ProviderFailoverLayer::new(providers)
        .unwrap()
        .layer(kit::Upstream::silent().always(503));
    let mut response = service
        .oneshot(Request::get("/?sig=1").body(Body::empty()).unwrap())
        .await
        .unwrap();
    prepare_response(&mut response);
    assert_eq!(
        response.headers()["x-leeway-restriction"],
        "Its query has a part that may be a secret."
    );
}
