//! Holds a report against the text of `perf c2c report --stdio`, number for number.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use fsprof_tests::{Launch, Report, Result};
use serde_json::Value;

/// perf's label for each total, and fsprof's name.
const TOTALS: [(&str, &str); 29] = [
    ("Locked Load/Store Operations", "locks"),
    ("Load Operations", "loads"),
    ("Loads - uncacheable", "ld_uncache"),
    ("Loads - IO", "ld_io"),
    ("Loads - Miss", "ld_miss"),
    ("Loads - no mapping", "ld_noadrs"),
    ("Load Fill Buffer Hit", "ld_fbhit"),
    ("Load L1D hit", "ld_l1hit"),
    ("Load L2D hit", "ld_l2hit"),
    ("Load LLC hit", "ld_llchit + lcl_hitm"),
    ("Load Local HITM", "lcl_hitm"),
    ("Load Remote HITM", "rmt_hitm"),
    ("Load Remote HIT", "rmt_hit"),
    ("Load Local DRAM", "lcl_dram"),
    ("Load Remote DRAM", "rmt_dram"),
    ("Load MESI State Exclusive", "ld_excl"),
    ("Load MESI State Shared", "ld_shared"),
    ("Load access blocked by data", "blk_data"),
    ("Load access blocked by address", "blk_addr"),
    ("Load HIT Local Peer", "lcl_peer"),
    ("Load HIT Remote Peer", "rmt_peer"),
    ("Store Operations", "stores"),
    ("Store - uncacheable", "st_uncache"),
    ("Store - no mapping", "st_noadrs"),
    ("Store L1D Hit", "st_l1hit"),
    ("Store L1D Miss", "st_l1miss"),
    ("Store No available memory level", "st_na"),
    ("No Page Map Rejects", "nomap"),
    ("Unable to parse data source", "noparse"),
];

/// The last columns of perf's table of lines.
const LEVELS: [&str; 12] = [
    "st_l1hit",
    "st_l1miss",
    "st_na",
    "ld_fbhit",
    "ld_l1hit",
    "ld_l2hit",
    "ld_llchit",
    "lcl_hitm",
    "rmt_hit",
    "rmt_hitm",
    "lcl_dram",
    "rmt_dram",
];

/// Which transfers perf lists lines by.
#[derive(Clone, Copy)]
pub(crate) enum Display {
    Hitm,
    Peer,
}

