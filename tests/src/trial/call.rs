//! The plan for one call: what it asks, what goes wrong upstream, and when its caller gives up.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::{Method, Request};
use http_body_util::StreamBody;
use serde_json::json;
use tower_leeway::{Body, CallOptions, Priority, Profile};

use super::Fault;
use crate::ms;

/// Carries a call's number to the providers: it follows a failover, and is not in the cache key.
pub(super) const NUMBER_HEADER: &str = "traceparent";

/// What a call asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A GET whose reply may be cached.
    Lookup,
    /// A chat completion.
    Prompt,
    /// A streamed chat completion.
    Stream,
    /// A POST that starts a paid job.
    Job,
    /// The same with an idempotency key.
    KeyedJob,
    /// A POST with a body that can be read only once.
    Upload,
}

/// When a caller drops its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancel {
    /// It reads the whole reply.
    Never,
    /// At this step. Step `2n` is on being woken for poll `n`, and `2n + 1` is just after that poll.
    AtStep(usize),
    /// This long after its start.
    After(Duration),
}

/// The plan for one call.
#[derive(Clone, Debug)]
pub struct Call {
    /// What it asks for.
    pub kind: Kind,
    /// Calls of one kind, topic and tenant are identical.
    pub topic: usize,
    /// Whose credentials it carries.
    pub tenant: usize,
    /// The run whose budget it draws on.
    pub run: usize,
    /// When it is made.
    pub start: Duration,
    /// How long a healthy provider takes over it.
    pub latency: Duration,
    /// What each of its sends meets, at whichever provider. Later sends meet no fault.
    pub faults: Vec<Fault>,
    /// When its caller gives up.
    pub cancel: Cancel,
    /// Its place in queues.
    pub priority: Priority,
    /// A deadline of its own.
    pub deadline: Option<Duration>,
}

impl Call {
    /// A call at time zero to which nothing happens.
    pub fn new(kind: Kind, topic: usize) -> Self {
        Self {
            kind,
            topic,
            tenant: 0,
            run: 0,
            start: Duration::ZERO,
            latency: ms(100),
            faults: Vec::new(),
            cancel: Cancel::Never,
            priority: Priority::NORMAL,
            deadline: None,
        }
    }

    /// The same call, with its sends meeting `faults`.
    pub fn meeting(self, faults: impl Into<Vec<Fault>>) -> Self {
        Self {
            faults: faults.into(),
            ..self
        }
    }

    pub(super) fn identity(&self) -> (Kind, usize, usize) {
        (self.kind, self.topic, self.tenant)
    }

    pub(super) fn is_repeatable(&self, profile: Profile) -> bool {
        match self.kind {
            Kind::Lookup => true,
            Kind::Prompt | Kind::Stream => profile != Profile::Generic,
            Kind::Job | Kind::KeyedJob | Kind::Upload => profile == Profile::Search,
        }
    }

    pub(super) fn is_shareable(&self, profile: Profile) -> bool {
        match self.kind {
            Kind::Lookup => true,
            Kind::Prompt | Kind::Stream | Kind::Job => profile == Profile::Search,
            Kind::KeyedJob | Kind::Upload => false,
        }
    }

    pub(super) fn payload(&self) -> String {
        let text = format!("topic {}", self.topic);
        match self.kind {
            Kind::Lookup => String::new(),
            Kind::Job | Kind::KeyedJob | Kind::Upload => text,
            Kind::Prompt | Kind::Stream => json!({
                "model": "m",
                "max_tokens": 20,
                "stream": self.kind == Kind::Stream,
                "stream_options": {"include_usage": true},
                "messages": [{"role": "user", "content": text}],
            })
            .to_string(),
        }
    }

    /// The request, with the tenant's secrets in all the places where people put them.
    pub(super) fn request(&self, number: usize, host: &str, options: CallOptions) -> Request<Body> {
        let (method, path) = match self.kind {
            Kind::Lookup => (Method::GET, format!("things/{}", self.topic)),
            Kind::Prompt | Kind::Stream => (Method::POST, "chat/completions".into()),
            Kind::Job | Kind::KeyedJob => (Method::POST, "jobs".into()),
            Kind::Upload => (Method::POST, "uploads".into()),
        };
        let secret = format!("secret-a-{}", self.tenant);
        let options = options.priority(self.priority);
        let mut request = Request::builder()
            .method(method)
            .uri(format!("http://{host}.test/v1/{path}?api_key={secret}"))
            .header("authorization", format!("Bearer {secret}"))
            .header("x-house-pass", secret)
            .header(NUMBER_HEADER, number)
            .extension(
                self.deadline
                    .into_iter()
                    .fold(options, CallOptions::deadline),
            );
        if self.kind == Kind::KeyedJob {
            request = request.header("idempotency-key", number);
        }
        let body = match self.kind {
            Kind::Upload => Body::new(of_unknown_length(self.payload().into())),
            _ => Body::from(self.payload()),
        };
        request.body(body).unwrap()
    }
}

fn of_unknown_length(bytes: Bytes) -> impl http_body::Body<Data = Bytes, Error = Infallible> {
    StreamBody::new(stream::iter([Ok(http_body::Frame::data(bytes))]))
}
