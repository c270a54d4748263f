//! The values and arrays that advice is about.

use fsprof_profile::{Array, Layout, Member, Profile, Variable};

pub(super) const MAX_SIZE: u64 = 1 << 40;
const MAX_MEMBERS: usize = 4096;

/// One value of a type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value<'a> {
    pub layout: &'a Layout,
    /// In the terms of [`fsprof_profile::Line::position`].
    pub start: u64,
}

/// The declaration that an array is stored in.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Holder<'a> {
    Variable(&'a Variable),
    Member(&'a Layout, &'a Member),
    Allocation,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Elements<'a> {
    pub array: Array,
    pub type_name: &'a str,
    /// Absent for numbers and pointers.
    pub layout: Option<&'a Layout>,
    /// Of the first of the two elements.
    pub start: u64,
    pub(crate) holder: Holder<'a>,
}

/// Debug info can claim anything. Within these bounds, no sum of sizes overflows.
pub(crate) fn plausible(profile: &Profile, index: Option<usize>) -> Option<&Layout> {
    let layout = &profile.layouts[index?];
    let numbers = layout.members.iter().flat_map(|each| [each.offset, each.size, each.alignment]);
    let small = numbers.chain([layout.size, layout.alignment]).all(|number| number < MAX_SIZE);
    (small && layout.members.len() <= MAX_MEMBERS).then_some(layout)
}
