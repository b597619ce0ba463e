use super::*;
use crate::util::hash::fingerprint;
use crate::util::url::{hash_origin, host_label};
use http::Uri;

fn account(uri: &str, headers: &[(&str, &str)]) -> u64 {
    let mut request = http::Request::get(uri);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let (head, ()) = request.body(()).unwrap().into_parts();
    fingerprint(|hasher| {
        hash_origin(&head.uri, hasher);
        hash_credentials(&head, hasher);
    })
}

#[test]
fn accounts_differ_by_origin_and_credential() {
    let one = account("http://a/x", &[("x-api-key", "1")]);
    assert_ne!(one, account("http://a/x", &[("x-api-key", "2")]));
    assert_ne!(one, account("http://b/x", &[("x-api-key", "1")]));
    assert_ne!(
        account("http://a/?api_key=1", &[]),
        account("http://a/?api_key=2", &[])
    );
}

#[test]
fn what_changes_per_request_leaves_the_account_alone() {
    let signed = |signature| [("authorization", signature), ("idempotency-key", signature)];
    assert_eq!(
        account(
            "http://a/x?pageToken=1",
            &signed("AWS4-HMAC-SHA256 Credential=ID/1")
        ),
        account(
            "http://a/y?pageToken=2",
            &signed("AWS4-HMAC-SHA256 Credential=ID/2")
        ),
    );
}

#[test]
fn a_place_in_a_listing_is_no_credential() {
    let plain = account("http://a/x", &[]);
    for name in ["syncToken", "$skiptoken", "$deltatoken", "cursor_token"] {
        assert_eq!(account(&format!("http://a/x?{name}=1"), &[]), plain);
    }
    assert_eq!(account("http://a/x", &[("x-partition-key", "p")]), plain);
}

#[test]
fn the_label_has_no_password() {
    assert_eq!(host_label(&Uri::from_static("http://me:pw@a:81/x")), "a:81");
}

#[cfg(feature = "reqwest")]
#[test]
fn a_project_header_does_not_merge_named_accounts() {
    let [one, two] = ["one", "two"].map(|name| {
        let request = http::Request::get("/").header("openai-project", "p");
        let (head, ()) = request
            .extension(Sender::Account(name.into()))
            .body(())
            .unwrap()
            .into_parts();
        let mut hasher = std::hash::DefaultHasher::new();
        hash_credentials(&head, &mut hasher);
        hasher.finish()
    });
    assert_ne!(one, two);
}
