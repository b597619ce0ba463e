use super::*;

#[test]
fn random_keys_are_doubted_under_any_name() {
    let (digits, lower) = ("0123456789", "abcdefghijklmnopqrstuvwxyz");
    let base62 = [digits, lower, &lower.to_uppercase()].concat();
    let mut random = fastrand::Rng::with_seed(1);
    for (alphabet, length) in [
        ("0123456789abcdef", 32),
        (lower, 20),
        (&base62, 20),
        (&format!("{base62}-_"), 32),
        (&format!("{base62}+/"), 44),
    ] {
        let letters: Vec<_> = alphabet.chars().collect();
        for _ in 0..2000 {
            let key = (0..length).map(|_| letters[random.usize(..letters.len())]);
            let pair = format!("odd={}", key.collect::<String>());
            assert!(is_doubtful_parameter(&pair), "{pair}");
        }
    }
}

#[test]
fn only_a_whole_word_makes_a_name_harmless() {
    let data = "pageToken nextpagetoken next_token $skiptoken %24deltatoken syncToken NextRowKey \
                sec-websocket-key x-api-idempotency-key x-ms-documentdb-partitionkey";
    for name in data.split(' ') {
        assert!(!names_a_secret(name), "{name}");
    }
    let secrets = "pagerduty_token statuspage_token pagespeed_api_key nextcloud_password \
                   page_access_token pageAccessToken sync_key delta_sharing_token";
    for name in secrets.split(' ') {
        assert!(names_a_secret(name), "{name}");
    }
}

#[test]
fn key_is_a_credential_only_at_a_path_that_is_surely_for_a_model() {
    for (path, is_credential) in [
        ("/v1beta/models/m:generateContent", true),
        ("/v1/messages", true),
        ("/queues/7/messages", false),
    ] {
        let (head, ()) = http::Request::post(path).body(()).unwrap().into_parts();
        assert_eq!(
            is_credential_parameter(&head, "key=a"),
            is_credential,
            "{path}"
        );
    }
}
