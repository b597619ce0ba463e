//! The periods after which a budget renews.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Datelike, Days, Months, NaiveDate, TimeZone as _, Utc, Weekday};

use crate::util::clock::parse_duration;

#[cfg(feature = "time-zones")]
type Zone = chrono_tz::Tz;
#[cfg(feature = "time-zones")]
const UTC: Zone = chrono_tz::UTC;

#[cfg(not(feature = "time-zones"))]
type Zone = Utc;
#[cfg(not(feature = "time-zones"))]
const UTC: Zone = Utc;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// When a budget starts again from nothing. Days begin at midnight, in UTC unless a zone is given.
///
/// ```
/// use tower_leeway::budget::Period;
/// use tower_leeway::{BudgetLimits, Money};
///
/// let daily = BudgetLimits::new().money(Money::from_cents(500)).per(Period::DAY);
/// assert_eq!("month".parse(), Ok(Period::MONTH));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Period {
    length: Length,
    zone: Zone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Length {
    Day,
    Week,
    Month,
    Seconds(u64),
}

impl Period {
    /// A calendar day.
    pub const DAY: Self = Self::of(Length::Day);
    /// A calendar week, from Monday.
    pub const WEEK: Self = Self::of(Length::Week);
    /// A calendar month.
    pub const MONTH: Self = Self::of(Length::Month);

    const fn of(length: Length) -> Self {
        Self { length, zone: UTC }
    }

    /// A fixed time, in whole seconds from one up to a year. Periods are counted from the start of
    /// 1970 in UTC, so an hour begins on the hour.
    pub fn every(time: Duration) -> Self {
        Self::of(Length::Seconds(
            time.as_secs().clamp(1, 366 * DAY.as_secs()),
        ))
    }

    /// The same period in the time zone with this IANA name, such as `Europe/Paris`.
    ///
    /// # Errors
    ///
    /// If there is no zone of that name.
    #[cfg(feature = "time-zones")]
    pub fn in_zone(self, name: &str) -> Result<Self, InvalidPeriod> {
        let expected = r#"the IANA name of a time zone, such as "Europe/Paris" or "UTC""#;
        let zone = (chrono_tz::TZ_VARIANTS.into_iter())
            .find(|zone| zone.name().eq_ignore_ascii_case(name.trim()))
            .ok_or(InvalidPeriod(expected))?;
        Ok(Self { zone, ..self })
    }

    /// The date at this time in the period's zone.
    pub(super) fn date(self, time: SystemTime) -> NaiveDate {
        let time = DateTime::<Utc>::from(time);
        time.with_timezone(&self.zone).date_naive()
    }

    /// Names the period that `now` falls in. It leaves out the zone, so that a change of zone does
    /// not give a second budget for the same date.
    pub(super) fn label(self, now: SystemTime) -> String {
        match self.length {
            Length::Seconds(length) => format!("{length}s {}", seconds(now) / length),
            Length::Day => format!("day {}", self.dates(now).0),
            Length::Week => format!("week {}", self.dates(now).0),
            Length::Month => format!("month {}", self.dates(now).0),
        }
    }

    /// When the period that `now` falls in ends.
    pub(super) fn end(self, now: SystemTime) -> SystemTime {
        if let Length::Seconds(length) = self.length {
            return UNIX_EPOCH + Duration::from_secs((seconds(now) / length + 1) * length);
        }
        let next = self.dates(now).1;
        // Where the clocks go forward at midnight, the day begins at a later hour.
        let start = (0..24).find_map(|hour| {
            let time = next.and_hms_opt(hour, 0, 0)?;
            self.zone.from_local_datetime(&time).earliest()
        });
        start.map_or(now + DAY, Into::into)
    }

    pub(crate) fn time_left(self, now: SystemTime) -> Duration {
        self.end(now).duration_since(now).unwrap_or_default()
    }

    /// No one period is longer than this.
    pub(super) fn max_length(self) -> Duration {
        match self.length {
            Length::Day => DAY + DAY / 8,
            Length::Week => 8 * DAY,
            Length::Month => 32 * DAY,
            Length::Seconds(length) => Duration::from_secs(length),
        }
    }

    /// The first dates of the calendar period that `now` falls in, and of the next.
    fn dates(self, now: SystemTime) -> (NaiveDate, NaiveDate) {
        let today = self.date(now);
        match self.length {
            Length::Week => {
                let monday = today.week(Weekday::Mon).first_day();
                (monday, monday + Days::new(7))
            }
            Length::Month => {
                let first = today - Days::new(today.day0().into());
                (first, first + Months::new(1))
            }
            Length::Day | Length::Seconds(_) => (today, today + Days::new(1)),
        }
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}

/// The system's time, moved on by as much as tokio's clock has been advanced while paused. So
/// budgets renew in a simulation, as every timer of the layers fires in one.
pub(crate) fn wall_clock() -> SystemTime {
    #[expect(clippy::disallowed_types, reason = "it is compared with tokio's clock")]
    let ahead = (tokio::time::Instant::now().into_std()).duration_since(std::time::Instant::now());
    SystemTime::now() + ahead
}

impl FromStr for Period {
    type Err = InvalidPeriod;

    /// Reads `day`, `week`, `month`, or a fixed time such as `30m`.
    fn from_str(text: &str) -> Result<Self, InvalidPeriod> {
        let expected = r#""day", "week", "month", or a time such as "1h" from a second to a year"#;
        Ok(match &*text.trim().to_ascii_lowercase() {
            "day" | "daily" | "1day" | "1 day" | "1d" => Self::DAY,
            "week" | "weekly" | "1week" | "1 week" | "1w" => Self::WEEK,
            "month" | "monthly" | "1month" | "1 month" => Self::MONTH,
            "hour" | "hourly" => Self::every(DAY / 24),
            _ => parse_duration(text.trim())
                .filter(|time| (Duration::from_secs(1)..=366 * DAY).contains(time))
                .map(Self::every)
                .ok_or(InvalidPeriod(expected))?,
        })
    }
}

/// The text is not a [`Period`], or not the name of a time zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidPeriod(&'static str);

impl fmt::Display for InvalidPeriod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expected {}", self.0)
    }
}

impl std::error::Error for InvalidPeriod {}
