//! The numbers, durations and instants that every dialect is made of.

use std::cell::OnceCell;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Datelike, NaiveDate, Weekday};
use http::HeaderMap;
use http::header::DATE;

use crate::util::clock::parse_duration;

pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const MILLISECOND: Duration = Duration::from_millis(1);
pub(super) const DAY: Duration = Duration::from_hours(24);

/// Longer waits are cut to this, which can be added to any clock without overflow.
pub(super) const CENTURY: Duration = Duration::from_hours(24 * 36_500);

/// `str::split` for a few bytes of text, where its search takes longer to set up than to run.
pub(super) fn pieces(text: &str, separator: u8) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let end = text.bytes().position(|byte| byte == separator);
        rest = end.and_then(|end| text.get(end + 1..));
        text.get(..end.unwrap_or(text.len()))
    })
}

/// An unsigned decimal as that many seconds, rounded up to a nanosecond.
fn decimal(text: &str) -> Option<Duration> {
    let (whole, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let fraction = rest.strip_prefix('.').or(rest.is_empty().then_some(""))?;
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let whole = Duration::from_secs(whole.parse().ok()?);
    if fraction.is_empty() {
        return Some(whole);
    }
    let (kept, dropped) = fraction.split_at(fraction.len().min(9));
    let nanos = kept.parse::<u64>().ok()? * 10u64.pow(9 - kept.len() as u32);
    let carry = u64::from(dropped.bytes().any(|digit| digit != b'0'));
    whole.checked_add(Duration::from_nanos(nanos + carry))
}

/// `599` or `599.0`, rounded down.
pub(super) fn count(text: &str) -> Option<u64> {
    text.parse().ok().or_else(|| Some(decimal(text)?.as_secs()))
}

pub(super) fn seconds(text: &str) -> Option<Duration> {
    Some(decimal(text)?.min(CENTURY))
}

pub(super) fn milliseconds(text: &str) -> Option<Duration> {
    Some((decimal(text)? / 1000).min(CENTURY))
}

/// A duration with units: `12ms`, `20m52.666s` or `20 seconds`.
pub(super) fn with_units(text: &str) -> Option<Duration> {
    let duration = parse_duration(text).filter(|_| text.ends_with(char::is_alphabetic))?;
    Some(duration.min(CENTURY))
}

/// An RFC 3339 instant or an HTTP date, from the Unix epoch.
pub(super) fn instant(text: &str) -> Option<Duration> {
    let time = if text.starts_with(|first: char| first.is_ascii_digit()) {
        DateTime::parse_from_rfc3339(text).ok()?.into()
    } else {
        httpdate::parse_http_date(text).ok()?
    };
    Some(since_epoch(time))
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// How a reset header is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetFormat {
    /// Told from the value: seconds from now, Unix seconds or milliseconds, a duration with units
    /// (`1m30s`), an RFC 3339 instant or an HTTP date.
    #[default]
    Detect,
    /// Milliseconds from now, which cannot be told from seconds.
    Milliseconds,
}

/// A reset, with what its notation gives away.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reset {
    pub(super) wait: Duration,
    pub(super) step: Duration,
    pub(super) stamp: Option<Duration>,
    pub(super) has_units: bool,
}

impl Reset {
    pub(super) fn parse(text: &str, format: ResetFormat, time: &ResponseTime<'_>) -> Option<Self> {
        let after = |wait, step, has_units| Self {
            wait,
            step,
            stamp: None,
            has_units,
        };
        let at = |stamp| Self {
            stamp: Some(stamp),
            ..after(time.until(stamp), SECOND, false)
        };
        if format == ResetFormat::Milliseconds {
            return Some(after(milliseconds(text)?, MILLISECOND, false));
        }
        let Some(number) = decimal(text) else {
            let dated = text.contains(':');
            return if dated {
                instant(text).map(at)
            } else {
                Some(after(with_units(text)?, MILLISECOND, true))
            };
        };
        // No quota lasts three years, and no clock reads 1973 or the year 5000.
        match number.as_secs() {
            ..100_000_000 if number.subsec_nanos() == 0 => Some(after(number, SECOND, false)),
            ..100_000_000 => Some(after(number, MILLISECOND, false)),
            100_000_000..100_000_000_000 => Some(at(number)),
            100_000_000_000..100_000_000_000_000 => Some(at(number / 1000)),
            _ => None,
        }
    }
}

/// The time of a response: the provider's `Date` if it is usable, since our clock may differ.
pub(super) struct ResponseTime<'a> {
    headers: &'a HeaderMap,
    local: &'a dyn Fn() -> SystemTime,
    now: OnceCell<Duration>,
}

impl<'a> ResponseTime<'a> {
    pub(super) fn new(headers: &'a HeaderMap, local: &'a dyn Fn() -> SystemTime) -> Self {
        Self {
            headers,
            local,
            now: OnceCell::new(),
        }
    }

    fn now(&self) -> Duration {
        *self.now.get_or_init(|| {
            let date = self
                .headers
                .get(DATE)
                .and_then(|date| instant(date.to_str().ok()?));
            date.unwrap_or_else(|| since_epoch((self.local)()))
        })
    }

    pub(super) fn until(&self, stamp: Duration) -> Duration {
        stamp.saturating_sub(self.now()).min(CENTURY)
    }

    pub(super) fn until_utc_midnight(&self) -> Duration {
        DAY - Duration::from_secs(self.now().as_secs() % DAY.as_secs())
    }

    pub(super) fn until_pacific_midnight(&self) -> Option<Duration> {
        let now = self.now().as_secs().try_into().ok()?;
        let today = DateTime::from_timestamp(now, 0)?.date_naive();
        let sunday = |month, nth| {
            NaiveDate::from_weekday_of_month_opt(today.year(), month, Weekday::Sun, nth)
        };
        // Clocks change at 2 am, so midnight on those two Sundays keeps the old offset.
        let (spring, autumn) = (sunday(3, 2)?, sunday(11, 1)?);
        today.iter_days().take(2).find_map(|day| {
            let behind_utc = if spring < day && day <= autumn { 7 } else { 8 };
            let midnight = day.and_hms_opt(behind_utc, 0, 0)?.and_utc().timestamp();
            (midnight > now).then(|| Duration::from_secs(midnight.abs_diff(now)))
        })
    }
}
