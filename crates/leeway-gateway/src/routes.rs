//! The stacks, and which paths go to which.

use std::cmp::Reverse;
use std::io;
use std::sync::Once;

use http::request::Parts;
use http::{Request, Response, StatusCode};
use tower::{Layer, ServiceExt};
use tower_leeway::advice::{AdviceTexts, Reason};
use tower_leeway::{Body, HttpClient, Leeway, Monitor, config, monitor};

use crate::rejection::Rejection;
use crate::status::Status;

/// Longest path first.
pub(crate) struct Routes(Vec<Route>);

pub(crate) struct Route {
    settings: config::Route,
    /// One for each worker. They share all but their connections.
    services: Vec<Leeway<HttpClient>>,
    monitor: Monitor,
    warned_of_unnamed_runs: Once,
}

impl Routes {
    pub(crate) fn new(settings: &[config::Route], workers: usize) -> io::Result<Self> {
        let client = HttpClient::new()?;
        let clients: Vec<_> = (0..workers).map(|_| client.with_own_pool()).collect();
        let mut routes: Vec<_> = (settings.iter())
            .map(|settings| {
                let monitor = Monitor::new();
                let stack = settings
                    .stack
                    .clone()
                    .monitor(monitor.clone())
                    .answer_errors(true);
                Route {
                    settings: settings.clone(),
                    services: (clients.iter().cloned())
                        .map(|client| stack.layer(client))
                        .collect(),
                    monitor,
                    warned_of_unnamed_runs: Once::new(),
                }
            })
            .collect();
        routes.sort_by_key(|route| Reverse(route.settings.path.len()));
        Ok(Self(routes))
    }

    pub(crate) fn find(&self, head: &Parts) -> Result<&Route, Rejection> {
        let Some(route) = self
            .0
            .iter()
            .find(|route| route.settings.serves(head.uri.path()))
        else {
            let message = "No route of this gateway serves that path.";
            return Err(Rejection::new(StatusCode::NOT_FOUND, "no_route", message));
        };
        if route.settings.has_run_budget
            && head.headers.get("x-run-id").is_none_or(|id| id.is_empty())
        {
            route.warned_of_unnamed_runs.call_once(|| {
                let route = route.settings.path.as_str();
                tracing::warn!(route, "calls without an x-run-id header have no run budget");
            });
        }
        Ok(route)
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
        self.0.iter().for_each(|route| route.settings.stack.reset());
    }

    fn monitors(&self) -> impl Iterator<Item = (&str, &Monitor)> {
        self.0
            .iter()
            .map(|route| (route.settings.path.as_str(), &route.monitor))
    }
}

impl Route {
    /// Takes from the request's path the part that chose this route.
    pub(crate) fn enter(&self, head: &mut Parts) -> Result<(), Rejection> {
        head.uri = (self.settings.inner_uri(&head.uri))
            .ok_or_else(|| Rejection::bad_request("The request's path is invalid."))?;
        Ok(())
    }

    pub(crate) async fn send(&self, request: Request<Body>, worker: usize) -> Response<Body> {
        // The stack answers errors itself, though its type allows them.
        let service = self.services[worker].clone();
        let mut response = (service.oneshot(request).await).unwrap_or_else(|_| {
            AdviceTexts::new()
                .advise(Reason::ProviderDown, None)
                .to_response()
        });
        self.settings.relocate(&mut response);
        self.settings.secrets.conceal(&mut response).await;
        response
    }
}
