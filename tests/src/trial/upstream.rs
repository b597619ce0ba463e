//! The providers of a trial, and a count of the calls that they have in hand.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::BodyExt;
use leeway_testkit::{Network, Received, Reply, Tokens, Upstream};
use tokio::sync::Semaphore;
use tower::{BoxError, Service};
use tower_leeway::Body;

use super::call::NUMBER_HEADER;
use super::{Call, Setup};
use crate::ms;

/// One more than a call may be sent to. Calls are addressed to the first.
pub(super) const HOSTS: [&str; 4] = ["a", "b", "c", "d"];
/// On a healthy reply: the number of the call whose request it answers.
pub(super) const ANSWERS_HEADER: &str = "x-answers";

/// The providers as the failover layer knows them: the first takes the caller's key, and each of
/// the others has its own, in a different place.
pub(super) fn routes() -> [tower_leeway::Provider; 4] {
    let [a, b, c, d] =
        HOSTS.map(|host| tower_leeway::Provider::new(host, format!("http://{host}.test/v1")));
    [
        a,
        b.bearer("secret-b"),
        c.secret_header("x-pass", "secret-c"),
        d.secret_query("pass", "secret-d"),
    ]
}

/// The service beneath a trial's stack.
#[derive(Clone, Debug)]
pub struct World {
    pub(super) providers: Arc<[Upstream; 4]>,
    network: Network,
    /// Lends a permit to each send that awaits its headers, or has a healthy stream open.
    busy: Arc<Semaphore>,
    peak_busy: Arc<AtomicUsize>,
}

impl World {
    pub(super) fn new(setup: &Setup, calls: &[Call]) -> Self {
        let plans: Arc<[_]> = calls
            .iter()
            .map(|call| (call.clone(), AtomicUsize::new(0)))
            .collect();
        let providers = setup.providers.clone().map(|(dialect, quotas)| {
            let plans = plans.clone();
            Upstream::new(dialect)
                .quotas(quotas)
                .tokens(|_| Tokens::new(2, 10))
                .error_latency(ms(10))
                .event_interval(ms(50))
                .fault(move |request| {
                    let number = number_of(request);
                    let (call, sends) = plans.get(number)?;
                    let healthy = Reply::normal()
                        .after(call.latency)
                        .header(ANSWERS_HEADER, number)
                        .header("cache-control", "max-age=5");
                    Some(match call.faults.get(sends.fetch_add(1, Relaxed)) {
                        Some(fault) => fault.reply(healthy),
                        None => healthy,
                    })
                })
        });
        let network = (HOSTS.iter().zip(&providers))
            .fold(Network::new(), |network, (host, provider)| {
                network.host(format!("{host}.test"), provider)
            });
        Self {
            providers: Arc::new(providers),
            network,
            busy: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)),
            peak_busy: Arc::default(),
        }
    }

    /// The most sends that needed a concurrency slot at once.
    pub(super) fn peak_busy(&self) -> usize {
        self.peak_busy.load(Relaxed)
    }
}

impl Service<Request<Body>> for World {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (busy, peak, response) = (
            self.busy.clone(),
            self.peak_busy.clone(),
            self.network.call(request),
        );
        Box::pin(async move {
            let slot = busy.clone().try_acquire_owned()?;
            peak.fetch_max(Semaphore::MAX_PERMITS - busy.available_permits(), Relaxed);
            let response = response.await?;
            let headers = response.headers();
            let streams = headers.contains_key(ANSWERS_HEADER)
                && headers
                    .get("content-type")
                    .is_some_and(|kind| kind == "text/event-stream");
            Ok(response.map(|body| match streams {
                true => Body::new(body.map_frame(move |frame| (frame, &slot).0)),
                false => Body::new(body),
            }))
        })
    }
}

pub(super) fn number_of(request: &Received) -> usize {
    number_in(&request.headers).expect("a call's number")
}

pub(crate) fn number_in(headers: &http::HeaderMap) -> Option<usize> {
    headers.get(NUMBER_HEADER)?.to_str().ok()?.parse().ok()
}
