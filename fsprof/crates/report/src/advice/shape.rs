//! A type field by field, with who uses each: as it is today, and as advised.

use fsprof_profile::Layout;
use serde::Serialize;

use super::AdviceContext;
use super::arrange::{ArrangedField, Arrangement};
use super::clash::Users;
use super::data::Value;
use crate::{ThreadGroup, ThreadLabels};

/// A type, field by field, with who uses each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Shape {
    pub name: String,
    pub size: u64,
    /// How far into a line the object starts: a field is in line `(start + offset) / line_size`.
    pub start: u64,
    /// In order of offset.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Member {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub offset: u64,
    pub size: u64,
    /// Empty if it was never sampled.
    pub(crate) uses: Vec<Use>,
}

/// What one or more threads did to a field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Use {
    pub threads: String,
    pub writes: bool,
}

impl AdviceContext<'_> {
    /// The fields of `value`, with their users in all its lines: a field must not move into a line
    /// that is not contended only to clash there.
    pub(crate) fn survey(&self, value: Value) -> Arrangement {
        let Layout { members, size, alignment, .. } = value.layout;
        let mut fields: Vec<_> = (members.iter().enumerate())
            .map(|(index, &fsprof_profile::Member { offset, size, alignment, .. })| ArrangedField {
                member: Some(index),
                offset,
                size,
                alignment,
                users: Users::default(),
            })
            .collect();
        let process = |access: &fsprof_profile::Access| self.profile.threads[access.thread].pid;
        let (home, open_end) = (self.clash[0].line, value.open_end(self.profile));
        // Bytes past the type's size are the open end's if they were named as this object's.
        let is_ours = |line: &fsprof_profile::Line, access: &fsprof_profile::Access| {
            self.clash.iter().any(|spot| spot.access.name.layout == access.name.layout)
                && line.object(access).is_none_or(|start| start <= value.start)
        };
        let furthest = home.position(self.clash[1].access).saturating_sub(value.start);
        let reach = if open_end.is_some() { furthest.max(*size) } else { *size };
        let within = |line: &&fsprof_profile::Line| {
            let distance = line.address.0.wrapping_add(self.line_size()).wrapping_sub(value.start);
            // Another process may have other data at these addresses.
            distance <= reach.saturating_add(self.line_size())
                && line
                    .accesses
                    .first()
                    .map(process)
                    .is_some_and(|pid| home.accesses.iter().any(|it| process(it) == pid))
        };
        for line in self.profile.lines.iter().filter(within) {
            for access in &line.accesses {
                let first = line.position(access).wrapping_sub(value.start);
                let end = first.saturating_add(access.size.unwrap_or(1).into());
                let touched = |field: &&mut ArrangedField| {
                    let runs_on = field.member == open_end
                        && line.position(access) >= value.start
                        && is_ours(line, access);
                    field.offset < end && (runs_on || first < field.offset + field.size)
                };
                fields.iter_mut().filter(touched).for_each(|field| field.users.add(access));
            }
        }
        Arrangement { fields, size: *size, alignment: *alignment }
    }

    /// `arrangement` of a value that starts at `start`.
    pub(crate) fn shape(&self, layout: &Layout, arrangement: &Arrangement, start: u64) -> Shape {
        let member = |field: &ArrangedField| {
            let member = field.member.map(|member| &layout.members[member]);
            Member {
                name: member.map_or("_", name_of).into(),
                type_name: member.map(|member| member.type_name.clone()),
                offset: field.offset,
                size: field.size,
                uses: uses(self.thread_labels, &field.users),
            }
        };
        Shape {
            name: layout.name.clone(),
            size: arrangement.size,
            start: start % self.line_size(),
            members: arrangement.fields.iter().map(member).collect(),
        }
    }
}

/// A base class or an anonymous member goes by its type.
pub(crate) fn name_of(member: &fsprof_profile::Member) -> &str {
    member.name.as_deref().unwrap_or(&member.type_name)
}

fn uses(thread_labels: &ThreadLabels, users: &Users) -> Vec<Use> {
    let by = |threads: &ThreadGroup, writes| {
        (!threads.is_empty()).then(|| Use { threads: thread_labels.label(threads), writes })
    };
    by(&users.writers, true).into_iter().chain(by(&users.only_reading(), false)).collect()
}
