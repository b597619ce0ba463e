//! What a response says about the call and about the quota.

mod findings;

pub use findings::{QuotaReport, Reading, Refill, Unit, Verdict};
