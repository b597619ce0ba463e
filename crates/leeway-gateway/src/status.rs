//! `leeway status`: shows the state of a running gateway.

pub(crate) mod view;

use std::collections::BTreeMap;
use std::time::Duration;

use console::{Term, truncate_str};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tower::{BoxError, ServiceExt};
use tower_leeway::config::Server;
use tower_leeway::monitor::Snapshot;
use tower_leeway::{Body, HttpClient};

use crate::settings;

const REFRESH: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The gateway's address or URL. Its client token, if it has one, is read from LEEWAY_TOKEN
    #[arg(default_value_t = Server::DEFAULT_ADDRESS.to_string())]
    gateway: String,
    /// Redraw every second, until Ctrl-C
    #[arg(long, short)]
    watch: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "watch")]
    json: bool,
}

/// The reply at `/_leeway/status`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    /// By path.
    pub(crate) routes: BTreeMap<String, Snapshot>,
}

pub(crate) async fn run(args: &Args) -> Result<(), BoxError> {
    // A proxy is for the providers, and would be shown the client token.
    let client = HttpClient::builder().no_proxy().build()?;
    let uri = status_uri(&args.gateway)?;
    if args.watch {
        return watch(&client, &uri).await;
    }
    let status = fetch(&client, &uri).await?;
    crate::print(&match args.json {
        true => serde_json::to_string_pretty(&status)? + "\n",
        false => view::render(&status),
    })
}

fn status_uri(gateway: &str) -> Result<Uri, BoxError> {
    let prefix = if gateway.contains("://") {
        ""
    } else if gateway.parse::<u16>().is_ok() {
        "http://127.0.0.1:"
    } else {
        "http://"
    };
    let uri = format!("{prefix}{}/_leeway/status", gateway.trim_end_matches('/')).parse();
    uri.map_err(|_| "expected the gateway's address, such as 127.0.0.1:8787".into())
}

async fn fetch(client: &HttpClient, uri: &Uri) -> Result<Status, BoxError> {
    let mut request = Request::get(uri);
    let tokens = Server::default_tokens(settings::variable)
        .map_err(|error| format!("{}: {}", Server::TOKEN_VARIABLE, error.message()))?;
    if let Some(token) = tokens.first() {
        request = request.header("x-leeway-token", token);
    }
    let request = request.body(Body::empty())?;
    let exchange = async {
        let (head, body) = client.clone().oneshot(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?;
        Ok::<_, BoxError>((head.status, body.to_bytes()))
    };
    let place = uri
        .authority()
        .and_then(|authority| authority.as_str().rsplit('@').next());
    let place = place.unwrap_or_default();
    match timeout(REPLY_TIMEOUT, exchange).await {
        Ok(Ok((StatusCode::OK, body))) => serde_json::from_slice(&body)
            .map_err(|_| format!("what answers at {place} is not a leeway gateway")),
        Ok(Ok((StatusCode::UNAUTHORIZED, _))) => Err(format!(
            "the gateway at {place} needs its client token in LEEWAY_TOKEN"
        )),
        Ok(Ok((status, _))) => Err(format!("{place} answered {status}")),
        Ok(Err(error)) => {
            let causes = std::iter::successors(error.source(), |cause| cause.source());
            let cause = causes.last().unwrap_or(&*error);
            Err(format!("cannot reach a gateway at {place}: {cause}"))
        }
        Err(_) => Err(format!("{place} did not answer in time")),
    }
    .map_err(Into::into)
}

/// Keeps redrawing while the gateway is down, so that it can be left open over a restart.
async fn watch(client: &HttpClient, uri: &Uri) -> Result<(), BoxError> {
    let terminal = Term::buffered_stdout();
    if !terminal.is_term() {
        return Err("--watch needs a terminal".into());
    }
    loop {
        let text = match fetch(client, uri).await {
            Ok(status) => view::render(&status),
            Err(error) => error.to_string(),
        };
        let (height, width) = terminal.size();
        let room = usize::from(height).saturating_sub(2);
        terminal.move_cursor_to(0, 0)?;
        terminal.clear_to_end_of_screen()?;
        for line in text.lines().take(room) {
            terminal.write_line(&truncate_str(line, width.into(), "…"))?;
        }
        if let hidden @ 1.. = text.lines().count().saturating_sub(room) {
            terminal.write_line(&format!("… and {hidden} more lines"))?;
        }
        terminal.flush()?;
        sleep(REFRESH).await;
    }
}
