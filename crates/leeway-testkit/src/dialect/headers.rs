//! The headers that report quotas.

use std::fmt::Display;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Dialect, go_duration, millis_up, seconds_up};
use crate::limiter::Level;
use crate::quota::Unit;

/// What the provider knew when it judged a request.
pub(crate) struct Moment {
    /// The reported quotas.
    pub(crate) levels: Vec<Level>,
    pub(crate) wall: SystemTime,
    pub(crate) tokens_charged: u64,
}

impl Moment {
    fn reset_epoch(&self, level: &Level) -> u64 {
        seconds_up(self.wall.duration_since(UNIX_EPOCH).unwrap_or_default() + level.reset)
    }

    fn list(&self, item: impl Fn(usize, &Level) -> String) -> String {
        let items = self
            .levels
            .iter()
            .enumerate()
            .map(|(index, level)| item(index, level));
        items.collect::<Vec<_>>().join(", ")
    }
}

impl Dialect {
    /// Adds the quota headers, leaving alone any that a script has set.
    pub(crate) fn report(self, moment: &Moment, headers: &mut HeaderMap) {
        let Some(scarcest) = moment.levels.iter().min_by_key(|level| level.remaining) else {
            return;
        };
        let mut set = |name: &str, value: &dyn Display| {
            let name = HeaderName::try_from(name).expect("a valid name");
            let value = HeaderValue::try_from(value.to_string()).expect("a valid value");
            headers.entry(name).or_insert(value);
        };
        match self {
            Self::OpenAi | Self::Groq | Self::Azure => {
                for level in &moment.levels {
                    let name = |field| format!("x-ratelimit-{field}-{}", level.unit.name());
                    set(&name("limit"), &level.limit);
                    set(&name("remaining"), &level.remaining);
                    match self {
                        Self::OpenAi => set(&name("reset"), &go_duration(millis_up(level.reset))),
                        Self::Groq => set(&name("reset"), &go_duration(level.reset)),
                        _ => {
                            set(&name("reset"), &level.reset.as_secs());
                            set(&name("renewalperiod"), &seconds_up(level.period));
                        }
                    }
                }
            }
            Self::Anthropic => {
                for level in &moment.levels {
                    let name = |field| format!("anthropic-ratelimit-{}-{field}", level.unit.name());
                    let step = if level.unit == Unit::Requests {
                        1
                    } else {
                        1000
                    };
                    let full = UNIX_EPOCH + Duration::from_secs(moment.reset_epoch(level));
                    set(&name("limit"), &level.limit);
                    set(
                        &name("remaining"),
                        &(level.remaining.saturating_add(step / 2) / step * step),
                    );
                    set(&name("reset"), &humantime::format_rfc3339_seconds(full));
                }
            }
            Self::Mistral => {
                for level in &moment.levels {
                    let suffix = mistral_suffix(level);
                    set(&format!("x-ratelimit-limit-{suffix}"), &level.limit);
                    set(&format!("x-ratelimit-remaining-{suffix}"), &level.remaining);
                    if level.unit != Unit::Requests {
                        set("x-ratelimit-tokens-query-cost", &moment.tokens_charged);
                    }
                }
            }
            Self::GitHub => {
                set("x-ratelimit-limit", &scarcest.limit);
                set("x-ratelimit-remaining", &scarcest.remaining);
                set("x-ratelimit-used", &(scarcest.limit - scarcest.remaining));
                set("x-ratelimit-reset", &moment.reset_epoch(scarcest));
                set("x-ratelimit-resource", &"core");
            }
            Self::Brave => {
                let policy = |_, l: &Level| format!("{};w={}", l.limit, seconds_up(l.period));
                set(
                    "x-ratelimit-limit",
                    &moment.list(|_, l| l.limit.to_string()),
                );
                set("x-ratelimit-policy", &moment.list(policy));
                set(
                    "x-ratelimit-remaining",
                    &moment.list(|_, l| l.remaining.to_string()),
                );
                set(
                    "x-ratelimit-reset",
                    &moment.list(|_, l| seconds_up(l.reset).to_string()),
                );
            }
            Self::Serply => {
                set("x-ratelimit-requests-limit", &scarcest.limit);
                set("x-ratelimit-requests-remaining", &scarcest.remaining);
            }
            Self::Ietf => {
                let policy =
                    |n, l: &Level| format!("\"p{n}\";q={};w={}", l.limit, seconds_up(l.period));
                let state =
                    |n, l: &Level| format!("\"p{n}\";r={};t={}", l.remaining, seconds_up(l.reset));
                set("ratelimit-policy", &moment.list(policy));
                set("ratelimit", &moment.list(state));
            }
            Self::Gemini | Self::Tavily | Self::Silent => {}
        }
    }
}

fn mistral_suffix(level: &Level) -> String {
    let unit = if level.unit == Unit::Requests {
        "req"
    } else {
        "tokens"
    };
    match seconds_up(level.period) {
        60 => format!("{unit}-minute"),
        2_419_200.. => format!("{unit}-month"),
        seconds => format!("{unit}-{seconds}-second"),
    }
}
