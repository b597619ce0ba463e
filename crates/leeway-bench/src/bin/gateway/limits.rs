//! Each case gets a fresh gateway, so that its peak of memory is its own.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::join_all;
use http::request::Builder;
use http_body_util::Full;
use tokio::time::Instant;
use tower::BoxError;

use crate::program::Program;
use crate::traffic::{chat, client, drain, prompt};

struct Case {
    name: String,
    route: &'static str,
    query: String,
    headers: Vec<(String, String)>,
    body: Full<Bytes>,
    calls: usize,
}

impl Case {
    fn new(name: String) -> Self {
        Self {
            name,
            route: "",
            query: String::new(),
            headers: Vec::new(),
            body: prompt("gpt-4o", 1000),
            calls: 1,
        }
    }

    fn head(&self, base: &str) -> Builder {
        (self.headers.iter()).fold(chat(base, &self.query), |head, (name, value)| {
            head.header(name, value)
        })
    }
}

fn requests() -> Vec<Case> {
    let mut cases = Vec::new();
    for kb in [300, 3000, 30_000, 40_000] {
        cases.push(Case {
            body: prompt("gpt-4o", kb * 1000),
            ..Case::new(format!("a prompt of {kb} KB"))
        });
    }
    for depth in [1_000_000, 10_000_000] {
        cases.push(Case {
            body: ["[".repeat(depth), "]".repeat(depth)].concat().into(),
            ..Case::new(format!("JSON nested {depth} deep"))
        });
    }
    for (count, bytes) in [(90, 1000), (200, 1), (1, 200_000), (1, 1_000_000)] {
        let header = |number| (format!("x-{number}"), "a".repeat(bytes));
        cases.push(Case {
            headers: (0..count).map(header).collect(),
            ..Case::new(format!("{count} headers of {bytes} bytes"))
        });
    }
    cases
}

/// All of them ask to be cached.
fn replies() -> impl Iterator<Item = Case> {
    ["json", "error", "event"].into_iter().flat_map(|kind| {
        [5, 50, 500].map(|mib| Case {
            query: format!("?{kind}={}", mib * 1024),
            headers: vec![("x-leeway-freshness".into(), "5m".into())],
            ..Case::new(format!("a reply ({kind}) of {mib} MiB"))
        })
    })
}

fn crowds() -> [Case; 2] {
    [
        Case {
            route: "max_in_flight = 50\nmax_queue = 100",
            query: "?wait=1000".into(),
            calls: 1500,
            ..Case::new("1500 calls, queue of 100".into())
        },
        Case {
            query: "?wait=8000".into(),
            body: prompt("gpt-4o", 30_000_000),
            calls: 170,
            ..Case::new("170 prompts of 30 MB".into())
        },
    ]
}

pub(crate) async fn run(origin: &str) -> Result<(), BoxError> {
    println!(
        "{:32} processor ms  peak MB  status: calls, slowest ms, most bytes",
        ""
    );
    for case in requests().into_iter().chain(replies()).chain(crowds()) {
        let (gateway, client) = (Program::start(origin, case.route)?, client());
        let (start, before) = (Instant::now(), gateway.processor_time()?);
        let call = async || {
            let request = case.head(&gateway.url).body(case.body.clone())?;
            drain(client.request(request).await?).await
        };
        let calls = (0..case.calls).map(|_| async { (call().await, start.elapsed()) });
        let mut endings = BTreeMap::<String, (usize, u128, usize)>::new();
        for (reply, time) in join_all(calls).await {
            let (ending, size) = match reply {
                Ok((status, size)) => (status.to_string(), size),
                Err(error) => (error.to_string(), 0),
            };
            let (calls, slowest, most) = endings.entry(ending).or_default();
            (*calls, *slowest, *most) =
                (*calls + 1, time.as_millis().max(*slowest), size.max(*most));
        }
        println!(
            "{:32} {:12.1} {:8.0}  {endings:?}",
            case.name,
            (gateway.processor_time()?.saturating_sub(before)).as_secs_f64() * 1e3,
            gateway.peak_mb()?,
        );
    }
    Ok(())
}
