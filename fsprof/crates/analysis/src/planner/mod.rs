//! Decides what to watch next. It makes no system call, so a simulated machine can drive it.

mod budget;
mod draw;
mod hints;
mod plan;
mod suspects;

pub use self::budget::Budget;
pub use self::hints::Hints;
pub use self::plan::{Plan, Planner};
pub use self::suspects::Suspects;
