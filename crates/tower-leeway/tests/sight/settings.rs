//! Secrets planted in settings, rightly or by mistake, show in nothing that is built from them.

use crate::secrets::{SECRET, Shown};
use crate::start_logging;

#[cfg(feature = "config")]
#[test]
fn settings_and_what_they_build_show_no_secret() {
    start_logging();
    let mut shown = Shown::default();
    let config = tower_leeway::config::Config::from_toml(&format!(
        "[[route]]
         [[route.provider]]
         url = 'http://a.test/{SECRET}?odd={SECRET}'
         key_env = 'KEY'
         headers.x-zebra = '{SECRET}'
         headers_env.x-walrus = '{SECRET}'
         query.otter = '{SECRET}'
         [[route.provider]]
         preset = 'openai'
         url = 'http://b.test'"
    ));
    let config = config.unwrap();
    let setup = config.build(|_| Some(SECRET.repeat(2))).unwrap();
    shown.add((config, setup));
    shown.assert_clean(&["ProviderConfig", "Setup", "a.test"]);
}

#[cfg(feature = "config")]
#[test]
fn a_secret_in_the_wrong_place_is_not_repeated() {
    start_logging();
    let mut shown = Shown::default();
    let provider = "[[route]]\n[[route.provider]]";
    for mistake in [
        "server.listen = '@'",
        "server.token_env = '@'",
        "server.max_connections = '@'",
        "server = '@'",
        "server.token_env = @",
        "server.token_env = '@",
        "route = [{ strategy = '@' }]",
        "route = [{ deadline = '@' }]",
        "route = [{ provider = ['@'] }]",
        &format!("{provider}\npreset = '@'"),
        &format!("{provider}\nkey = '@'"),
        &format!("{provider}\nurl = '@'"),
        &format!("{provider}\nurl = 'http://a.test:@'"),
        &format!("{provider}\nurl = 'http://a.test'\nkey_env = '@'"),
        &format!("{provider}\nurl = 'http://a.test'\nheaders = '@'"),
        &format!("{provider}\nurl = 'http://a.test'\nheaders.a = \"@\\n@\""),
        &format!("{provider}\nurl = 'http://a.test'\nforward_headers = ['Bearer @']"),
        &format!("redis.url = '@'\n{provider}\nurl = 'http://a.test'"),
        &format!("redis.url_env = '@'\n{provider}\nurl = 'http://a.test'"),
    ] {
        let config = tower_leeway::config::Config::from_toml(&mistake.replace('@', SECRET));
        shown.add(&config);
        let setup = config.and_then(|config| config.build(|_| None));
        shown.error(&setup.expect_err(mistake));
    }
    shown.assert_clean(&["route[0].provider[0].key_env"]);
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn a_fleet_shows_no_password() {
    use tower_leeway::{Fleet, LeewayLayer, Monitor};

    start_logging();
    let (mut shown, monitor) = (Shown::default(), Monitor::new());
    let port = leeway_testkit::ClosedPort::reserve();
    let url = (port.url()).replace("http://", &format!("redis://{SECRET}:{SECRET}@"));
    let builder = Fleet::builder(&url).node(&url).password(SECRET);
    for unusable in [
        builder.clone().node(&format!("{url}/{SECRET}")),
        builder.clone().client_certificate(SECRET, SECRET),
        Fleet::builder(&url.replace("redis:", "rediss:")).client_certificate(SECRET, SECRET),
    ] {
        shown.add(&unusable);
        shown.error(&unusable.build().unwrap_err());
    }

    let fleet = builder.build().unwrap();
    shown.add(fleet.connect().await);
    let stack = LeewayLayer::default().fleet(fleet.clone());
    let service = tower::Layer::layer(&stack.monitor(monitor.clone()), ());
    shown.add((&fleet, &service));
    shown.monitor(&monitor);
    shown.assert_clean(&["InvalidFleet", "last_error: Some", "Redis is out of reach"]);
}
