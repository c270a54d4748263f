//! Draws a [`crate::Report`] in each output format.

pub mod html;
pub mod json;
pub mod pprof;
pub mod shorten;
pub mod terminal;
pub mod text;
pub mod words;
