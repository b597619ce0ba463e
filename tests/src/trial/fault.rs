//! What can go wrong with one send.

use leeway_testkit::{Dialect, Reply};
use serde_json::json;

use crate::{ms, secs};

const JUNK_NAMES: [&str; 14] = [
    "retry-after",
    "retry-after-ms",
    "date",
    "age",
    "ratelimit",
    "ratelimit-policy",
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "x-ratelimit-limit-requests",
    "x-ratelimit-remaining-requests",
    "x-ratelimit-reset-requests",
    "x-ratelimit-remaining-tokens",
    "x-ratelimit-reset-tokens",
];

const JUNK_VALUES: [&str; 16] = [
    "",
    "0",
    "1",
    "-1",
    "inf",
    "NaN",
    "1e400",
    "1e-300",
    "9223372036854775807",
    "18446744073709551616",
    "99999999h",
    "1ns",
    "1, 0, ,",
    "\"p\";r=0;t=999999999999999",
    "Fri, 31 Dec 9999 23:59:59 GMT",
    "bientôt",
];

/// What a provider does to one send, in place of a healthy answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This status and nothing else.
    Status(u16),
    /// A 429 that asks for a wait of so many seconds.
    Limited(u64),
    /// A 429 for want of money.
    NoCredit,
    /// The connection is refused.
    Refused,
    /// The connection is reset once the request has been read.
    Reset,
    /// No answer, ever.
    Hang,
    /// A 500 whose body never ends.
    EndlessError,
    /// A 200 whose JSON breaks off.
    CutJson,
    /// A 200 stream that opens and then carries an error.
    ErrorEvent,
    /// A stream that is reset after some content.
    CutStream,
    /// A stream that closes cleanly after some content, without its last event.
    ShortStream,
    /// A stream with some content, and then only pings.
    StalledStream,
    /// A healthy answer, with nonsense in its rate-limit headers, drawn from this seed.
    JunkHeaders(u64),
    /// A 429 with the same.
    JunkRejection(u64),
}

impl Fault {
    pub(super) fn reply(self, healthy: Reply) -> Reply {
        let event = |delta| json!({"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta}]});
        let opening = || Reply::events().event(ms(0), event(json!({"role": "assistant"})));
        let content = || opening().event(ms(50), event(json!({"content": "half"})));
        match self {
            Self::Status(status) => Reply::status(status),
            Self::Limited(seconds) => Reply::status(429).header("retry-after", seconds),
            Self::NoCredit => Dialect::OpenAi.out_of_credit(),
            Self::Refused => Reply::refuse(),
            Self::Reset => Reply::reset(),
            Self::Hang => Reply::hang(),
            Self::EndlessError => Reply::status(500).then_repeat(ms(500), "still failing"),
            Self::CutJson => Reply::ok()
                .header("content-type", "application/json")
                .chunk(ms(20), "{\"a\":")
                .then_reset(),
            Self::ErrorEvent => opening().event(ms(50), json!({"error": {"type": "server_error"}})),
            Self::CutStream => content().then_reset(),
            Self::ShortStream => content(),
            Self::StalledStream => content().then_ping(secs(2)),
            Self::JunkHeaders(seed) => with_junk(healthy, seed),
            Self::JunkRejection(seed) => with_junk(Reply::status(429), seed),
        }
    }
}

fn with_junk(reply: Reply, seed: u64) -> Reply {
    let mut dice = fastrand::Rng::with_seed(seed);
    let names = dice.choose_multiple(JUNK_NAMES, 6);
    names.iter().fold(reply, |reply, name| {
        reply.header(name, dice.choice(JUNK_VALUES).unwrap())
    })
}
