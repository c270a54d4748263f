//! Which findings and lines a report shows.

use fsprof_profile::{Access, Line, MemoryMode};

/// The default keeps every finding, and no line that is not contended.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Whether to list the lines that are not contended.
    pub all: bool,
    pub top: Option<usize>,
    /// A fraction of 1.
    pub min_cost: f64,
    /// If any are given, some access has a type that contains one of them.
    pub types: Vec<String>,
    /// If any are given, some access is to a global whose name contains one of them.
    pub symbols: Vec<String>,
    pub mode: Option<MemoryMode>,
}

impl Filter {
    pub(crate) fn keeps(&self, lines: &[&Line], cost: f64) -> bool {
        let mentions = |wanted: &[String], name_of: fn(&Access) -> Option<String>| {
            let mut names = lines.iter().flat_map(|line| &line.accesses).filter_map(name_of);
            wanted.is_empty() || names.any(|name| wanted.iter().any(|text| name.contains(text)))
        };
        cost >= self.min_cost
            && self.mode.is_none_or(|mode| lines.iter().any(|line| line.mode() == mode))
            && mentions(&self.types, |access| access.name.type_name.clone())
            && mentions(&self.symbols, Access::symbol)
    }
}
