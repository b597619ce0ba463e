//! Tower middleware for programs that call rate-limited HTTP APIs.

pub mod reading;
pub mod tokens;

mod priority;
mod quota;

pub use priority::Priority;
pub use reading::Verdict;
