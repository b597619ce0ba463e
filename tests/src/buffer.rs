//! tower's `Buffer`, with a log of what it held. No layer can see a request while it is in there.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response};
use tokio::time::Instant;
use tower::buffer::Buffer;
use tower::{BoxError, Service, ServiceExt};
use tower_leeway::Body;

use crate::trial::number_in;
use crate::{Stack, erase};

/// What became of each call's requests in a buffer, by the call's number.
#[derive(Clone, Debug, Default)]
pub struct BufferLog(Arc<Mutex<BTreeMap<usize, Stay>>>);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stay {
    entered: Option<Instant>,
    /// How long the latest request to come out was held.
    pub(crate) held: Duration,
    /// How many requests went in and never came out.
    pub(crate) dropped: usize,
}

impl BufferLog {
    pub(crate) fn of(&self, call: usize) -> Stay {
        let stays = self.0.lock().unwrap();
        stays.get(&call).copied().unwrap_or_default()
    }

    /// A buffer over `inner` that writes to this log.
    pub(crate) fn buffer(&self, inner: Stack) -> Stack {
        let log = self.clone();
        let buffer = Buffer::new(Exit(inner, self.clone()), 2);
        erase(buffer.map_request(move |request: Request<Body>| {
            log.update(number_in(request.headers()), |stay| {
                stay.entered = Some(Instant::now());
                stay.dropped += 1;
            });
            request
        }))
    }

    fn update(&self, call: Option<usize>, change: impl FnOnce(&mut Stay)) {
        if let Some(call) = call {
            change(self.0.lock().unwrap().entry(call).or_default());
        }
    }
}

struct Exit(Stack, BufferLog);

impl Service<Request<Body>> for Exit {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = <Stack as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (log, call) = (self.1.clone(), number_in(request.headers()));
        let response = self.0.call(request);
        // The buffer hands this future to its caller, and nothing is sent until that polls it.
        Box::pin(async move {
            log.update(call, |stay| {
                stay.held = stay.entered.map_or(Duration::ZERO, |at| at.elapsed());
                stay.dropped -= 1;
            });
            response.await
        })
    }
}
