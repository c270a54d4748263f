//! Tables that fit the page: names shrink first, then the last column moves to a line of its own.

use fsprof_profile::CodeLocation;
use textwrap::core::display_width;

use super::page::{FAINT, GAP, PLAIN, Page};
use crate::render::shorten::{clip, shorten};
use crate::render::terminal::safe;
use crate::render::words::place;
use crate::spelling;

/// The width below which a name is hard to recognize.
const LEGIBLE: usize = 15;
const COMFORTABLE: usize = 20;
const NARROWEST: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Column<'a> {
    /// Set to the right, and never cut.
    Number(&'a str),
    Name(&'a str),
    /// A number that gives way if a name would have to be cut for it.
    Extra(&'a str),
}

/// A name, which may be shortened, and what follows it, which is kept if at all possible.
#[derive(Clone, Default)]
pub(crate) struct Cell {
    name: String,
    suffix: String,
}

impl Cell {
    pub(crate) fn new(name: &str, suffix: &str) -> Self {
        Self { name: safe(name).into(), suffix: safe(suffix).into() }
    }

    /// The function and its place, after `lead`.
    pub(crate) fn code(lead: &str, code: &CodeLocation) -> Self {
        match code.function {
            Some(function) => {
                // The line tells which of a function's closures it is, or that it is an `async` body.
                let function = function.trim_end_matches("::{{closure}}");
                let function = spelling::without_openmp_suffix(function);
                Self::new(&format!("{lead}{function}"), &format!("  {}", place(code)))
            }
            None => Self::new(lead, &place(code)),
        }
    }

    fn width(&self) -> usize {
        display_width(&self.name) + display_width(&self.suffix)
    }

    fn fit(&self, width: usize) -> String {
        let room = width.saturating_sub(display_width(&self.suffix)).max(width / 3);
        let name = shorten(&self.name, room);
        let suffix = clip(&self.suffix, width - display_width(&name));
        name + &suffix
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(name: T) -> Self {
        Self::new(name.as_ref(), "")
    }
}

pub(crate) struct Table<'a> {
    columns: Vec<Column<'a>>,
    rows: Vec<Vec<Cell>>,
}

impl<'a> Table<'a> {
    pub(crate) fn new(columns: impl IntoIterator<Item = Column<'a>>) -> Self {
        let columns: Vec<_> = columns.into_iter().collect();
        let titles = columns.iter().map(
            |(Column::Number(title) | Column::Name(title) | Column::Extra(title))| title.into(),
        );
        Self { rows: vec![titles.collect()], columns }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// A row that only adds to the last column of the one above.
    pub(crate) fn remark(&mut self, cell: Cell) {
        self.row(std::iter::repeat_n(Cell::default(), self.columns.len() - 1).chain([cell]));
    }

    /// Leaves out the columns that are empty in every row.
    pub(crate) fn draw(&self, page: &mut Page, indent: usize) {
        let used = |&column: &usize| self.rows[1..].iter().any(|row| row[column].width() > 0);
        let mut shown: Vec<_> = (0..self.columns.len()).filter(used).collect();
        let room = page.width() - indent;
        if self.widths(&shown, room, COMFORTABLE).is_none() {
            shown.retain(|&at| !matches!(self.columns[at], Column::Extra(_)));
        }
        let mut below = None;
        let widths = self.widths(&shown, room, LEGIBLE).unwrap_or_else(|| {
            below = shown.pop();
            self.squeeze(&mut shown, room)
        });
        for (number, row) in self.rows.iter().enumerate() {
            let style = if number == 0 { FAINT } else { PLAIN };
            let cells =
                shown.iter().zip(&widths).map(|(&at, &width)| self.pad(at, &row[at], width));
            let text = cells.collect::<Vec<_>>().join(&" ".repeat(GAP));
            if !text.trim().is_empty() {
                page.line(indent, &[(style, text.trim_end())]);
            }
            if let Some(cell) =
                below.map(|at| &row[at]).filter(|cell| number > 0 && cell.width() > 0)
            {
                page.line(indent + GAP, &[(FAINT, cell.fit(room - GAP))]);
            }
        }
    }

    /// Gives up columns of numbers, from the right, until the rest fit.
    fn squeeze(&self, shown: &mut Vec<usize>, room: usize) -> Vec<usize> {
        loop {
            if let Some(widths) = self.widths(shown, room, NARROWEST) {
                return widths;
            }
            let number =
                shown.iter().rposition(|&at| matches!(self.columns[at], Column::Number(_)));
            shown.remove(number.unwrap_or(shown.len() - 1));
        }
    }

    /// Takes from the widest name until the columns fit, or all names are down to `least`.
    fn widths(&self, shown: &[usize], room: usize, least: usize) -> Option<Vec<usize>> {
        let natural = |&at: &usize| {
            let cells = self.rows.iter().map(|row| self.lined_up(at, &row[at], usize::MAX));
            cells.map(|cell| cell.width()).max().unwrap_or(0)
        };
        let mut widths: Vec<_> = shown.iter().map(|at| natural(at).min(room + 1)).collect();
        while widths.iter().map(|width| width + GAP).sum::<usize>() > room + GAP {
            // The last column holds a name and a place, so it counts as two.
            let share = |place: usize| if shown[place] + 1 == self.columns.len() { 2 } else { 1 };
            let widest = (0..shown.len())
                .filter(|&place| matches!(self.columns[shown[place]], Column::Name(_)))
                .filter(|&place| widths[place] > least * share(place))
                .max_by_key(|&place| widths[place] / share(place))?;
            widths[widest] -= 1;
        }
        Some(widths)
    }

    /// The cell with spaces after its name, so that suffixes line up as far as there is room.
    fn lined_up(&self, column: usize, cell: &Cell, width: usize) -> Cell {
        let cells = || self.rows.iter().map(|row| &row[column]).filter(|it| !it.suffix.is_empty());
        let widest = |part: fn(&Cell) -> &str| cells().map(|it| display_width(part(it))).max();
        let (names, suffixes) =
            (widest(|it| &it.name).unwrap_or(0), widest(|it| &it.suffix).unwrap_or(0));
        if cell.suffix.is_empty() || suffixes + LEGIBLE.min(names) > width {
            return cell.clone();
        }
        let room = names.min(width - suffixes);
        let name = shorten(&cell.name, room);
        let padding = " ".repeat(room - display_width(&name));
        Cell { name: name + &padding, suffix: cell.suffix.clone() }
    }

    fn pad(&self, column: usize, cell: &Cell, width: usize) -> String {
        let text = self.lined_up(column, cell, width).fit(width);
        let padding = " ".repeat(width.saturating_sub(display_width(&text)));
        match self.columns[column] {
            Column::Number(_) | Column::Extra(_) => padding + &text,
            Column::Name(_) => text + &padding,
        }
    }
}
