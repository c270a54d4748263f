//! Names from what is not in the binary: Debian's debug packages, a debuginfod server, a perf map,
//! and the kernel's own tables.

use std::fs;
use std::path::Path;

use anyhow::Context;
use fsprof_tests::{
    Access, Launch, Process, Report, Result, Sandbox, Workload, need, paths, wait_until,
};

/// These tests are about names, which a line has whether or not it is contended.
fn profile(sandbox: &Sandbox, target: &Process) -> Result<Report> {
    // Other tests run meanwhile, and may leave the target a fraction of this time.
    sandbox.profile(target).args(["--all", "--user-only"]).densely().seconds(2.0).run()
}

fn is(name: Option<&String>, expected: &str) -> bool {
    name.is_some_and(|name| name == expected)
}

#[test]
fn the_c_library_is_named_from_its_debug_package() -> Result<()> {
    let program = need!(Workload::new("contended/one_mutex.c").flags(["-O2", "-s"]).build());
    let sandbox = need!(Sandbox::new());
    let target = sandbox.start(program)?;
    let report = profile(&sandbox, &target)?;

    let lock = report.accesses().find(|it| is(it.field.as_ref(), "__data.__lock"));
    let lock = lock.with_context(|| report.to_string())?;
    assert_eq!(lock.type_name.as_deref(), Some("pthread_mutex_t"), "{report}");
    assert!(lock.file.is_some() && lock.line.is_some(), "{report}");
    Ok(())
}

#[test]
fn a_stripped_python_is_named_from_its_debug_package() -> Result<()> {
    let python = need!(paths::tool("/usr/bin/python3"));
    let sandbox = need!(Sandbox::new());
    let script = "print('ready', flush=True)\nfor _ in range(10**8): sorted(map(str, range(99)))";
    let mut target = sandbox.command(python).args(["-c", script]).start()?;
    target.wait_for("ready")?;
    let counts = |it: &Access| it.field.as_ref().is_some_and(|field| field.ends_with("ob_refcnt"));
    let report = profile(&sandbox, &target)?;

    assert!(report.accesses().any(counts), "{report}");
    assert!(report.accesses().filter(|it| counts(it)).all(|it| it.line.is_some()), "{report}");
    Ok(())
}

#[test]
fn a_deleted_binary_is_named_by_debuginfod() -> Result<()> {
    const SERVER: &str = "http://127.0.0.1:8002";
    let program = need!(Workload::new("connection.c").flags(["-O2"]).build());
    let (server, busybox) = (need!(paths::bundle("debuginfod")), need!(paths::bundle("busybox")));
    let sandbox = need!(Sandbox::new());
    fs::create_dir(sandbox.path("served"))?;
    fs::copy(&program, sandbox.path("served/connection"))?;
    sandbox.command("strip").args(["-o", "stripped"]).arg(&program).read()?;

    // It cannot be told to listen on loopback alone, so it gets a network that has nothing else.
    let serve = r"$0/bin/busybox ip link set lo up; echo ready
        exec $1/usr/bin/debuginfod --database=:memory: --concurrency=1 --port=8002 -F served";
    let mut debuginfod = sandbox.command("unshare");
    debuginfod.args(["--net", "sh", "-ec", serve]).args([&busybox, &server]);
    let mut debuginfod =
        debuginfod.env("LD_LIBRARY_PATH", server.join("usr/lib/x86_64-linux-gnu")).start()?;
    debuginfod.wait_for("ready")?;

    let target = sandbox.start(sandbox.path("stripped"))?;
    fs::remove_file(sandbox.path("stripped"))?;
    let beside_server = |program: &Path| {
        let mut command = sandbox.command("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", debuginfod.pid())).arg(program);
        command
    };
    let notes = sandbox.command("readelf").arg("--notes").arg(&program).read()?;
    let id = notes.lines().find_map(|line| line.trim().strip_prefix("Build ID: "));
    let url = format!("{SERVER}/buildid/{}/debuginfo", id.context("no build id")?);
    wait_until("the server to index the program", || {
        let mut wget = beside_server(&busybox.join("bin/busybox"));
        wget.args(["wget", "-Y", "off", "-O", "/dev/null", &url]);
        Ok(wget.finish()?.status.success().then_some(()))
    })?;

    let mut fsprof = beside_server(&paths::fsprof()?);
    fsprof.args(["--all", "-F2000", "--duration=1", "--output=profile.json"]);
    fsprof.args(["--pid", &target.pid().to_string()]);
    fsprof.envs([("DEBUGINFOD_URLS", SERVER), ("DEBUGINFOD_CACHE_PATH", "cache")]).read()?;
    let report = Report::open(sandbox.path("profile.json"))?;
    assert!(report.accesses().any(|it| is(it.type_name.as_ref(), "struct net_conn")), "{report}");
    assert_eq!(fs::read_dir(sandbox.path("cache"))?.count(), 1);
    Ok(())
}

#[test]
fn generated_code_is_named_by_the_perf_map_in_its_own_namespaces() -> Result<()> {
    let program = need!(Workload::new("debug_info/generated_code.c").build());
    // The code must be read while the process lives, which a starved fsprof may not manage.
    let sandbox = need!(Sandbox::with_two_cpus());
    let contained = r#"exec 3<"$0"; mount -t tmpfs private /tmp; exec /proc/self/fd/3 1"#;
    let mut fsprof = sandbox.fsprof()?;
    fsprof.args([
        "--all",
        "--output",
        "profile.json",
        "--",
        "unshare",
        "--mount",
        "--pid",
        "--fork",
    ]);
    fsprof.args(["sh", "-ec", contained]).arg(program).read()?;

    let report = Report::open(sandbox.path("profile.json"))?;
    let counters = report.accesses().filter(|it| is(it.symbol.as_ref(), "counters[1]"));
    let functions: Vec<_> = counters.map(|access| access.function.as_deref()).collect();
    assert!(!functions.is_empty(), "{report}");
    assert!(functions.iter().all(|&it| it == Some("Counter::misses (compiled)")), "{report}");
    Ok(())
}

pub(crate) fn assert_kernel_lock_named(report: &Report, symbol: Option<&str>) -> Result<()> {
    let is_count = |it: &&Access| it.symbol.as_deref() == symbol && it.writes > 0;
    let count =
        report.accesses().filter(is_count).find(|it| is(it.field.as_ref(), "count.counter"));
    let count = count.ok_or_else(|| anyhow::anyhow!("{report}"))?;
    assert_eq!(count.type_name.as_deref(), Some("struct rw_semaphore"), "{report}");
    let lockers = ["down_read", "rwsem_read_trylock", "up_read"].map(Some);
    assert!(lockers.contains(&count.function.as_deref()), "{report}");
    Ok(())
}
