//! What the gateway does with each request.

use std::io;

use http::header::UPGRADE;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use tower_leeway::config::{Server, Setup};
use tower_leeway::monitor::PROMETHEUS_CONTENT_TYPE;
use tower_leeway::sqlite::SqliteStore;
use tower_leeway::{Body, proxy};

use crate::access::Access;
use crate::balances;
use crate::call_log::CallLine;
use crate::rejection::{Rejection, reply};
use crate::request_body::{BodyBuffer, ClientBody};
use crate::routes::{PublicOrigin, RUN_ID, Routes};
use crate::settings;

pub(crate) struct Gateway {
    access: Access,
    bodies: BodyBuffer,
    routes: Routes,
    server: Server,
}

impl Gateway {
    /// `running` is the gateway that this one replaces, whose open calls still hold memory.
    pub(crate) fn new(setup: &Setup, workers: usize, running: Option<&Self>) -> io::Result<Self> {
        (setup.store.iter().try_for_each(SqliteStore::connect)).map_err(io::Error::other)?;
        settings::warnings(setup).for_each(|warning| tracing::warn!("{warning}"));
        let (server, client) = (&setup.server, setup.client.clone().build()?);
        Ok(Self {
            access: Access::new(server.tokens.clone()),
            bodies: running.map_or_else(
                || BodyBuffer::new(server.max_buffered, server.client_timeout),
                |running| running.bodies.clone(),
            ),
            routes: Routes::new(
                &setup.routes,
                &client,
                workers,
                running.map(|running| &running.routes),
            ),
            server: server.clone(),
        })
    }

    pub(crate) async fn answer(&self, request: Request<Incoming>, worker: usize) -> Response<Body> {
        let (head, body) = ClientBody::split(request);
        (self.dispatch(head, body, worker).await).unwrap_or_else(Rejection::into_response)
    }

    async fn dispatch(
        &self,
        mut head: Parts,
        body: ClientBody,
        worker: usize,
    ) -> Result<Response<Body>, Rejection> {
        check_target(&head)?;
        if head.uri.path() == "/healthz" {
            return Ok(reply(StatusCode::OK, "text/plain", "ok\n"));
        }
        let client = self.access.check(&head.headers)?;
        if let Some(page) = head.uri.path().strip_prefix("/_leeway/") {
            // A named caller may be a customer, who is not to see what others spend.
            let is_operator = !self.server.is_callers_token(client);
            return match (&head.method, page) {
                (&Method::GET, "budget") => {
                    Box::pin(balances::page(&self.routes, &head, client, is_operator)).await
                }
                _ if is_operator => self.own_page(&head.method, page),
                _ => {
                    let message = "Under /_leeway/, a named caller's token can only GET budget.";
                    Err(Rejection::new(
                        StatusCode::FORBIDDEN,
                        "operator_only",
                        message,
                    ))
                }
            };
        }
        let service = self.routes.find(head.uri.path())?;
        let route = &service.route;
        check_upgrade(&head)?;

        // The headers that these come from are about to be taken off.
        let (origin, run) = (
            PublicOrigin::of(&head.headers),
            head.headers.get(RUN_ID).cloned(),
        );
        if service.default_run(&mut head) {
            service.warn_of_unnamed_runs();
        }
        // The token is still there at this point, so that runs belong to its holder.
        proxy::prepare_request(&mut head)
            .map_err(|error| Rejection::bad_request(error.to_string()))?;
        route.name_caller(&mut head, client, run.as_ref());
        self.access.remove_token(&mut head.headers);
        route.name_account(&mut head, client);
        head.uri = (route.inner_uri(&head.uri))
            .ok_or_else(|| Rejection::bad_request("The request's path is invalid."))?;

        let (body, memory) = self.bodies.read(route, &mut head, body).await?;
        let request = Request::from_parts(head, body);
        let line = CallLine::start(route, run.as_ref(), &request);
        let service = service.clone();
        let send = |request| async move {
            let mut response = service.send(request, &origin, worker).await;
            drop(memory);
            proxy::prepare_response(&mut response);
            if let Some(line) = line {
                line.finish_with(&mut response);
            }
            response
        };
        Ok(proxy::keep_alive(request, route.whole_replies, send).await)
    }

    fn own_page(&self, method: &Method, page: &str) -> Result<Response<Body>, Rejection> {
        let (kind, text) = match (method, page) {
            (&Method::GET, "status") => (
                "application/json",
                serde_json::json!(self.routes.status()).to_string(),
            ),
            (&Method::GET, "metrics") => (PROMETHEUS_CONTENT_TYPE, self.routes.metrics()),
            (&Method::POST, "reset") => {
                self.routes.reset();
                ("text/plain", "ok\n".to_owned())
            }
            _ => {
                let message =
                    "Under /_leeway/ there are GET status, GET metrics, GET budget and POST reset.";
                return Err(Rejection::new(StatusCode::NOT_FOUND, "no_route", message));
            }
        };
        Ok(reply(StatusCode::OK, kind, text))
    }
}

/// Only the configuration chooses hosts.
fn check_target(head: &Parts) -> Result<(), Rejection> {
    // A provider that answered TRACE would show the caller our key.
    if head.method == Method::CONNECT || head.method == Method::TRACE {
        return Err(Rejection::new(
            StatusCode::NOT_IMPLEMENTED,
            "unsupported_method",
            "This gateway does not pass on CONNECT or TRACE.",
        ));
    }
    if head.uri.authority().is_some() || !head.uri.path().starts_with('/') {
        return Err(Rejection::bad_request(
            "This gateway takes only a path. Make it the client's base URL, not its HTTP proxy.",
        ));
    }
    Ok(())
}

/// Codex tries a WebSocket first, and turns to plain HTTP at once only if the answer is 426.
fn check_upgrade(head: &Parts) -> Result<(), Rejection> {
    let mut protocols = (head.headers.get_all(UPGRADE).iter())
        .flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
    match protocols.any(|name| name.trim_ascii().eq_ignore_ascii_case(b"websocket")) {
        false => Ok(()),
        true => Err(Rejection::new(
            StatusCode::UPGRADE_REQUIRED,
            "websocket_unsupported",
            "This gateway does not carry WebSockets. Make the call over plain HTTP.",
        )),
    }
}
