//! Makes one call as its plan says, and notes how it ended.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use http::{Request, StatusCode};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout};
use tower::ServiceExt;
use tower_leeway::{Body, Report};

use super::Cancel;
use super::upstream::ANSWERS_HEADER;
use crate::{Stack, secs};

/// Far past any deadline in a trial.
const FOR_EVER: Duration = secs(3600);
/// A call that spins would stop the paused clock, so polls are limited as well as time.
const MAX_POLLS: usize = 20_000;

/// How a call ended.
#[derive(Debug)]
pub enum Ending {
    /// With a response.
    #[allow(missing_docs)]
    Answered {
        status: StatusCode,
        report: Box<Report>,
        /// For a provider's healthy reply, the call that it was made for.
        answers: Option<usize>,
        /// The whole body, or the error that it ended in.
        body: Result<String, String>,
    },
    /// With this error.
    Failed(String),
    /// Its caller dropped it.
    Cancelled,
    /// It hung or span.
    Stuck,
}

impl Ending {
    /// Whether the caller got a 200 and all of its body, with no error in it.
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Answered { status: StatusCode::OK, body: Ok(body), .. } if !body.contains("\"error\""))
    }
}

/// Returns how the call ended, and how long it took from being accepted to the end of its body.
pub(super) async fn make(
    stack: Stack,
    request: Request<Body>,
    cancel: Cancel,
) -> (Ending, Duration) {
    let mut accepted = None;
    let mut call = Box::pin(exchange(stack, request, &mut accepted));
    let mut polls = 0;
    let stepped = poll_fn(move |cx| {
        if cancel == Cancel::AtStep(2 * polls) {
            return Poll::Ready(Ending::Cancelled);
        }
        let poll = call.as_mut().poll(cx);
        polls += 1;
        match poll {
            Poll::Pending if cancel == Cancel::AtStep(2 * polls - 1) => {
                Poll::Ready(Ending::Cancelled)
            }
            Poll::Pending if polls > MAX_POLLS => Poll::Ready(Ending::Stuck),
            poll => poll,
        }
    });
    let ending = match cancel {
        Cancel::After(patience) => timeout(patience, stepped)
            .await
            .unwrap_or(Ending::Cancelled),
        _ => timeout(FOR_EVER, stepped).await.unwrap_or(Ending::Stuck),
    };
    (
        ending,
        accepted.map_or(Duration::ZERO, |accepted| accepted.elapsed()),
    )
}

async fn exchange(
    mut stack: Stack,
    request: Request<Body>,
    accepted: &mut Option<Instant>,
) -> Ending {
    let response = async {
        // A tower layer on the outside may hold the caller back before there is any call to time.
        stack.ready().await?;
        *accepted = Some(Instant::now());
        tower::Service::call(&mut stack, request).await
    };
    let (mut head, body) = match response.await {
        Ok(response) => response.into_parts(),
        Err(error) => return Ending::Failed(format!("{error:?}")),
    };
    let body = body.collect().await;
    Ending::Answered {
        status: head.status,
        report: Box::new(
            head.extensions
                .remove()
                .expect("every response has a report"),
        ),
        answers: head
            .headers
            .get(ANSWERS_HEADER)
            .map(|number| number.to_str().unwrap().parse().unwrap()),
        body: match body {
            Ok(body) => Ok(String::from_utf8_lossy(&body.to_bytes()).into()),
            Err(error) => Err(format!("{error:?}")),
        },
    }
}
