//! Counts events by cache line, and judges which lines are contended. No other crate judges.
//!
//! | Module | Job |
//! |---|---|
//! | [`address_space`] | Follows mappings and forks, and says which memory and code an address is. |
//! | [`tally`] | Adds samples up by line, thread and instruction, in bounded memory. |
//! | [`planner`] | Picks from the tally the lines that watchpoints should look at. |
//! | [`handoffs`] | Finds the lines that change hands, what that costs, and the layout that cures it. |
//!
//! It needs no privileges, so its tests drive it with a simulated machine.

#![expect(clippy::must_use_candidate, reason = "only fsprof's own crates call this one")]

pub mod address_space;
pub mod handoffs;
pub mod planner;
pub mod tally;
pub mod unwind;
