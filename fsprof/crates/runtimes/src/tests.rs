//! Damaged memory.

pub(crate) fn damage(_: Option<&mut fastrand::Rng>, _: &mut [u8]) {}
