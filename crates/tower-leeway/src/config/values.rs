//! The kinds of value that settings have.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};

use super::error::InvalidConfig;
use crate::inspect::price::Money;
use crate::util::clock::parse_duration;

const LONGEST_TIME: Duration = Duration::from_secs(366 * 24 * 3600);

/// A value that may be written with quotes or without.
#[derive(Deserialize)]
#[serde(untagged)]
enum Scalar {
    Text(String),
    Whole(u64),
    Decimal(f64),
    Other(IgnoredAny),
}

fn expected(what: &str) -> InvalidConfig {
    InvalidConfig::new("", format!("expected {what}"))
}

fn parse<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    what: &str,
    read: impl FnOnce(&str) -> Option<T>,
) -> Result<T, D::Error> {
    parse_with(deserializer, |text| {
        read(text).ok_or_else(|| expected(what))
    })
}

/// A value that is neither text nor a number is read as empty text, so that `read` says what it takes.
fn parse_with<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    read: impl FnOnce(&str) -> Result<T, InvalidConfig>,
) -> Result<T, D::Error> {
    let text = match Scalar::deserialize(deserializer)? {
        Scalar::Text(text) => text,
        Scalar::Whole(number) => number.to_string(),
        Scalar::Decimal(number) => number.to_string(),
        Scalar::Other(_) => String::new(),
    };
    read(text.trim()).map_err(D::Error::custom)
}

/// A length of time. `Time<true>` may be zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Time<const MAY_BE_ZERO: bool = false>(pub(super) Duration);

impl<'de, const MAY_BE_ZERO: bool> Deserialize<'de> for Time<MAY_BE_ZERO> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_with(deserializer, |text| match parse_time(text)? {
            Duration::ZERO if !MAY_BE_ZERO => Err(expected("a time above zero")),
            time => Ok(Self(time)),
        })
    }
}

/// Reads a time as the settings do, such as `500ms`, `30s` or `1h 30m`.
///
/// # Errors
///
/// If it is not a time, is over a year, or has the unit `M`, which may mean minutes or months.
pub fn parse_time(text: &str) -> Result<Duration, InvalidConfig> {
    if text
        .split(|c: char| !c.is_alphabetic())
        .any(|unit| unit == "M")
    {
        let message = r#"the unit M is ambiguous; write "m" for minutes or "month" for months"#;
        return Err(InvalidConfig::new("", message));
    }
    let time = parse_duration(&text.to_lowercase());
    time.filter(|time| *time <= LONGEST_TIME)
        .ok_or_else(|| expected(r#"a time such as "500ms", "30s" or "5m", of up to a year"#))
}

/// The name of a header that the gateway is to read from its clients' requests.
pub(super) fn client_header(name: &str) -> Result<http::HeaderName, &'static str> {
    let name = http::HeaderName::try_from(name.trim())
        .map_err(|_| r#"expected a header's name, such as "x-customer-id""#)?;
    match crate::proxy::is_taken_off(name.as_str()) {
        true => Err("the gateway removes this header before it is read, so choose another"),
        false => Ok(name),
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Size(pub(super) u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse(
            deserializer,
            r#"a size above zero, such as "64 MiB""#,
            |text| {
                let bytes = text.parse::<bytesize::ByteSize>().ok()?.as_u64();
                (bytes > 0).then_some(Self(bytes))
            },
        )
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Amount(pub(super) Money);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = "an amount such as 2.50, with no sign or symbol and at most 9 decimals";
        parse(deserializer, expected, |text| text.parse().ok().map(Self))
    }
}

/// Text that may be a secret, or have been given one by mistake. `Debug` does not show it.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub(super) struct Redacted(pub(super) String);

impl fmt::Debug for Redacted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// A name that the user chooses, such as an account's.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Name(pub(super) String);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse(deserializer, "a name that is not empty", |text| {
            (!text.is_empty()).then(|| Self(text.to_owned()))
        })
    }
}

/// An address to listen on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Address(pub(super) SocketAddr);

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_with(deserializer, |text| parse_address(text).map(Self))
    }
}

/// Reads an address to listen on as the settings do: `127.0.0.1:8787`, `localhost:8787`, or a port
/// alone, which is on the loopback interface.
///
/// # Errors
///
/// If it has none of those forms, or its host's name cannot be resolved.
pub fn parse_address(text: &str) -> Result<SocketAddr, InvalidConfig> {
    let text = text
        .trim()
        .trim_start_matches("http://")
        .trim_end_matches('/');
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    // A client that is given a name tries each of its addresses, and most that are given none use IPv4.
    let addresses = text.to_socket_addrs().into_iter().flatten();
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| {
        expected(r#"an address of this machine with a port, such as "127.0.0.1:8787" or "localhost:8787""#)
    })
}

/// Calls a builder's setter if the setting was given.
pub(super) trait Maybe: Sized {
    fn maybe<T>(self, setting: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match setting {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<T> Maybe for T {}
