//! One call: the options that its caller gives, the settings that layers add, and its record.

mod options;
mod record;
mod settings;

pub(crate) use options::RUN_ID;
pub use options::{CallOptions, Freshness};
pub(crate) use record::{Call, HandOff, Record};
pub(crate) use settings::{Limits, Settings, shared_setters};
