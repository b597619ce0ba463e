//! Settings, from flags or from a file.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use tower::BoxError;
use tower_leeway::Profile;
use tower_leeway::config::{Config, InvalidConfig, RouteConfig, Setup};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
#[group(id = "settings")]
pub(crate) struct Args {
    /// The address to serve on; any but a loopback one needs LEEWAY_TOKEN [default: 127.0.0.1:8787]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// A provider's base URL; repeat it for fallbacks. Callers' keys go to the first alone
    #[arg(long, value_name = "URL", required_unless_present = "config")]
    upstream: Vec<String>,
    /// The kind of API: generic, llm or search
    #[arg(long, default_value_t)]
    profile: Profile,
    /// The most calls for each run, which the x-run-id header names. A client's other calls are one run
    #[arg(long, value_name = "CALLS")]
    run_budget: Option<u64>,
    /// Share quotas, run budgets, the cache and breakers with other gateways, through this Redis
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// A TOML file of routes, providers and limits
    #[arg(long, value_name = "FILE", conflicts_with_all = ["upstream", "profile", "run_budget"])]
    config: Option<PathBuf>,
}

impl Args {
    pub(crate) fn load(&self) -> Result<Setup, BoxError> {
        if let Some(file) = &self.config {
            return from_file(file, |config| self.amend(config));
        }
        let mut route = RouteConfig::new(self.profile, &self.upstream);
        if let Some(calls) = self.run_budget {
            route = route.run_calls(calls);
        }
        build(&self.amend(Config::new(route))).map_err(|error| {
            let source = match error.key() {
                "server.listen" => "--listen",
                "server.token_env" => "LEEWAY_TOKEN",
                "redis" => "--redis",
                _ => "--upstream",
            };
            format!("{source}: {}", error.message()).into()
        })
    }

    /// Applies the flags that take the place of a file's settings.
    fn amend(&self, mut config: Config) -> Config {
        if let Some(address) = self.listen {
            config = config.listen(address);
        }
        if let Some(url) = &self.redis {
            config = config.redis(url);
        }
        config
    }
}

pub(crate) fn from_file(
    path: &Path,
    amend: impl FnOnce(Config) -> Config,
) -> Result<Setup, BoxError> {
    let setup = read(path).and_then(|text| Ok(build(&amend(Config::from_toml(&text)?))?));
    setup.map_err(|error| format!("{}: {error}", path.display()).into())
}

fn build(config: &Config) -> Result<Setup, InvalidConfig> {
    config.build(|name| std::env::var(name).ok())
}

fn read(path: &Path) -> Result<String, BoxError> {
    let mut bytes = Vec::new();
    if File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)? as u64
        > MAX_FILE_BYTES
    {
        return Err("a settings file can be at most 1 MiB".into());
    }
    // This follows a byte order mark, which Windows PowerShell writes with its UTF-16.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text
        .lines()
        .position(|line| line.contains(char::REPLACEMENT_CHARACTER))
    {
        Some(index) if is_malformed => Err(format!(
            "line {}: this is not UTF-8; save the file as UTF-8",
            index + 1
        )
        .into()),
        _ => Ok(text.into_owned()),
    }
}

/// What `leeway check` prints.
pub(crate) fn summary(setup: &Setup) -> String {
    let callers = match setup.server.tokens.is_empty() {
        true => "programs on this machine",
        false => "clients with a token",
    };
    let routes = setup.routes.iter().map(|route| {
        format!(
            "  {} ({}): {}\n",
            route.path,
            route.profile,
            route.providers.join(", ")
        )
    });
    let routes: String = routes.collect();
    format!(
        "The settings are valid. They serve {callers} on {}:\n{routes}",
        setup.server.listen
    )
}