impl Display {
    fn counters(self) -> [&'static str; 2] {
        match self {
            Self::Hitm => ["lcl_hitm", "rmt_hitm"],
            Self::Peer => ["lcl_peer", "rmt_peer"],
        }
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    address: String,
    /// Local, then remote.
    transfers: Vec<u64>,
    levels: Vec<u64>,
    accesses: Vec<Access>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Access {
    offset: u64,
    ip: String,
    /// Of remote transfers, local transfers and other loads.
    means: Vec<u64>,
    /// The sum of the levels, in which one sample can count twice or not at all.
    records: u64,
    cpus: usize,
}

pub(crate) struct Oracle {
    pub text: String,
    pub display: Display,
}

impl Oracle {
    pub(crate) fn ask(perf: &Path, recording: &Path, display: Display) -> Result<Self> {
        let mut command = Command::new(perf);
        command.args(["c2c", "report", "--stdio", "--force", "--show-all", "--no-source", "-d"]);
        command.arg(if matches!(display, Display::Hitm) { "tot" } else { "peer" });
        let text = command.arg("-i").arg(recording).env_remove("DEBUGINFOD_URLS").read()?;
        Ok(Self { text, display })
    }

    /// Returns how many lines were compared. `report` must list all lines.
    pub(crate) fn assert_agrees(&self, report: &Report) -> Result<usize> {
        assert_eq!(report.totals.samples, self.total("Total records")?);
        for (label, names) in TOTALS {
            let ours = sum(&[&report.json["totals"]], names.split(" + "));
            assert_eq!(ours, self.total(label)?, "{label}");
        }
        let lines = report.json["lines"].as_array().context("no lines")?;
        let mut ours: Vec<_> = lines.iter().map(|line| self.our_line(line)).collect();
        ours.retain(|line| line.transfers != [0, 0]);
        ours.sort();
        let theirs = self.lines()?;
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert_eq!(ours, theirs);
        }
        assert_eq!(ours.len(), theirs.len(), "lines with transfers");
        Ok(ours.len())
    }

    pub(crate) fn total(&self, label: &str) -> Result<u64> {
        let mut rows = self.text.lines().filter_map(|row| row.split_once(':'));
        let (_, value) = rows.find(|(name, _)| name.trim() == label).context(label.to_owned())?;
        Ok(value.trim().parse()?)
    }

    fn lines(&self) -> Result<Vec<Line>> {
        let (_, tables) = self.text.split_once("Shared Data Cache Line Table").context("table")?;
        let (table, pareto) = tables.split_once("Distribution Pareto").context("no Pareto")?;
        let mut lines = rows(table).map(|row| their_line(&row)).collect::<Result<Vec<_>>>()?;
        let mut index = 0;
        for row in rows(pareto) {
            match row[0].parse() {
                Ok(next) => index = next,
                Err(_) => lines[index].accesses.push(their_access(&row)?),
            }
        }
        for line in &mut lines {
            line.accesses.sort();
        }
        lines.retain(|line| line.transfers != [0, 0]);
        lines.sort();
        Ok(lines)
    }

    /// perf adds up the threads of an instruction, and hides it unless it stored or took a line.
    fn our_line(&self, line: &Value) -> Line {
        let [local, remote] = self.display.counters();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for access in line["accesses"].as_array().unwrap() {
            let place = (access["offset"].as_u64().unwrap(), access["ip"].as_str().unwrap());
            groups.entry(place).or_default().push(access);
        }
        groups.retain(|_, group| sum(group, [local, remote, "stores"]) > 0);
        let access = |((offset, ip), group): ((u64, &str), Vec<&Value>)| {
            let cpus = group.iter().filter_map(|access| access["cpus"].as_array()).flatten();
            Access {
                offset,
                ip: ip.into(),
                means: [remote, local, "load"].map(|name| mean(&group, name)).into(),
                records: sum(&group, LEVELS),
                cpus: cpus.map(Value::as_u64).collect::<BTreeSet<_>>().len(),
            }
        };
        Line {
            address: line["address"].as_str().unwrap().into(),
            transfers: [local, remote].map(|name| sum(&[line], [name])).into(),
            levels: LEVELS.map(|name| sum(&[line], [name])).into(),
            accesses: groups.into_iter().map(access).collect(),
        }
    }
}

fn sum<'a>(holders: &[&Value], counters: impl IntoIterator<Item = &'a str>) -> u64 {
    let count = |name| holders.iter().map(move |it| it["counters"][name].as_u64().expect(name));
    counters.into_iter().flat_map(count).sum()
}

/// Rounded as perf prints it, which is as 0 if there is none.
fn mean(accesses: &[&Value], name: &str) -> u64 {
    let means: Vec<_> =
        accesses.iter().filter_map(|it| it["mean_latency"][name].as_f64()).collect();
    assert!(means.len() <= 1, "the means of several threads cannot be joined");
    format!("{:.0}", means.first().unwrap_or(&0.0)).parse().unwrap()
}

/// The cells of each row that starts with a number, and is no frame of a call chain.
fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    let numeric = |row: &&str| row.trim_start().starts_with(|first: char| first.is_ascii_digit());
    let cells = |row| str::split_whitespace(row).collect::<Vec<_>>();
    table.lines().filter(numeric).map(cells).filter(|cells| cells.len() > 1)
}

fn numbers(cells: &[&str]) -> Result<Vec<u64>> {
    cells.iter().map(|cell| cell.parse().context(format!("{cells:?}"))).collect()
}

fn their_line(row: &[&str]) -> Result<Line> {
    let (transfers, levels) = (numbers(&row[6..8])?, numbers(&row[11..])?);
    Ok(Line { address: row[1].into(), transfers, levels, accesses: Vec::new() })
}

fn their_access(row: &[&str]) -> Result<Access> {
    Ok(Access {
        offset: u64::from_str_radix(row[5].trim_start_matches("0x"), 16)?,
        ip: row[8].into(),
        means: numbers(&row[9..12])?,
        records: row[12].parse()?,
        cpus: row[13].parse()?,
    })
}
