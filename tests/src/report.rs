//! The JSON report as a script sees it. These types share nothing with fsprof's own, so that a
//! change to the published names breaks the tests.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

/// It displays as a digest, for the message of an assertion.
#[derive(Debug, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub source: String,
    pub status: Status,
    pub duration_s: f64,
    pub totals: Totals,
    pub findings: Vec<Finding>,
    pub lines: Vec<Line>,
    /// The whole document, for members that have no type here.
    #[serde(skip)]
    pub json: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Contended,
    Clean,
    Inconclusive,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    FalseSharing,
    TrueSharing,
    Mixed,
    Unclear,
    /// One of the reasons for which `--all` says that a line is not contended.
    #[serde(untagged)]
    Uncontended(String),
}

#[derive(Debug, Deserialize)]
pub struct Totals {
    pub samples: u64,
    pub resolved: u64,
    pub dropped: u64,
    pub bytes_drained: Option<u64>,
    pub loads: Option<u64>,
    pub stores: Option<u64>,
    #[serde(flatten)]
    pub transfers: Transfers,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Transfers {
    pub lcl_hitm: Option<u64>,
    pub rmt_hitm: Option<u64>,
    pub lcl_peer: Option<u64>,
    pub rmt_peer: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub symbol: Option<String>,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub lines: Vec<usize>,
    pub cost: Option<f64>,
    pub saving: Option<Saving>,
    pub advice: Option<Advice>,
}

#[derive(Debug, Deserialize)]
pub struct Saving {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Debug, Deserialize)]
pub struct Advice {
    pub summary: String,
    pub remedy: String,
}

#[derive(Debug, Deserialize)]
pub struct Line {
    pub address: String,
    pub verdict: Verdict,
    pub shared_memory: bool,
    pub cost: Option<f64>,
    pub samples: u64,
    #[serde(flatten)]
    pub transfers: Transfers,
    pub accesses: Vec<Access>,
}

#[derive(Debug, Deserialize)]
pub struct Access {
    pub address: String,
    pub offset: u16,
    pub size: Option<u16>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub reads: u64,
    pub writes: u64,
    pub traps: Option<u64>,
    pub writes_per_second: Option<f64>,
    pub symbol: Option<String>,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub type_offset: Option<u64>,
    pub field: Option<String>,
    pub function: Option<String>,
    pub module: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    #[serde(flatten)]
    pub transfers: Transfers,
    pub mean_latency: Value,
}

impl Report {
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(
            &fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?,
        )
    }

    pub fn parse(text: &str) -> Result<Self> {
        let json = serde_json::from_str(text).with_context(|| format!("not JSON: {text:.500}"))?;
        let report = Self::deserialize(&json).context("not the published JSON report")?;
        Ok(Self { json, ..report })
    }

    /// Fails unless there is exactly one finding.
    pub fn only_finding(&self) -> Result<&Finding> {
        match self.findings.as_slice() {
            [finding] => Ok(finding),
            _ => bail!("expected one finding:\n{self}"),
        }
    }

    pub fn lines_of<'a>(&'a self, finding: &'a Finding) -> impl Iterator<Item = &'a Line> {
        finding.lines.iter().map(|&index| &self.lines[index])
    }

    pub fn accesses_of<'a>(&'a self, finding: &'a Finding) -> impl Iterator<Item = &'a Access> {
        self.lines_of(finding).flat_map(|line| &line.accesses)
    }

    pub fn fields_of<'a>(&'a self, finding: &'a Finding) -> BTreeSet<&'a str> {
        self.accesses_of(finding).filter_map(|access| access.field.as_deref()).collect()
    }

    /// The accesses of every listed line.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.lines.iter().flat_map(|line| &line.accesses)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Totals { samples, resolved, dropped, .. } = self.totals;
        write!(f, "{:?} after {:.1} s: ", self.status, self.duration_s)?;
        writeln!(f, "{samples} samples, {resolved} resolved, {dropped} dropped")?;
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding:?}"))?;
        for line in self.lines.iter().take(8) {
            writeln!(f, "line {}: {:?}, {} samples", line.address, line.verdict, line.samples)?;
            line.accesses.iter().take(20).try_for_each(|access| writeln!(f, "  {access}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { offset, reads, writes, .. } = self;
        let (tid, traps) = (self.tid.unwrap_or(0), self.traps.unwrap_or(0));
        write!(f, "+{offset:<2} tid {tid}, {reads} reads, {writes} writes, {traps} traps")?;
        for name in [&self.symbol, &self.type_name, &self.field, &self.function, &self.file] {
            write!(f, " | {}", name.as_deref().unwrap_or("?"))?;
        }
        write!(f, ":{}", self.line.unwrap_or(0))
    }
}
