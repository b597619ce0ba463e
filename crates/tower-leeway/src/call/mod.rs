//! One call: the options that its caller gives, the settings that layers add, and its record.

mod allowance;
mod options;
mod priority;
mod profile;
mod record;
mod settings;

pub(crate) use allowance::Allowance;
pub(crate) use options::RUN_ID;
pub use options::{CallOptions, Freshness};
pub use priority::Priority;
pub use profile::{Category, Profile};
pub(crate) use record::{Call, HandOff, Record};
pub(crate) use settings::{Limits, Settings, shared_setters};
