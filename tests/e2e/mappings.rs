//! Mappings that change, repeat or are many, and the files behind them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use fsprof_tests::{Guest, GuestRun, Launch, Line, Report, Result, Sandbox, Workload, need, paths};

use crate::keeps_going::{phase, symbols};

const EVERYTHING: [&str; 3] = ["--all", "--format=json", "-F1000"];

fn library(name: &str) -> Result<PathBuf> {
    phase(name).flags(["-shared", "-fPIC", &format!("-DMARK={name}")]).build()
}

/// The first change finds the kernel with recipes and counts of the old library.
#[test]
fn libraries_that_take_turns_at_one_address() -> Result<()> {
    let libraries = [need!(library("first")), need!(library("second"))];
    let reload = need!(Workload::new("reload.c").build());
    let sandbox = need!(Sandbox::new());
    for (milliseconds, turns) in [("300", 2), ("20", 30)] {
        let mut fsprof = sandbox.fsprof()?;
        fsprof.args(EVERYTHING).arg("--").arg(&reload).arg(milliseconds);
        let report = Report::parse(&fsprof.args(libraries.iter().cycle().take(turns)).read()?)?;
        assert_eq!(symbols(&report), ["first", "second"].into(), "{report}");

        let is_counter =
            |line: &&Line| line.accesses.iter().any(|it| it.field.as_deref() == Some("hits"));
        let [one, other] = report.lines.iter().filter(is_counter).collect::<Vec<_>>()[..] else {
            panic!("each library has a line of its own:\n{report}");
        };
        assert_eq!(one.address, other.address, "{report}");

        let marks = report.accesses().filter(|access| access.symbol.as_deref() == Some("marks"));
        let marks: BTreeSet<_> =
            marks.map(|it| (it.function.as_deref(), it.field.as_deref())).collect();
        let own = [("work_on_first", "first"), ("work_on_second", "second")];
        assert_eq!(
            marks,
            own.map(|(function, mark)| (Some(function), Some(mark))).into(),
            "{report}"
        );
    }
    Ok(())
}

#[cfg(target_arch = "x86_64")]
#[test]
fn forked_workers_that_generate_different_code_in_one_place() -> Result<()> {
    let (program, sandbox) = (need!(Workload::new("generated.c").build()), need!(Sandbox::new()));
    let report = Report::parse(&sandbox.fsprof()?.args(EVERYTHING).arg("--").arg(program).read()?)?;
    let users = |symbol| -> BTreeSet<_> {
        report
            .accesses()
            .filter(|it| it.symbol.as_deref() == Some(symbol))
            .map(|it| it.pid)
            .collect()
    };
    let (first, second) = (users("first"), users("second"));
    assert!(first.len() == 1 && second.len() == 1 && first != second, "{report}");
    assert!(report.totals.resolved > report.totals.samples / 3, "{report}");
    Ok(())
}

/// Adds what `mappings.sh` needs to a guest that has the phases.
pub(crate) fn equip(guest: Guest) -> Result<Guest> {
    guest.module("overlay")?.program(Workload::new("wants_build_ids.c").build()?)
}

pub(crate) fn assert_named_on_an_old_kernel(run: &GuestRun) -> Result<()> {
    let report = run.report("old-kernel.json")?;
    assert_eq!(symbols(&report), ["first", "second"].into(), "{report}");
    Ok(())
}

/// Runs `script` in a mount namespace of its own. `profile NAME ARGUMENT...` writes a report, and
/// `start` starts a phase and leaves its pid in `$!`. `first` and `second` are libraries.
fn with_mounts(script: &str) -> Result<Sandbox> {
    let programs = [
        library("first")?,
        library("second")?,
        Workload::new("reload.c").build()?,
        Workload::new("own_file.c").build()?,
    ];
    let sandbox = Sandbox::new()?;
    sandbox.command("cp").args(programs).arg(".").read()?;
    let options = EVERYTHING.join(" ");
    let script = format!(
        r#"
        profile() {{ name=$1; shift; "$0" {options} -o $name.json "$@"; }}
        start() {{
            ./reload 60000 $1 >/dev/null 2>&1 &
            while kill -0 $! && ! grep -q "r-xp.*$1" /proc/$!/maps; do sleep 0.01; done
        }}
        {script}"#
    );
    let mut shell = sandbox.command("unshare");
    shell.args(["--mount", "sh", "-ec", &script]).arg(paths::fsprof()?).read()?;
    Ok(sandbox)
}

fn assert_names(sandbox: &Sandbox, name: &str, expected: &[&str]) -> Result<()> {
    let report = Report::open(sandbox.path(format!("{name}.json")))?;
    assert!(report.totals.resolved > 0, "{name}: {report}");
    assert_eq!(Vec::from_iter(symbols(&report)), expected, "{name}: {report}");
    Ok(())
}

/// With layers on two file systems, `stat` makes up both the device and the inode.
#[test]
fn files_on_overlayfs() -> Result<()> {
    const SCRIPT: &str = "
        mkdir low high top && mount -t tmpfs none low && mount -t tmpfs none high
        mkdir high/data high/work && cp first low/plain && cp first low/touched
        mount -t overlay -o lowerdir=low,upperdir=high/data,workdir=high/work,xino=on none top
        touch top/touched
        profile started -- ./reload 200 top/touched
        start top/plain
        profile attached -d0.5 -p $!
        cat second >top/plain
        profile overwritten -d0.5 -p $!
        kill $!
    ";
    let sandbox = need!(with_mounts(SCRIPT));
    assert_names(&sandbox, "started", &["first"])?;
    assert_names(&sandbox, "attached", &["first"])?;
    // The process still runs the lower file, which no path of its own leads to.
    assert_names(&sandbox, "overwritten", &[])
}

/// A file and its copy in a snapshot have the same device and inode in the kernel's records.
#[test]
fn files_on_btrfs() -> Result<()> {
    const SCRIPT: &str = "
        truncate -s 32M disk && mkfs.btrfs -q --mixed disk && mkdir top && mount -o loop disk top
        btrfs subvolume create top/old && cp first top/old/plugin && truncate -s 4K top/old/data
        btrfs subvolume snapshot top/old top/new && cat second >top/new/plugin
        ln top/old/data top/old/link
        profile started -- ./reload 200 top/old/plugin top/new/plugin
        profile shared -- ./own_file top/old/data top/old/link top/new/data
        start top/old/plugin
        mount --bind top/new top/old
        profile covered -d0.5 -p $!
        kill $!
    ";
    need!(paths::tool("mkfs.btrfs"));
    let sandbox = need!(with_mounts(SCRIPT));
    assert_names(&sandbox, "started", &["first", "second"])?;
    assert_names(&sandbox, "covered", &["first"])?;

    let report = Report::open(sandbox.path("shared.json"))?;
    let users = |line: &Line| line.accesses.iter().map(|it| it.pid).collect::<BTreeSet<_>>().len();
    let mut users: Vec<_> = report.lines.iter().filter(|it| it.shared_memory).map(users).collect();
    users.sort_unstable();
    assert_eq!(users, [1, 2], "{report}");
    Ok(())
}
