//! The layers keep tower's contract: a service is called only once it, and not a clone, is ready.

use std::future::Ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::future::join_all;
use http::{Request, Response};
use leeway_testkit::{Reply, Upstream};
use leeway_tests::{Part, Setup, Stack, erase, ms, secs};
use tokio::time::sleep;
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::{BoxError, Service, ServiceExt};
use tower_leeway::Body;

const LIMIT: usize = 3;

/// Panics if called without having been readied. A clone starts unready.
struct Strict {
    inner: Stack,
    ready: bool,
}

impl Clone for Strict {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            ready: false,
        }
    }
}

impl Service<Request<Body>> for Strict {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = <Stack as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_ok(|()| self.ready = true)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        assert!(
            std::mem::take(&mut self.ready),
            "called without being readied"
        );
        self.inner.call(request)
    }
}

/// A service that has failed for good.
#[derive(Clone)]
struct Broken;

impl Service<Request<Body>> for Broken {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = Ready<Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Err("broken".into()))
    }

    fn call(&mut self, _: Request<Body>) -> Self::Future {
        panic!("called without being ready")
    }
}

fn each_stack() -> impl Iterator<Item = Vec<Part>> {
    let alone = Part::OURS
        .into_iter()
        .chain([Part::ReadyMade])
        .map(|part| vec![part]);
    alone.chain([Part::OURS.to_vec()])
}

fn stack(order: &[Part], inner: Stack) -> Stack {
    let setup = Setup {
        slots: 10,
        deadline: secs(3600),
        ..Setup::default()
    };
    setup.layers(order).stack(
        order,
        erase(Strict {
            inner,
            ready: false,
        }),
    )
}

fn limited(provider: &Upstream) -> Stack {
    let provider = ServiceExt::<Request<Body>>::map_result(provider.clone(), |result| {
        Ok(result?.map(Body::new))
    });
    erase(ConcurrencyLimit::new(provider, LIMIT))
}

fn request(number: usize) -> Request<Body> {
    Request::get(format!("http://a.test/v1/things/{number}"))
        .body(Body::empty())
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn every_attempt_readies_its_own_clone_and_inner_limits_hold() {
    for order in each_stack() {
        for buffered in [false, true] {
            let provider = Upstream::silent().latency(ms(100)).script([503]);
            let inner = limited(&provider);
            let stack = stack(
                &order,
                if buffered {
                    erase(Buffer::new(inner, 2))
                } else {
                    inner
                },
            );

            let mut clones = Vec::new();
            for _ in 0..100 {
                clones.push(stack.clone().ready_oneshot().await.unwrap());
            }
            // A third are dropped and a third lie idle, and neither may keep the others waiting.
            clones.truncate(66);
            let calls = clones.iter_mut().take(33).enumerate();
            let calls = calls.map(|(number, clone)| tokio::spawn(clone.call(request(number))));
            for outcome in join_all(calls).await {
                outcome.unwrap().unwrap();
            }
            let retries = order.contains(&Part::Retry) || order == [Part::ReadyMade];
            assert_eq!(provider.accepted(), 32 + usize::from(retries), "{order:?}");
            assert_eq!(provider.peak_in_flight(), LIMIT, "{order:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_are_not_polled() {
    for order in each_stack() {
        let provider = Upstream::silent().always(Reply::hang());
        let stack = stack(&order, limited(&provider));
        let polls = Arc::new(AtomicUsize::new(0));
        let mut tasks = tokio::task::JoinSet::new();
        for number in 0..100 {
            let (mut call, polls) = (
                Box::pin(stack.clone().oneshot(request(number))),
                polls.clone(),
            );
            tasks.spawn(std::future::poll_fn(move |cx| {
                polls.fetch_add(1, Relaxed);
                call.as_mut().poll(cx)
            }));
        }
        // By now the pacer has let everything through to the limits beneath it.
        sleep(secs(600)).await;
        let settled = polls.load(Relaxed);
        sleep(secs(600)).await;
        assert_eq!(
            (polls.load(Relaxed), provider.received()),
            (settled, LIMIT),
            "{order:?}"
        );
        assert!(settled < 1000, "{order:?} took {settled} polls to settle");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_to_become_ready_reaches_the_caller() {
    for order in each_stack() {
        let error = stack(&order, erase(Broken))
            .oneshot(request(0))
            .await
            .unwrap_err();
        assert_eq!(error.to_string(), "broken", "{order:?}");
    }
}
