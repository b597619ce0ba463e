//! The stack as a reqwest-middleware.
//!
//! The rest of the chain is borrowed, and so cannot sit beneath `'static` layers. Each attempt is
//! handed back over a channel to `handle`, which runs it.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::{Either, select};
use futures_util::stream::{FuturesUnordered, StreamExt};
use http::{Extensions, Request, Response};
use reqwest::{ClientBuilder, Url};
use reqwest_middleware::{Error, Middleware, Next, Result};
use tokio::sync::{mpsc, oneshot};
use tower::{Layer, ServiceExt, service_fn};

use super::add_options;
use super::reqwest::convert::{Caller, incoming, outgoing, without_query};
use super::reqwest::transport::{self, Fallback};
use crate::identity::{Rerouted, Sender, fingerprint};
use crate::{Body, CallOptions, LeewayLayer, Report};

/// The host that reqwest gives to a response which a middleware made up.
const NO_HOST: &str = "no.url.provided.local";

/// The stack, for any place in a reqwest-middleware chain. Middleware before it runs once for a
/// call; middleware after it runs for each attempt at the provider that the caller addressed.
///
/// ```
/// use tower_leeway::{LeewayLayer, Profile, clients::LeewayMiddleware};
///
/// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
///     .with(LeewayMiddleware::new(LeewayLayer::new(Profile::Search)).account("main"))
///     .build();
/// ```
///
/// [`CallOptions`] come from `with_extension` or a scope.
///
/// The client and later middleware may add credentials that the stack cannot see, so:
///
/// - Nothing is cached or shared until you name the [`account`](Self::account).
/// - A call that fails over skips both, and goes through a [second client](Self::fallback).
/// - A redirect followed to another origin ends the call with [`ForeignRedirect`].
#[derive(Clone)]
#[must_use]
pub struct LeewayMiddleware {
    stack: LeewayLayer,
    sender: Sender,
    fallback: Fallback,
    allows_foreign_redirects: bool,
}

/// Left in a request's extensions when its call has used its retries in vain.
#[derive(Clone, PartialEq)]
struct Failed(u64);

struct Attempt {
    request: Request<Body>,
    reply: oneshot::Sender<Result<Response<Body>>>,
}

impl LeewayMiddleware {
    /// The middleware for this stack.
    pub fn new(stack: LeewayLayer) -> Self {
        Self {
            stack,
            sender: Sender::Unknown(Sender::next_id()),
            fallback: Fallback::default(),
            allows_foreign_redirects: false,
        }
    }

    /// Turns the cache on, by naming whose credentials the client and later middleware add (if
    /// any). Calls share replies and quotas only under the same name.
    pub fn account(mut self, name: impl Into<Arc<str>>) -> Self {
        self.sender = Sender::Account(name.into());
        self
    }

    /// Sets the client for calls that fail over, which otherwise has reqwest's defaults. Give it
    /// what every provider needs, such as a proxy, and no credentials.
    ///
    /// # Errors
    ///
    /// If reqwest cannot build it.
    pub fn fallback(mut self, builder: ClientBuilder) -> reqwest::Result<Self> {
        self.fallback = Fallback::new(builder)?;
        Ok(self)
    }

    /// Accepts responses from an origin other than the one asked, for a client whose only
    /// credentials are those that reqwest drops on the way: `Authorization` and cookies.
    pub fn allow_foreign_redirects(mut self, allow: bool) -> Self {
        self.allows_foreign_redirects = allow;
        self
    }

