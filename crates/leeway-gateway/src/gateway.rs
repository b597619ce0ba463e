//! One request's way through the gateway.

use std::sync::Once;

use http::header::EXPECT;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use tower::ServiceExt;
use tower_leeway::{Body, HttpClient, Leeway, proxy};

use crate::access::Access;
use crate::intake::{Intake, discard};
use crate::rejection::{Rejection, reply};

pub(crate) struct Gateway {
    pub(crate) access: Access,
    pub(crate) intake: Intake,
    pub(crate) service: Leeway<HttpClient>,
    pub(crate) has_run_budget: bool,
}

impl Gateway {
    pub(crate) async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let (head, mut body) = request.into_parts();
        let awaits_leave_to_send = head.headers.contains_key(EXPECT);
        self.forward(head, &mut body)
            .await
            .unwrap_or_else(|rejection| {
                if !awaits_leave_to_send {
                    discard(body);
                }
                rejection.into_response()
            })
    }

    async fn forward(
        &self,
        mut head: Parts,
        body: &mut Incoming,
    ) -> Result<Response<Body>, Rejection> {
        check_target(&head)?;
        if head.uri.path() == "/healthz" {
            return Ok(reply(StatusCode::OK, "text/plain", "ok\n"));
        }
        self.access.check(&head.headers)?;
        if self.has_run_budget && !head.headers.contains_key("x-run-id") {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!("calls without an x-run-id header have no run budget")
            });
        }
        proxy::prepare_request(&mut head)
            .map_err(|error| Rejection::bad_request(error.to_string()))?;
        self.access.remove_token(&mut head.headers);
        let (body, _claim) = self.intake.read(body).await?;
        let call = self
            .service
            .clone()
            .oneshot(Request::from_parts(head, Body::from(body)));
        let mut response = call.await.map_err(|_| {
            Rejection::new(
                StatusCode::BAD_GATEWAY,
                "provider_down",
                "The service is out of reach.",
            )
        })?;
        proxy::prepare_response(&mut response);
        Ok(response)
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
