//! The kernel's symbols, as `/proc/kallsyms` lists them: with addresses, but without sizes.

use std::ops::Range;

use anyhow::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::image::symbol_table::{Entry, Symbol, SymbolKind, SymbolTable};

const PAGE: u64 = 4096;

/// The linker's marks for the bounds of sections, which are no variables.
const MARKS: [&str; 12] = [
    "_text",
    "_stext",
    "_etext",
    "_sinittext",
    "_einittext",
    "_sdata",
    "_edata",
    "_end",
    "__bss_start",
    "__bss_stop",
    "__per_cpu_start",
    "__per_cpu_end",
];
const MARK_PREFIXES: [&str; 3] = ["__start_", "__stop_", "__end_"];
/// Ordinary symbols that are looked up by name.
const LANDMARKS: [&str; 3] = ["__per_cpu_offset", "nr_cpu_ids", "schedule"];

#[derive(Debug, Default)]
pub struct Kallsyms {
    pub table: SymbolTable,
    landmarks: FxHashMap<String, u64>,
    /// The first address of each run of symbols that one module, or the kernel proper, owns.
    owners: Vec<(u64, Option<String>)>,
    /// The addresses of symbols that share their name with another of the same owner.
    namesakes: FxHashSet<u64>,
}

struct Line<'a> {
    address: u64,
    kind: SymbolKind,
    name: &'a str,
    module: Option<&'a str>,
}

impl Kallsyms {
    pub fn parse(text: String) -> Result<Self> {
        let mut lines: Vec<Line<'_>> = text.lines().filter_map(Line::parse).collect();
        ensure!(lines.iter().any(|line| line.address != 0), "its addresses are hidden");
        lines.sort_by_key(|line| line.address);

        let landmarks = lines
            .iter()
            .filter(|line| {
                line.module.is_none() && (line.is_mark() || LANDMARKS.contains(&line.name))
            })
            .map(|line| (line.name.to_owned(), line.address))
            .collect();
        let entry = |(index, line): (usize, &Line<'_>)| {
            let next = lines[index..].iter().find(|next| next.address > line.address);
            Entry::new(line.addresses(next), line.name.as_bytes(), text.as_bytes(), line.kind)
        };
        let entries =
            lines.iter().enumerate().filter(|(_, line)| line.is_named()).filter_map(entry);
        let entries = entries.collect();
        let runs = lines.chunk_by(|a, b| a.module == b.module);
        let owners = runs.map(|run| (run[0].address, run[0].module.map(str::to_owned))).collect();
        let namesakes = namesakes(&lines);
        let table = SymbolTable::new(text.into_bytes().into(), entries);
        Ok(Self { table, landmarks, owners, namesakes })
    }

    /// `None` for the kernel proper.
    pub fn module_at(&self, address: u64) -> Option<&str> {
        let after = self.owners.partition_point(|&(start, _)| start <= address);
        self.owners[..after].last()?.1.as_deref()
    }

    pub fn has_namesake(&self, symbol: &Symbol) -> bool {
        self.namesakes.contains(&symbol.addresses.start)
    }

    pub fn landmark(&self, name: &str) -> Option<u64> {
        self.landmarks.get(name).copied()
    }

    /// What follows them is written at boot, and holds the kernel's secret keys.
    pub fn constants(&self) -> Option<Range<u64>> {
        self.between("__start_rodata", "__start_ro_after_init")
    }

