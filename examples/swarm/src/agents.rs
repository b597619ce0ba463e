//! The work: each agent makes its calls one after another, and all the agents run at once.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use leeway_testkit::Server;
use serde_json::json;
use tokio::task::JoinSet;
use tower::{BoxError, Service, ServiceExt};

use crate::progress::{Progress, Score};

pub(crate) const AGENTS: usize = 50;
const STEPS: usize = 8;
pub(crate) const CALLS: usize = AGENTS * STEPS;

pub(crate) type Prompt = Request<Full<bytes::Bytes>>;

#[derive(Default)]
struct Tally {
    completed: AtomicUsize,
    failed: AtomicUsize,
}

/// Runs the swarm through `client`, showing its progress.
pub(crate) async fn run<S, B>(
    name: &'static str,
    client: S,
    provider: Server,
) -> Result<Score, BoxError>
where
    S: Service<Prompt, Response = Response<B>, Error: Error + Send + Sync, Future: Send>,
    S: Clone + Send + 'static,
    B: BodyExt<Data: Send, Error: Into<BoxError>> + Send,
{
    let tally = Arc::new(Tally::default());
    let mut agents = JoinSet::new();
    for agent in 0..AGENTS {
        let (client, tally, url) = (client.clone(), tally.clone(), provider.url());
        agents.spawn(async move {
            for step in 0..STEPS {
                let response = client.clone().oneshot(prompt(&url, agent, step)?).await?;
                let succeeded = response.status().is_success();
                response.into_body().collect().await.map_err(Into::into)?;
                if succeeded {
                    &tally.completed
                } else {
                    &tally.failed
                }
                .fetch_add(1, Relaxed);
            }
            Ok::<_, BoxError>(())
        });
    }

    let score = || Score {
        name,
        completed: tally.completed.load(Relaxed),
        failed: tally.failed.load(Relaxed),
        rejected: provider.rejected(),
        time: provider.elapsed(),
    };
    let mut progress = Progress::new(name);
    let mut ticks = tokio::time::interval(Duration::from_millis(100));
    loop {
        tokio::select! {
            _ = ticks.tick() => progress.show(&score()),
            finished = agents.join_next() => match finished {
                Some(agent) => agent??,
                None => return Ok(progress.finish(score())),
            },
        }
    }
}

/// A conversation that grows with each step.
fn prompt(url: &str, agent: usize, step: usize) -> http::Result<Prompt> {
    let notes = "Something that I found out earlier. ".repeat(step * (agent % 5 + 1));
    let content = format!("{notes}I am agent {agent}. What is step {step}?");
    let body = json!({"model": "gpt-4o", "messages": [{"role": "user", "content": content}]});
    Request::post(format!("{url}/v1/chat/completions"))
        .header("authorization", "Bearer shared-key")
        .header("content-type", "application/json")
        .body(body.to_string().into())
}
