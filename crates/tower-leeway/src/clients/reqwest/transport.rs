//! reqwest beneath the layers.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use http::{Request, Response};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};
use tower::Service;

use super::convert::{incoming, outgoing, without_query};
use crate::advice::{AdviceTexts, Reason};
use crate::identity::{Rerouted, Sender};
use crate::{Body, ResponseFuture};

const NEEDS_PROXY: &str = "The client has a proxy, and failing over would go around it: \
    the program must set one up with ReqwestClient::with_fallback.";

/// A policy that follows up to 10 redirects within an origin, and returns any other as the response.
///
/// reqwest's default takes every header but `Authorization` and cookies along to another origin,
/// `x-api-key` included.
pub fn same_origin_redirects() -> Policy {
    Policy::custom(|attempt| {
        let first = attempt.previous().first();
        if first.is_some_and(|first| first.origin() == attempt.url().origin()) {
            Policy::default().redirect(attempt)
        } else {
            attempt.stop()
        }
    })
}

fn build(builder: ClientBuilder) -> reqwest::Result<Client> {
    builder.redirect(same_origin_redirects()).build()
}

pub(crate) async fn send(
    client: &Client,
    request: Request<Body>,
) -> reqwest::Result<Response<Body>> {
    let request = outgoing(request)?;
    let url = request.url().clone();
    let response = client.execute(request).await.map_err(without_query)?;
    Ok(incoming(url, response))
}

/// The client for calls that fail over. Unless one is given, it is built on first use.
#[derive(Clone, Default)]
pub(crate) struct Fallback(Arc<OnceLock<Client>>);

impl Fallback {
    pub(crate) fn new(builder: ClientBuilder) -> reqwest::Result<Self> {
        Ok(Self(Arc::new(build(builder)?.into())))
    }

    pub(crate) fn client(&self) -> reqwest::Result<&Client> {
        if let Some(client) = self.0.get() {
            return Ok(client);
        }
        tracing::warn!(
            "calls that fail over use a client with reqwest's defaults; \
             set a fallback client if they need a proxy or certificates"
        );
        let client = build(Client::builder())?;
        Ok(self.0.get_or_init(|| client))
    }
}

/// The service beneath the layers of a [`ReqwestClient`](super::ReqwestClient).
///
/// It has no constructor: a cache placed on it by hand could not tell one client's default headers
/// from another's.
#[derive(Clone)]
pub struct ReqwestTransport {
    pub(super) home: Client,
    /// `None` where the default would go around the caller's proxy.
    fallback: Option<Fallback>,
}

impl ReqwestTransport {
    pub(super) fn build(
        builder: ClientBuilder,
        fallback: Option<ClientBuilder>,
    ) -> reqwest::Result<(Self, Sender)> {
        // A builder has no getters. Its Debug output has these fields only if they are set.
        let settings = format!("{builder:?}");
        let fallback = match fallback {
            Some(fallback) => Some(Fallback::new(fallback)?),
            None => (!settings.contains("proxies: ")).then(Fallback::default),
        };
        let sender = if settings.contains("cookie_store: ") {
            Sender::Unknown(Sender::next_id())
        } else {
            Sender::Client(Sender::next_id())
        };
        let home = if settings.contains("redirect_policy: Policy(None)") {
            builder.build()?
        } else {
            build(builder)?
        };
        Ok((Self { home, fallback }, sender))
    }
}

impl Service<Request<Body>> for ReqwestTransport {
    type Response = Response<Body>;
    type Error = reqwest::Error;
    type Future = ResponseFuture<reqwest::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<reqwest::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Self { home, fallback } = self.clone();
        ResponseFuture::new(async move {
            match (request.extensions().get::<Rerouted>(), fallback) {
                (None, _) => send(&home, request).await,
                (Some(_), Some(fallback)) => send(fallback.client()?, request).await,
                (Some(_), None) => {
                    tracing::error!("{NEEDS_PROXY}");
                    let texts = AdviceTexts::new();
                    let advice =
                        texts.advise_with_cause(Reason::BadRequest, None, Some(NEEDS_PROXY));
                    Ok(advice.to_response())
                }
            }
        })
    }
}

impl fmt::Debug for ReqwestTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReqwestTransport").finish_non_exhaustive()
    }
}
