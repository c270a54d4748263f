//! The picture of a type: its fields in the cache lines where they lie, or would lie.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::render::shorten::shorten;
use crate::render::words::{NAME_WIDTH, count, member_names};
use crate::{Member, Shape};

const MAX_LINES: usize = 12;
/// In a type of more lines than this, only those that have a used field are drawn.
const FEW_LINES: u64 = 4;

pub(crate) struct Picture<'a> {
    pub title: &'static str,
    pub name: String,
    pub size: u64,
    pub lines: Vec<LayoutLine<'a>>,
    pub(crate) omitted_lines: u64,
}

pub(crate) struct LayoutLine<'a> {
    pub number: u64,
    /// Each member, with the bytes that it has in this line.
    pub(crate) blocks: Vec<(Range<u64>, &'a Member)>,
    pub rows: Vec<MemberRow<'a>>,
}

/// Neighbours that are used alike.
pub(crate) struct MemberRow<'a> {
    pub offset: String,
    pub names: String,
    pub first: &'a Member,
}

impl<'a> Picture<'a> {
    pub(crate) fn new(title: &'static str, shape: &'a Shape, line_size: u64) -> Self {
        let all = shape.start.saturating_add(shape.size).div_ceil(line_size);
        let numbers: BTreeSet<_> = if all <= FEW_LINES {
            (0..all).collect()
        } else {
            let used = shape.members.iter().filter(|member| !member.uses.is_empty());
            used.map(|member| extent(shape, member).start / line_size).collect()
        };
        let lines: Vec<_> = numbers
            .into_iter()
            .take(MAX_LINES)
            .map(|it| LayoutLine::new(shape, it, line_size))
            .collect();
        Self {
            title,
            name: shorten(&shape.name, NAME_WIDTH),
            size: shape.size,
            omitted_lines: all.saturating_sub(lines.len() as u64),
            lines,
        }
    }
}

impl<'a> LayoutLine<'a> {
    fn new(shape: &'a Shape, number: u64, line_size: u64) -> Self {
        let within = |offset: u64| offset.saturating_sub(number * line_size).min(line_size);
        let blocks: Vec<_> = (shape.members.iter())
            .map(|member| (extent(shape, member), member))
            .map(|(bytes, member)| (within(bytes.start)..within(bytes.end), member))
            .filter(|(bytes, _)| !bytes.is_empty())
            .collect();
        let rows = blocks.chunk_by(|(_, this), (_, next)| this.uses == next.uses).map(|run| {
            let members: Vec<_> = run.iter().map(|&(_, member)| member.clone()).collect();
            MemberRow {
                offset: count(members[0].offset),
                names: member_names(&members),
                first: run[0].1,
            }
        });
        Self { number, rows: rows.collect(), blocks }
    }
}

/// The class that colours a member.
pub(crate) fn tone(member: &Member) -> &'static str {
    match member.uses.iter().map(|each| each.writes).max() {
        Some(true) => "W",
        Some(false) => "R",
        None => "idle",
    }
}

/// From the start of the line in which the object starts.
fn extent(shape: &Shape, member: &Member) -> Range<u64> {
    let start = shape.start.saturating_add(member.offset);
    start..start.saturating_add(member.size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_drawn_in_each_line_that_it_touches() {
        let member = |offset, size| Member { offset, size, ..Member::default() };
        let members = vec![member(0, 8), member(8, 40)];
        let shape = Shape { size: 48, start: 32, members, ..Shape::default() };
        let blocks =
            |line: &LayoutLine| line.blocks.iter().map(|(at, _)| (at.start, at.end)).collect();
        let lines: Vec<Vec<_>> = Picture::new("", &shape, 64).lines.iter().map(blocks).collect();
        assert_eq!(lines, [vec![(32, 40), (40, 64)], vec![(0, 16)]]);
    }
}
