//! The kernel's symbols, as `/proc/kallsyms` lists them: with addresses, but without sizes.

use std::io::BufRead;
use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use crate::image::traits::{Symbol, SymbolKind};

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
const WELL_KNOWN: [&str; 3] = ["__per_cpu_offset", "nr_cpu_ids", "schedule"];
/// Of the bytes before a function that belong to no code.
const PADDING_PREFIXES: [&str; 2] = ["__pfx_", "__cfi_"];

/// The listing has over 100,000 lines and is held while fsprof samples, so little is kept of each.
#[derive(Debug, Default)]
pub(crate) struct Kallsyms {
    /// In order of address.
    lines: Vec<KallsymsLine>,
    /// Those of the lines that are named, each followed by a newline.
    names: String,
    modules: Vec<String>,
    well_known: FxHashMap<String, u64>,
    /// The named lines, in order of owner and name.
    by_name: OnceLock<Vec<KallsymsLine>>,
}

#[derive(Clone, Copy, Debug)]
struct KallsymsLine {
    address: u64,
    /// Where it starts in `names`.
    name: u32,
    /// 0 for the kernel proper, and else one more than an index into `modules`.
    owner: u16,
    kind: SymbolKind,
    purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Named,
    Mark,
    /// It only ends the symbol before it.
    Unnamed,
}

impl Kallsyms {
    pub(crate) fn parse(mut listing: impl BufRead) -> Result<Self> {
        let (mut all, mut line) = (Self::default(), String::new());
        while listing.read_line(&mut line)? > 0 {
            all.add(&line);
            line.clear();
        }
        ensure!(all.lines.iter().any(|line| line.address != 0), "its addresses are hidden");
        all.lines.sort_by_key(|line| line.address);
        all.lines.shrink_to_fit();
        all.names.shrink_to_fit();
        Ok(all)
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let mut fields = line.split_ascii_whitespace();
        let address = u64::from_str_radix(fields.next()?, 16).ok()?;
        let kind = match fields.next()? {
            "t" | "T" | "w" | "W" => SymbolKind::Function,
            _ => SymbolKind::Data,
        };
        let (name, module) = (fields.next()?, fields.next().map(|it| it.trim_matches(['[', ']'])));
        let purpose = Purpose::of(name, kind, module);
        if module.is_none() && (purpose == Purpose::Mark || WELL_KNOWN.contains(&name)) {
            self.well_known.insert(name.to_owned(), address);
        }
        // The symbols of a module are listed together.
        if let Some(module) = module.filter(|&it| self.modules.last().is_none_or(|last| last != it))
        {
            self.modules.push(module.to_owned());
        }
        let owner = module.map_or(0, |_| self.modules.len()).try_into().ok()?;
        self.lines.push(KallsymsLine {
            address,
            name: self.names.len().try_into().ok()?,
            owner,
            kind,
            purpose,
        });
        if purpose == Purpose::Named {
            self.names.extend([name, "\n"]);
        }
        Some(())
    }

    pub(crate) fn symbol_at(&self, address: u64) -> Option<Symbol> {
        let (line, addresses) = self.line_at(address)?;
        Some(Symbol { name: self.name(line).to_owned(), addresses, kind: line.kind })
    }

