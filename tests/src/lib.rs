//! What the tests that cross layers share.
//!
//! A [`Trial`] sends a list of [`Call`]s through some order of [`Part`]s to simulated providers, on
//! the paused clock, and audits the run against every promise that holds for any order.

mod buffer;
#[cfg(doctest)]
mod manual;
mod parts;
pub mod scenarios;
mod trial;

use std::time::Duration;

pub use buffer::BufferLog;
pub use parts::{Layers, Part, Stack, erase, orders};
pub use trial::{Audit, Call, Cancel, Ending, Fault, Kind, Promise, Setup, Trial, World};

/// So many milliseconds.
pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// So many seconds.
pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
