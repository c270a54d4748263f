//! Profiles code that others wrote. It has no answer key: check its findings against the source.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use fsprof_tests::{Launch, Postgres, Report, Sandbox, paths, wait_until};

use crate::figures::{Table, float, percent};
use crate::profiler::Profiler;
use crate::{Options, caller, target};

const DURATION: Duration = Duration::from_secs(10);
const FINDINGS_SHOWN: usize = 5;

type Case = fn() -> Result<Report>;

const CASES: [(&str, Case); 5] = [
    ("crossbeam-epoch-0.9.15", || alone(&epoch("0.9.15")?)),
    ("crossbeam-epoch-0.9.16", || alone(&epoch("0.9.16")?)),
    ("go-collector", || alone(&target("collector.go").build()?)),
    ("postgresql", || postgresql(None)),
    ("memcached", || memcached(Path::new("memcached"))),
];

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut samples =
        Table::new(&["Program", "Status", "Samples", "Address", "No memory operand", "Dropped"]);
    let mut findings = Table::new(&["Program", "Verdict", "Cost", "Data", "Hottest code"]);
    for (name, case) in CASES.into_iter().filter(|(name, _)| options.selects(name)) {
        let report = case()?;
        samples.row(sample_row(name, &report)?);
        list_findings(&mut findings, name, &report);
        if let Some(dir) = &options.keep {
            fs::create_dir_all(dir)?;
            fs::write(dir.join(format!("{name}.json")), report.json.to_string())?;
        }
    }
    println!("{samples}\n{findings}");
    Ok(())
}

fn sample_row(name: &str, report: &Report) -> Result<[String; 6]> {
    let totals = &report.totals;
    let share = |count| percent(float(count) / float(totals.samples));
    let without_operand = report.json["profile"]["totals"]["without_operand"].as_u64();
    Ok([
        name.into(),
        format!("{:?}", report.status),
        totals.samples.to_string(),
        share(totals.resolved),
        share(without_operand.context("no count of samples without an operand")?),
        totals.dropped.to_string(),
    ])
}

fn list_findings(table: &mut Table, name: &str, report: &Report) {
    for finding in report.findings.iter().take(FINDINGS_SHOWN) {
        let hottest = report.accesses_of(finding).max_by_key(|access| access.reads + access.writes);
        table.row([
            name.into(),
            format!("{:?}", finding.verdict),
            finding.cost.map(|cost| format!("{:.1}%", cost * 100.0)).unwrap_or_default(),
            finding.symbol.clone().or(finding.type_name.clone()).unwrap_or_default(),
            hottest.and_then(|access| access.function.clone()).unwrap_or_default(),
        ]);
    }
}

fn profile(sandbox: &Sandbox, pid: u32) -> Result<Report> {
    let fsprof = Profiler::DEFAULT.attach(sandbox, pid)?;
    thread::sleep(DURATION);
    fsprof.report()
}

pub(crate) fn alone(program: &Path) -> Result<Report> {
    let sandbox = Sandbox::with_two_cpus()?;
    let target = sandbox.start(program)?;
    profile(&sandbox, target.pid())
}

fn epoch(version: &str) -> Result<PathBuf> {
    let dependency = format!(r#"crossbeam-epoch = "={version}""#);
    with_crate("epoch", &format!("crossbeam-epoch-{version}"), &dependency)
}

/// Builds a target in a package of its own, in `folder`: no package can have two versions of a crate.
pub(crate) fn with_crate(name: &str, folder: &str, dependency: &str) -> Result<PathBuf> {
    let (dir, source) = (paths::cache(folder)?, format!("{name}.rs"));
    let manifest = format!(
        r#"
        package = {{ name = "{name}", edition = "2024" }}
        bin = [{{ name = "{name}", path = "{source}" }}]
        dependencies.{dependency}
        profile.release.debug = true
        [workspace]"#
    );
    let program = dir.join("release").join(name);
    if !program.exists() {
        fs::write(dir.join("Cargo.toml"), manifest)?;
        fs::copy(paths::workspace().join("bench/targets").join(&source), dir.join(&source))?;
        caller::give(&dir)?;
        caller::cargo().current_dir(&dir).args(["build", "--release", "--target-dir=."]).read()?;
    }
    Ok(program)
}

pub(crate) fn postgresql(server: Option<&Path>) -> Result<Report> {
    let sandbox = Sandbox::with_two_cpus()?;
    let postgres = Postgres::start_with(&sandbox, server)?;
    let mut fsprof = Profiler::DEFAULT.attach(&sandbox, postgres.server.pid())?;
    fsprof.process.wait_for_events()?;
    let _clients = Postgres::load(&sandbox)?;
    thread::sleep(DURATION);
    let report = fsprof.report();
    postgres.stop()?;
    report
}

pub(crate) fn memcached(program: &Path) -> Result<Report> {
    const CURE: &str = "install the packages memcached and libmemcached-tools";
    let sandbox = Sandbox::with_two_cpus()?;
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let listen = ["--listen".into(), address.to_string()];
    let mut server = sandbox.command(program);
    let server =
        server.args(["--user=nobody", "--threads=2"]).args(listen).start().context(CURE)?;
    wait_until("memcached", || Ok(TcpStream::connect(address).ok()))?;
    // Many keys in each request keep the time in the server's own code, not in the network stack.
    let load =
        ["--threads=2", "--concurrency=16", "--division=100", "--fixed_size=32", "--time=60s"];
    let mut clients = sandbox.command("memcaslap");
    let _clients = clients.arg(format!("--servers={address}")).args(load).start().context(CURE)?;
    profile(&sandbox, server.pid())
}