    pub fn between(&self, start: &str, end: &str) -> Option<Range<u64>> {
        Some(self.landmark(start)?..self.landmark(end)?)
    }
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let address = u64::from_str_radix(fields.next()?, 16).ok()?;
        let kind = match fields.next()? {
            "t" | "T" | "w" | "W" => SymbolKind::Function,
            _ => SymbolKind::Data,
        };
        let name = fields.next()?;
        Some(Self {
            address,
            kind,
            name,
            module: fields.next().map(|it| it.trim_matches(['[', ']'])),
        })
    }

    fn is_mark(&self) -> bool {
        MARKS.contains(&self.name)
            || self.kind == SymbolKind::Data
                && MARK_PREFIXES.iter().any(|it| self.name.starts_with(it))
    }

    /// BPF programs come and go too fast for their names to hold. `__pfx_` is a function's padding.
    fn is_named(&self) -> bool {
        !self.is_mark() && self.module != Some("bpf") && !self.name.starts_with("__pfx_")
    }

    /// A symbol ends where the next starts. The last of a module's code or data has no such bound,
    /// and gets only the rest of its page.
    fn addresses(&self, next: Option<&Self>) -> Range<u64> {
        let page_end = (self.address | (PAGE - 1)).saturating_add(1);
        let end = match next {
            Some(next)
                if next.module == self.module && (next.kind == self.kind || next.is_mark()) =>
            {
                next.address
            }
            Some(next) => next.address.min(page_end),
            None => page_end,
        };
        self.address..end
    }
}

fn namesakes<'a>(lines: &[Line<'a>]) -> FxHashSet<u64> {
    let mut seen = FxHashMap::default();
    let pair = |line: &Line<'a>| {
        Some([seen.insert((line.module, line.name), line.address)?, line.address])
    };
    lines.iter().filter_map(pair).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "\
        ffffffff81000000 T _stext\n\
        ffffffff81000000 T startup_64\n\
        ffffffff81000070 T __pfx_schedule\n\
        ffffffff81000080 T schedule\n\
        ffffffff81003000 T _etext\n\
        ffffffff82000000 D __start_rodata\n\
        ffffffff82000040 D jiffies\n\
        ffffffff82000080 b table\n\
        ffffffff82008000 b table\n\
        ffffffff82009000 B __bss_stop\n\
        ffffffffc0004000 d state\t[tun]\n\
        ffffffffc0001100 t tun_poll\t[tun]\n\
        ffffffffc0001000 t tun_open\t[tun]\n\
        ffffffffc0009000 t bpf_prog_6deef7357e7b4530\t[bpf]\n";

    #[test]
    fn symbols_reach_to_their_neighbours_and_no_further() {
        let kallsyms = Kallsyms::parse(LISTING.to_owned()).unwrap();
        for (address, expected) in [
            (0x8100_0000, Some("startup_64")),
            (0x8100_0070, None),
            (0x8100_2fff, Some("schedule")),
            (0x8100_3000, None),
            (0x8200_0000, None),
            (0x8200_007f, Some("jiffies")),
            (0x8200_7fff, Some("table")),
            (0xc000_10ff, Some("tun_open")),
            (0xc000_1fff, Some("tun_poll")),
            (0xc000_2000, None),
            (0xc000_4008, Some("state")),
            (0xc000_9000, None),
        ] {
            let symbol = kallsyms.table.at(0xffff_ffff_0000_0000 | address);
            assert_eq!(symbol.map(|it| it.name).as_deref(), expected, "{address:#x}");
        }
        assert_eq!(kallsyms.landmark("_stext"), Some(0xffff_ffff_8100_0000));
    }

    #[test]
    fn symbols_know_their_owners_and_namesakes() {
        let kallsyms = Kallsyms::parse(LISTING.to_owned()).unwrap();
        let about = |address: u64| {
            let symbol = kallsyms.table.at(0xffff_ffff_0000_0000 | address).unwrap();
            (kallsyms.module_at(symbol.addresses.start), kallsyms.has_namesake(&symbol))
        };
        assert_eq!(about(0x8200_0040), (None, false));
        assert_eq!(about(0x8200_0080), (None, true));
        assert_eq!(about(0xc000_1100), (Some("tun"), false));
    }

    #[test]
    fn hidden_addresses_are_an_error() {
        assert!(Kallsyms::parse("0000000000000000 T schedule\n".to_owned()).is_err());
    }
}
