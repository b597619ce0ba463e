use super::*;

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
        (
            "run_budget = { money = 1.5 }\nprice_table = false",
            "run_budget.money",
            "prices",
        ),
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
}

#[test]
fn a_header_that_the_gateway_removes_cannot_name_a_caller_or_an_account() {
    for setting in [
        "caller_header = 'X-Leeway-Caller'",
        "account_header = 'x-run-id'",
    ] {
        let text = format!("[[route]]\nprovider = [{{ url = 'http://a.test' }}]\n{setting}");
        let error = setup(&text).unwrap_err().to_string();
        assert!(error.contains("removes this header"), "{error}");
    }
}

#[cfg(feature = "sqlite")]
#[test]
fn a_reload_neither_moves_nor_drops_the_store() {
    let with = |store: &str| {
        let route = "[[route]]\nprovider = [{ url = 'http://a.test' }]";
        Config::from_toml(&format!("{store}\n{route}")).unwrap()
    };
    let (stored, none) = (with("store.path = 'one.sqlite'"), with(""));
    let running = stored.rebuild(&none.build(env).unwrap(), env).unwrap();
    assert!(stored.rebuild(&running, env).is_ok());
    for changed in [with("store.path = 'two.sqlite'"), none] {
        let error = changed.rebuild(&running, env).unwrap_err().to_string();
        assert!(error.contains("needs a restart"), "{error}");
    }
}
