//! Whether the worst findings of servers give the user's own variable and source line.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use fsprof_tests::Report;
use serde_json::Value;

use crate::figures::{Table, percent};
use crate::{Options, real, target};

const TOP: usize = 3;
const TOKIO: &str = r#"tokio = { version = "1", features = ["rt-multi-thread", "sync"] }"#;

type Case = fn() -> Result<Report>;

/// Each with the start of the names of its own globals.
const CASES: [(&str, &str, Case); 4] = [
    ("memcached", "", || real::memcached(&debug_build("memcached")?)),
    ("postgresql", "", || real::postgresql(Some(&debug_build("postgres")?))),
    ("tokio", "service::", || real::alone(&real::with_crate("service", "tokio-1", TOKIO)?)),
    ("go", "main.", || real::alone(&target("service.go").build()?)),
];

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut table = Table::new(&["Program", "Cost", "Type", "Own variable", "Own line"]);
    let (mut all, mut complete) = (0, 0);
    for (name, prefix, case) in CASES.into_iter().filter(|(name, ..)| options.selects(name)) {
        let report = case()?;
        let findings = report.json["findings"].as_array().context("no findings")?;
        for finding in findings.iter().filter(|it| !is_in_kernel(&report, it)).take(TOP) {
            let (variable, line) = (own_variable(&report, finding, prefix), own_line(finding));
            all += 1;
            complete += u32::from(variable.is_some() && line.is_some());
            let cost = finding["cost"].as_f64().map(percent);
            let cells = [cost, finding["type"].as_str().map(Into::into), variable, line];
            table.row([name.into()].into_iter().chain(cells.map(Option::unwrap_or_default)));
        }
        if let Some(dir) = &options.keep {
            fs::create_dir_all(dir)?;
            fs::write(dir.join(format!("{name}.json")), report.json.to_string())?;
        }
    }
    if all > 0 {
        let share = percent(f64::from(complete) / f64::from(all));
        println!("{table}\n{complete} of {all} findings, or {share}, have both.\n");
    }
    Ok(())
}

fn debug_build(name: &str) -> Result<PathBuf> {
    let folder = env::var_os("FSPROF_DEBUG_BUILDS").with_context(|| {
        format!("set FSPROF_DEBUG_BUILDS to a folder that has `{name}` with debug info")
    })?;
    Ok(Path::new(&folder).join(name).canonicalize()?)
}

fn first_line<'a>(report: &'a Report, finding: &Value) -> Option<&'a Value> {
    report.json["lines"].get(usize::try_from(finding["lines"][0].as_u64()?).ok()?)
}

fn is_in_kernel(report: &Report, finding: &Value) -> bool {
    first_line(report, finding)
        .and_then(|line| line["address"].as_str())
        .is_some_and(|it| it.starts_with("0xff"))
}

/// An expression always starts at a variable of the user's. A global may be a library's.
fn own_variable(report: &Report, finding: &Value, prefix: &str) -> Option<String> {
    let mapping = first_line(report, finding)?["accesses"][0]["mapping"].as_str()?;
    let is_own = |symbol: &str| symbol.starts_with(prefix) && !mapping.contains(".so");
    finding["symbol"].as_str().is_none_or(is_own).then_some(finding["object"].as_str()?.into())
}

fn own_line(finding: &Value) -> Option<String> {
    let code = &finding["user_code"];
    let file = Path::new(code["file"].as_str()?).file_name()?;
    Some(format!("{}:{}", file.display(), code["line"].as_u64()?))
}