    pub(crate) fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let (line, addresses) = self.line_at(address)?;
        (line.kind == SymbolKind::Function).then_some(addresses)
    }

    /// The module, if any, and the name of the symbol at `address`, unless another symbol has both.
    pub(crate) fn unique_name_at(&self, address: u64) -> Option<(Option<&str>, &str)> {
        let key = |line: &KallsymsLine| (line.owner, self.name(line));
        let by_name = self.by_name.get_or_init(|| {
            let mut named: Vec<_> =
                self.lines.iter().copied().filter(KallsymsLine::is_named).collect();
            named.sort_by_cached_key(key);
            named
        });
        let wanted @ (owner, name) = key(self.line_at(address)?.0);
        let second = by_name.get(by_name.partition_point(|line| key(line) < wanted) + 1);
        let module = usize::from(owner).checked_sub(1).map(|index| &*self.modules[index]);
        (second.map(key) != Some(wanted)).then_some((module, name))
    }

    /// Of aliases, the first that people would know: `memcpy`, not `__memcpy`.
    fn line_at(&self, address: u64) -> Option<(&KallsymsLine, Range<u64>)> {
        let (before, after) =
            self.lines.split_at(self.lines.partition_point(|line| line.address <= address));
        let aliases = before.chunk_by(|a, b| a.address == b.address).next_back()?;
        let named = aliases.iter().filter(|line| line.is_named());
        let line = named.min_by_key(|line| self.name(line).starts_with('_'))?;
        Some((line, line.addresses(after.first()))).filter(|(_, it)| it.contains(&address))
    }

    fn name(&self, line: &KallsymsLine) -> &str {
        self.names[line.name as usize..].lines().next().unwrap_or_default()
    }

    pub(crate) fn address_of(&self, name: &str) -> Option<u64> {
        self.well_known.get(name).copied()
    }

    /// What follows them is written at boot, and holds the kernel's secret keys.
    pub(crate) fn constants(&self) -> Option<Range<u64>> {
        self.between("__start_rodata", "__start_ro_after_init")
    }

    pub(crate) fn between(&self, start: &str, end: &str) -> Option<Range<u64>> {
        Some(self.address_of(start)?..self.address_of(end)?)
    }
}

impl Purpose {
    fn of(name: &str, kind: SymbolKind, module: Option<&str>) -> Self {
        let starts_with = |prefixes: &[&str]| prefixes.iter().any(|it| name.starts_with(it));
        if MARKS.contains(&name) || kind == SymbolKind::Data && starts_with(&MARK_PREFIXES) {
            Self::Mark
        } else if module == Some("bpf") || starts_with(&PADDING_PREFIXES) {
            // BPF programs come and go too fast for their names to hold.
            Self::Unnamed
        } else {
            Self::Named
        }
    }
}

impl KallsymsLine {
    fn is_named(&self) -> bool {
        self.purpose == Purpose::Named
    }

    /// A symbol ends where the next starts. The last of a module's code or data has no such bound,
    /// and gets only the rest of its page.
    fn addresses(&self, next: Option<&Self>) -> Range<u64> {
        let page_end = (self.address | (PAGE - 1)).saturating_add(1);
        let end = match next {
            Some(next)
                if next.owner == self.owner
                    && (next.kind == self.kind || next.purpose == Purpose::Mark) =>
            {
                next.address
            }
            Some(next) => next.address.min(page_end),
            None => page_end,
        };
        self.address..end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "\
        ffffffff81000000 T _stext\n\
        ffffffff81000000 T startup_64\n\
        ffffffff81000070 T __pfx_schedule\n\
        ffffffff81000080 T __schedule_alias\n\
        ffffffff81000080 T schedule\n\
        ffffffff81002ff0 T __cfi_idle\n\
        ffffffff81003000 T _etext\n\
        ffffffff82000000 D __start_rodata\n\
        ffffffff82000020 D __start_ro_after_init\n\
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
        let kallsyms = Kallsyms::parse(LISTING.as_bytes()).unwrap();
        for (address, expected) in [
            (0x8100_0000, Some("startup_64")),
            (0x8100_0070, None),
            (0x8100_2fef, Some("schedule")),
            (0x8100_2ff0, None),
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
            let symbol = kallsyms.symbol_at(0xffff_ffff_0000_0000 | address);
            assert_eq!(symbol.map(|it| it.name).as_deref(), expected, "{address:#x}");
        }
        assert_eq!(kallsyms.address_of("_stext"), Some(0xffff_ffff_8100_0000));
        assert_eq!(kallsyms.constants(), Some(0xffff_ffff_8200_0000..0xffff_ffff_8200_0020));
    }

    #[test]
    fn symbols_know_their_owners_and_namesakes() {
        let kallsyms = Kallsyms::parse(LISTING.as_bytes()).unwrap();
        let about = |address: u64| kallsyms.unique_name_at(0xffff_ffff_0000_0000 | address);
        assert_eq!(about(0x8200_0040), Some((None, "jiffies")));
        assert_eq!([about(0x8200_0080), about(0x8200_8000)], [None, None]);
        assert_eq!(about(0xc000_1100), Some((Some("tun"), "tun_poll")));
    }

    #[test]
    fn hidden_addresses_are_an_error() {
        assert!(Kallsyms::parse("0000000000000000 T schedule\n".as_bytes()).is_err());
    }
}