    /// Runs an attempt until it ends or the stack loses interest, and returns the extensions as
    /// later middleware left them.
    async fn run(
        &self,
        Attempt { request, mut reply }: Attempt,
        mut extensions: Extensions,
        next: Next<'_>,
    ) -> Result<Extensions> {
        let sent = async {
            if request.extensions().get::<Rerouted>().is_some() {
                let response = transport::send(self.fallback.client()?, request).await?;
                return Ok(Ok(response));
            }
            let request = outgoing(request)?;
            let url = request.url().clone();
            let response = next.run(request, &mut extensions).await?;
            Ok(self
                .check_origin(&url, response.url())
                .map(|()| incoming(url, response)))
        };
        let result = match select(pin!(sent), pin!(reply.closed())).await {
            Either::Left((result, _)) => Some(result),
            Either::Right(_) => None,
        };
        let result = match result {
            None => return Ok(extensions),
            // This goes past the stack, which would retry and so repeat the leak.
            Some(Ok(Err(redirect))) => return Err(Error::middleware(redirect)),
            Some(Ok(Ok(response))) => Ok(response),
            Some(Err(Error::Reqwest(error))) => Err(without_query(error).into()),
            Some(Err(error)) => Err(error),
        };
        let _ = reply.send(result);
        Ok(extensions)
    }

    fn check_origin(&self, from: &Url, to: &Url) -> std::result::Result<(), ForeignRedirect> {
        let is_home = from == to || from.origin() == to.origin() || to.host_str() == Some(NO_HOST);
        if is_home || self.allows_foreign_redirects {
            return Ok(());
        }
        let redirect = ForeignRedirect(to.origin().ascii_serialization());
        tracing::error!("{redirect}");
        Err(redirect)
    }
}

#[async_trait::async_trait]
impl Middleware for LeewayMiddleware {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<reqwest::Response> {
        let failed = Failed(fingerprint(|hasher| {
            std::hash::Hash::hash(&(request.method(), request.url()), hasher);
        }));
        let (caller, mut request) = Caller::of(request)?;
        request.extensions_mut().insert(self.sender.clone());
        if let Some(options) = extensions.get::<CallOptions>() {
            let timeout = request.extensions_mut().insert(options.clone());
            if let Some(timeout) = timeout.and_then(|timeout| timeout.limits.deadline) {
                super::limit_time(request.extensions_mut(), timeout);
            }
        }
        // A retry middleware before this one adds a send each time, and not a round of retries.
        if extensions.remove::<Failed>().as_ref() == Some(&failed) {
            let options = request
                .extensions_mut()
                .insert(CallOptions::new().max_attempts(1));
            add_options(request.extensions_mut(), &options.unwrap_or_default());
        }

        // The call's cap on attempts bounds the channel.
        let (attempts, mut queue) = mpsc::unbounded_channel();
        let relay = service_fn(move |request| {
            let (reply, answer) = oneshot::channel();
            let _ = attempts.send(Attempt { request, reply });
            async { answer.await.map_err(Error::middleware)? }
        });
        let mut call = pin!(self.stack.layer(relay).oneshot(request));
        let mut running = FuturesUnordered::new();
        let result = std::future::poll_fn(|cx| {
            while let Poll::Ready(Some(attempt)) = queue.poll_recv(cx) {
                running.push(self.run(attempt, extensions.clone(), next.clone()));
            }
            while let Poll::Ready(Some(finished)) = running.poll_next_unpin(cx) {
                extensions.extend(finished?);
            }
            call.as_mut().poll(cx)
        })
        .await;

        let advice = result
            .as_ref()
            .map(|response| Report::of(response)?.advice());
        if advice.map_or(true, |advice| {
            advice.is_some_and(|it| it.reason().may_pass())
        }) {
            extensions.insert(failed);
        }
        Ok(caller.answer(result?)?)
    }
}

impl fmt::Debug for LeewayMiddleware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeewayMiddleware")
            .field("stack", &self.stack)
            .finish_non_exhaustive()
    }
}

/// The client beneath a [`LeewayMiddleware`] followed a redirect to another origin, and may have
/// taken a key there. [`same_origin_redirects`](super::same_origin_redirects) prevents that.
#[derive(Debug)]
pub struct ForeignRedirect(String);

impl fmt::Display for ForeignRedirect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the client followed a redirect to {}, which got any key in a header such as x-api-key; \
             build the client with .redirect(same_origin_redirects()), or if that is harmless call \
             LeewayMiddleware::allow_foreign_redirects",
            self.0
        )
    }
}

impl std::error::Error for ForeignRedirect {}
