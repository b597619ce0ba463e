//! What a run may spend and has spent. A call carries these; the [layer](crate::budget) enforces them.

mod budget;
mod limits;
mod money;

pub use budget::Budget;
pub(crate) use budget::Shortfall;
pub use limits::{BudgetLimits, Spending};
#[cfg(feature = "redis")]
pub(crate) use limits::{Fit, Tally};
pub use money::{InvalidMoney, Money, Price};
