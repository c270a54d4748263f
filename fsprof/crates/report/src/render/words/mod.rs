//! The words that the text, HTML, `top` and `diff` have in common. Here are numbers and places in
//! code.

mod finding;
mod line;
mod run;

use std::collections::BTreeSet;

use fsprof_profile::CodeLocation;

pub(crate) use self::finding::{
    abridge, allocations, distinct_lines, explanation, member_names, other_lines, win,
};
pub use self::finding::{cost, processes, subject};
pub use self::line::bytes;
pub(crate) use self::line::{FIGURES, counter_facts, figures, line_facts};
pub(crate) use self::run::no_findings;
pub use self::run::{run_facts, sleep, summary};
use crate::render::shorten::file_name;

/// The most that a name takes of a heading or a sentence.
pub(crate) const NAME_WIDTH: usize = 44;

/// `7,934`.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1 line`, `2 lines`.
pub fn counted(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// For a table, in which zeros would hide the numbers that matter.
pub fn tally(number: u64) -> String {
    if number == 0 { "·".into() } else { count(number) }
}

pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".into(),
        ..0.05 => "<0.1%".into(),
        percent @ ..9.95 => format!("{percent:.1}%"),
        percent => format!("{percent:.0}%"),
    }
}

/// Rounded down, since it stands for a lower bound: `340,000`, `12 million`.
fn roughly(number: f64) -> String {
    match number {
        1e6.. => format!("{:.0} million", (number / 1e6).floor()),
        1e3.. => format!("{:.0},000", (number / 1e3).floor()),
        _ => format!("{:.0}", number.floor()),
    }
}

/// As the kernel lists CPUs: `0-3,8`.
fn ranges(numbers: &BTreeSet<u32>) -> String {
    let numbers: Vec<_> = numbers.iter().copied().collect();
    let runs = numbers.chunk_by(|low, high| low + 1 == *high).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// `conn.c:112`, or else `libfoo.so+0x1a20`.
pub fn place(code: &CodeLocation) -> String {
    match (code.file.map(file_name), code.line, code.module.map(file_name)) {
        (Some(file), Some(line), _) => format!("{file}:{line}"),
        (Some(file), None, _) => file.into(),
        (None, _, Some(module)) if code.is_in_file => format!("{module}+{}", code.address),
        (None, _, Some(module)) => format!("{} in {module}", code.address),
        (None, _, None) => code.address.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use fsprof_profile::{Address, Module, Profile, Site};

    use super::*;

    #[test]
    fn an_address_in_memory_is_not_shown_as_an_offset() {
        let place_in = |path: &str, unreadable| {
            let modules = vec![Module { path: path.into(), unreadable, ..Module::default() }];
            let sites = vec![Site { module: Some(0), address: Address(0x40), ..Site::default() }];
            place(&Profile { modules, sites, ..Profile::default() }.code(0))
        };
        assert_eq!(place_in("/opt/server", false), "server+0x40");
        assert_eq!(place_in("/opt/server", true), "0x40 in server");
        assert_eq!(place_in("/tmp/perf-7.map", false), "0x40 in perf-7.map");
    }

    #[test]
    fn numbers_read_well() {
        assert_eq!([0, 999, 1000, 1_234_567].map(count), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!(
            [0.0, 0.0001, 0.021, 0.0999, 0.46].map(percent),
            ["0%", "<0.1%", "2.1%", "10%", "46%"]
        );
        assert_eq!([12.9, 340_900.0, 12.7e6].map(roughly), ["12", "340,000", "12 million"]);
        assert_eq!(ranges(&[0, 1, 2, 5, 8, 9].into()), "0-2,5,8-9");
    }
}
