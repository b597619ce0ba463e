//! Drawing a workload from a seed.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use http::Request;
use leeway_testkit::{Received, Tokens};
use tower_leeway::Body;

use super::supplier::Supplier;

const MOST_CALLERS: f64 = 1000.0;
/// A job lasts this long, or for ten latencies or eight windows if that is longer.
const USUAL_SECONDS: f64 = 120.0;
/// The job is cut short to keep within this many calls.
pub(super) const MOST_CALLS: f64 = 100_000.0;
/// The header by which a provider knows which call it has been sent.
const CALL_NUMBER: &str = "x-call";

/// A number of callers who work through a list of calls, and the providers that serve them.
#[derive(Clone, Debug)]
pub struct Case {
    /// The seed that it was drawn from.
    pub seed: u64,
    pub(super) suppliers: Vec<Supplier>,
    pub(super) callers: usize,
    pub(super) calls: usize,
    /// The median time that a provider works on a call.
    latency: Duration,
    /// The time on the network each way, before jitter.
    pub(super) one_way: Duration,
    pub(super) prompts: Option<Prompts>,
}

/// The sizes of calls to a language model.
#[derive(Clone, Copy, Debug)]
pub(super) struct Prompts {
    /// The median prompt; each is between a third and three times this.
    words: f64,
    /// The provider's count of tokens for each word, which clients do not know.
    tokens_per_word: f64,
    /// Replies are up to half of this.
    pub(super) max_tokens: u64,
}

/// One call of a case.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    number: usize,
    words: usize,
    pub(super) latency: Duration,
    pub(super) usage: Tokens,
    pub(super) max_tokens: Option<u64>,
}

pub(super) fn log_uniform(rng: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(rng.f64())
}

impl Prompts {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        Self {
            words: log_uniform(rng, 100.0, 2000.0),
            tokens_per_word: log_uniform(rng, 0.7, 1.4),
            max_tokens: log_uniform(rng, 100.0, 2000.0) as u64,
        }
    }

    pub(super) fn call(self, rng: &mut Rng) -> (usize, Tokens) {
        let words = log_uniform(rng, self.words / 3.0, self.words * 3.0);
        let input = (words * self.tokens_per_word) as u64;
        (
            words as usize,
            Tokens::new(input, rng.u64(1..=self.max_tokens / 2)),
        )
    }
}

impl Case {
    /// One provider, of any dialect, that allows from 1 to 10,000 calls a second.
    pub fn single(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        // Low limits are the common ones: half are under 10 a second.
        let rate = 10_000_f64.powf(rng.f64().powi(2));
        let prompts = (rate < 300.0 && rng.f64() < 0.25).then(|| Prompts::draw(rng));
        let supplier = Supplier::draw(rng, rate, prompts);
        let mut case = Self::around(seed, vec![supplier], prompts, rng);
        let length = case.length();
        case.suppliers[0].disturb(rng, length);
        case
    }

    /// Two to five providers of mixed dialects, most of which have an outage.
    pub fn routed(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let scale = log_uniform(rng, 2.0, 50.0);
        let draw = |rng: &mut Rng| {
            let rate = scale * log_uniform(rng, 0.5, 2.0);
            Supplier::draw(rng, rate, None)
        };
        let suppliers = (0..rng.usize(2..=5)).map(|_| draw(rng)).collect();
        let mut case = Self::around(seed, suppliers, None, rng);
        let length = case.length();
        // One stays up, so that every call can be served.
        let steady = rng.usize(..case.suppliers.len());
        for (index, supplier) in case.suppliers.iter_mut().enumerate() {
            if index != steady && rng.f64() < 0.7 {
                supplier.schedule_outage(rng, length);
            }
        }
        case
    }

    /// Draws the callers. In nine cases out of ten they want more than the suppliers allow.
    fn around(
        seed: u64,
        suppliers: Vec<Supplier>,
        prompts: Option<Prompts>,
        rng: &mut Rng,
    ) -> Self {
        let rate: f64 = suppliers.iter().map(|supplier| supplier.rate).sum();
        let pressure = match rng.f64() < 0.9 {
            true => log_uniform(rng, 1.3, 8.0),
            false => log_uniform(rng, 0.2, 1.0),
        };
        let latency = log_uniform(rng, 0.02, (MOST_CALLERS / rate / 2.0).min(30.0));
        let one_way = log_uniform(rng, 0.001, (latency / 4.0).min(0.05));
        let callers = (pressure * rate * (latency + 2.0 * one_way))
            .ceil()
            .min(MOST_CALLERS);
        let windows = suppliers
            .iter()
            .map(|supplier| 8.0 * supplier.window_seconds());
        let seconds = windows.fold(USUAL_SECONDS.max(10.0 * latency), f64::max);
        Self {
            seed,
            suppliers,
            callers: callers as usize,
            calls: (rate * seconds * (1.0 + rng.f64() / 4.0)).min(MOST_CALLS) as usize,
            latency: Duration::from_secs_f64(latency),
            one_way: Duration::from_millis((one_way * 1000.0) as u64),
            prompts,
        }
    }

    /// About how long the job takes at the suppliers' full rate.
    pub(super) fn length(&self) -> Duration {
        let rate: f64 = self.suppliers.iter().map(|supplier| supplier.rate).sum();
        Duration::from_secs_f64(self.calls as f64 / rate)
    }

    /// The family of its first provider's limits.
    pub fn family(&self) -> &'static str {
        self.suppliers[0].family
    }

    /// How many calls it makes.
    pub fn calls(&self) -> usize {
        self.calls
    }

    pub(super) fn call(&self, number: usize) -> Option<Call> {
        let rng = &mut Rng::with_seed(self.seed.rotate_left(32) ^ number as u64);
        let latency = self.latency.as_secs_f64() * log_uniform(rng, 0.5, 2.0);
        let (words, usage) = self
            .prompts
            .map(|prompts| prompts.call(rng))
            .unwrap_or_default();
        (number < self.calls).then(|| Call {
            number,
            words,
            latency: Duration::from_millis((latency * 1000.0) as u64),
            usage,
            max_tokens: self.prompts.map(|prompts| prompts.max_tokens),
        })
    }

    pub(super) fn call_in(&self, request: &Received) -> Call {
        let number = request
            .header(CALL_NUMBER)
            .and_then(|number| number.parse().ok());
        number
            .and_then(|number| self.call(number))
            .expect("every request is a call of the case")
    }
}

impl Call {
    pub(super) fn request(&self) -> Request<Body> {
        let number = self.number;
        let (request, body) = match self.max_tokens {
            None => (
                Request::get(format!("http://0.test/items/{number}")),
                String::new(),
            ),
            Some(max_tokens) => {
                let message = format!(
                    r#"{{"role":"user","content":"{}"}}"#,
                    " the".repeat(self.words)
                );
                let body =
                    format!(r#"{{"model":"m","max_tokens":{max_tokens},"messages":[{message}]}}"#);
                (Request::post("http://0.test/v1/chat/completions"), body)
            }
        };
        let request = request
            .header(CALL_NUMBER, number)
            .body(Bytes::from(body).into());
        request.expect("the request is well formed")
    }

    pub(super) fn number_header() -> &'static str {
        CALL_NUMBER
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            calls,
            callers,
            latency,
            one_way,
            ..
        } = self;
        write!(
            f,
            "{calls} calls, {callers} callers, latency {latency:.1?}, network {one_way:?}"
        )?;
        self.suppliers
            .iter()
            .try_for_each(|supplier| write!(f, "; {supplier}"))
    }
}
