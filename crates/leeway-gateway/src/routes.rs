//! The service of each route, and which paths go to which.

use std::cmp::Reverse;
use std::sync::{Arc, Once};

use http::header::HOST;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use tower::Layer;
use tower_leeway::advice::{AdviceTexts, Reason};
use tower_leeway::config::Route;
use tower_leeway::{Body, HttpClient, Leeway, Monitor, monitor};

use crate::access::is_loopback;
use crate::rejection::Rejection;
use crate::status::Status;

pub(crate) const RUN_ID: HeaderName = HeaderName::from_static("x-run-id");
const FORWARDED_SCHEME: HeaderName = HeaderName::from_static("x-forwarded-proto");
/// The run of the calls that name none. Like any other, it belongs to the caller's key or token.
const UNNAMED_RUN: HeaderValue = HeaderValue::from_static("(unnamed)");

/// Longest path first.
pub(crate) struct Routes(Vec<Arc<RouteService>>);

/// A route's stack around the HTTP client.
pub(crate) struct RouteService {
    pub(crate) route: Route,
    /// One for each worker. They share all but their connections.
    services: Vec<Leeway<HttpClient>>,
    monitor: Monitor,
    warned_of_unnamed_runs: Once,
}

impl Routes {
    /// Each route goes on with the counts of the `running` one that has its path.
    pub(crate) fn new(
        routes: &[Route],
        client: &HttpClient,
        workers: usize,
        running: Option<&Self>,
    ) -> Self {
        let clients: Vec<_> = (0..workers).map(|_| client.with_own_pool()).collect();
        let service = |route: &Route| {
            let mut monitors = running.into_iter().flat_map(Self::monitors);
            let previous = monitors.find(|(path, _)| *path == route.path);
            let monitor = previous.map_or_else(Monitor::new, |(_, monitor)| monitor.successor());
            Arc::new(RouteService::new(route, &clients, monitor))
        };
        let mut services: Vec<_> = routes.iter().map(service).collect();
        services.sort_by_key(|service| Reverse(service.route.path.len()));
        Self(services)
    }

    pub(crate) fn find(&self, path: &str) -> Result<&Arc<RouteService>, Rejection> {
        self.0
            .iter()
            .find(|service| service.route.serves(path))
            .ok_or_else(|| {
                let message = "No route of this gateway serves that path.";
                Rejection::new(StatusCode::NOT_FOUND, "no_route", message)
            })
    }

    pub(crate) fn all(&self) -> &[Arc<RouteService>] {
        &self.0
    }

    pub(crate) fn status(&self) -> Status {
        let snapshots = self
            .monitors()
            .map(|(path, monitor)| (path.to_owned(), monitor.snapshot()));
        Status {
            routes: snapshots.collect(),
        }
    }

    pub(crate) fn metrics(&self) -> String {
        monitor::prometheus(self.monitors())
    }

    pub(crate) fn reset(&self) {
        self.0
            .iter()
            .for_each(|service| service.route.stack.reset());
    }

    fn monitors(&self) -> impl Iterator<Item = (&str, &Monitor)> {
        self.0
            .iter()
            .map(|service| (service.route.path.as_str(), &service.monitor))
    }
}

impl RouteService {
    fn new(route: &Route, clients: &[HttpClient], monitor: Monitor) -> Self {
        let stack = route
            .stack
            .clone()
            .monitor(monitor.clone())
            .answer_errors(true);
        Self {
            route: route.clone(),
            services: clients
                .iter()
                .map(|client| stack.layer(client.clone()))
                .collect(),
            monitor,
            warned_of_unnamed_runs: Once::new(),
        }
    }

    /// Names the request's run, if the route has a run budget and the client named none. Returns
    /// whether it did.
    pub(crate) fn default_run(&self, head: &mut http::request::Parts) -> bool {
        let is_unnamed = self.route.has_run_budget && !tower_leeway::proxy::names_run(head);
        if is_unnamed {
            head.headers.insert(RUN_ID, UNNAMED_RUN);
        }
        is_unnamed
    }

    pub(crate) fn warn_of_unnamed_runs(&self) {
        self.warned_of_unnamed_runs.call_once(|| {
            let route = self.route.path.as_str();
            tracing::warn!(
                route,
                "calls without an x-run-id header share one run budget for each client"
            );
        });
    }

    pub(crate) async fn send(
        &self,
        request: Request<Body>,
        origin: &PublicOrigin,
        worker: usize,
    ) -> Response<Body> {
        let (route, service) = (&self.route, self.services[worker].clone());
        let outcome = if route.merges_models_for(&request) {
            // Boxed, so that other calls do not carry it.
            Box::pin(route.list_models(service, request)).await
        } else {
            route.send(service, request).await
        };
        // The stack answers errors itself, though its type allows them.
        let mut response = outcome.unwrap_or_else(|_| {
            AdviceTexts::new()
                .advise(Reason::ProviderDown, None)
                .to_response()
        });
        route.relocate(&mut response, || origin.url());
        route.secrets.conceal(&mut response).await;
        response
    }
}

/// How the client addressed the gateway, for links that lead back to it.
pub(crate) struct PublicOrigin {
    host: Option<HeaderValue>,
    scheme: Option<HeaderValue>,
}

impl PublicOrigin {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        Self {
            host: headers.get(HOST).cloned(),
            scheme: headers.get(FORWARDED_SCHEME).cloned(),
        }
    }

    /// `None` where TLS may be in front: a guess of `http` would have the token sent in the clear.
    fn url(&self) -> Option<String> {
        let host = self.host.as_ref()?;
        let stated = |scheme: &&str| self.scheme.as_ref().is_some_and(|own| own == scheme);
        let scheme = (["https", "http"].into_iter().find(stated))
            .or_else(|| is_loopback(host).then_some("http"))?;
        let host = Authority::try_from(host.as_bytes()).ok()?;
        Some(format!("{scheme}://{host}"))
    }
}
