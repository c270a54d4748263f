//! Which object a finding is, which of the user's code uses it, and who allocated it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use fsprof_tests::{Guest, Kernel, Launch, Profiling, Report, Result, Sandbox, Workload, need};
use rustix::process::Signal;
use serde_json::Value;

fn shop(flags: &[&str]) -> Workload {
    Workload::new("callers/shop.cpp").flags(flags)
}

/// The report, and its text.
fn profile(sandbox: &Sandbox, program: &Path, arguments: &[&str]) -> Result<(Report, String)> {
    // Threads keep a mutex for long turns, so a second shows too few handoffs.
    let seconds = if arguments.contains(&"till") { 3.0 } else { 1.0 };
    let mut command = sandbox.command(program);
    let mut target = command.args(arguments).env("OMP_PROC_BIND", "true").start()?;
    target.wait_for("ready")?;
    let report = sandbox.profile(&target).args(["--user-only"]).densely().seconds(seconds).run()?;
    Ok((report, text(sandbox)?))
}

fn text(sandbox: &Sandbox) -> Result<String> {
    sandbox.fsprof()?.args(["report", "--user-only", "profile.json"]).read()
}

fn accesses(report: &Report) -> impl Iterator<Item = &Value> {
    let lines = report.findings[0].lines.iter().map(|&line| &report.json["lines"][line]);
    lines.filter_map(|line| line["accesses"].as_array()).flatten()
}

/// The functions of the stack that `reference` refers to.
fn functions<'a>(report: &'a Report, reference: &Value) -> Option<Vec<&'a str>> {
    let stack = report.json["stacks"].get(usize::try_from(reference["stack"].as_u64()?).ok()?)?;
    Some(stack.as_array()?.iter().filter_map(|frame| frame["function"].as_str()).collect())
}

/// Whether an access of the first finding has a stack that passes these functions in turn.
pub(crate) fn has_stack(report: &Report, wanted: &[&str]) -> bool {
    let seen = accesses(report).filter_map(|access| access["stacks"].as_array()).flatten();
    seen.filter_map(|it| functions(report, it)).any(|functions| {
        let mut rest = functions.into_iter();
        wanted.iter().all(|name| rest.any(|function| function.ends_with(name)))
    })
}

fn assert_says(text: &str, wanted: &[&str], unwanted: &[&str]) {
    let flowing = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in wanted {
        assert!(flowing.contains(words), "no `{words}` in\n{text}");
    }
    for words in unwanted {
        assert!(!flowing.contains(words), "`{words}` in\n{text}");
    }
}

#[test]
fn objects_of_one_type_go_by_their_owners_with_or_without_frame_pointers() -> Result<()> {
    let builds = [shop(&["-O2"]), shop(&["-O0"]), shop(&["-O2"]).compiler("clang++")];
    let programs = need!(builds.iter().map(Workload::build).collect::<Result<Vec<_>>>());
    let sandbox = need!(Sandbox::with_two_cpus());
    for program in programs {
        let (report, text) = profile(&sandbox, &program, &["120", "meters"])?;
        assert_says(
            &text,
            &["sales->ticks", "refunds->ticks", "sell", "refund"],
            &["#1.", "start_thread"],
        );
        assert!(has_stack(&report, &["sell", "work", "start_thread"]), "{}", report.json["stacks"]);
        assert!(!report.json.to_string().contains("never leak"));
    }
    Ok(())
}

#[test]
fn library_types_are_called_what_their_users_call_them() -> Result<()> {
    let program = need!(shop(&["-O2"]).build());
    let sandbox = need!(Sandbox::with_two_cpus());
    for (task, wanted) in [
        ("prices", &["reference count of", "prices (std::shared_ptr<Prices>)", "quote"][..]),
        ("till", &["till (std::unique_ptr<", "count_cash", "Take the lock less often"]),
        ("doors", &["std::get<0>", "std::get<1>"]),
    ] {
        let (_, text) = profile(&sandbox, &program, &["120", task])?;
        assert_says(&text, wanted, &["_M_", "_Sp_", "_Atomic_word", "-g"]);
    }
    Ok(())
}

#[test]
fn an_openmp_loop_gets_its_array_or_its_chunk_size() -> Result<()> {
    let build = |flag| Workload::new("callers/loops.c").flags(["-O2", "-fopenmp", flag]).build();
    let (rows, dynamic) = (need!(build("-DROWS")), build("-DDYNAMIC")?);
    let sandbox = need!(Sandbox::with_two_cpus());
    let (_, text) = profile(&sandbox, &rows, &[])?;
    assert_says(&text, &["bins[…] (int)", "each thread's part of bins"], &["GOMP", "int#"]);
    let (_, text) = profile(&sandbox, &dynamic, &[])?;
    assert_says(&text, &["chunk size", "loops.c:"], &["GOMP", "build with -g"]);
    Ok(())
}

#[test]
fn rust_and_go_lead_out_of_their_runtimes() -> Result<()> {
    let rust = need!(Workload::new("callers/tenants.rs").flags(["-O"]).build());
    let go = need!(Workload::new("callers/jobs.go").build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let (_, text) = profile(&sandbox, &rust, &[])?;
    let heading = "reference count of server.tenant (Arc<Tenant>)";
    assert_says(&text, &[heading, "tenants::handle", "tenants::admit"], &["ArcInner"]);
    let (report, text) = profile(&sandbox, &go, &[])?;
    assert_says(&text, &["jobs (chan int)", "jobs.go:"], &["hchan"]);
    assert!(has_stack(&report, &["runtime.chansend", "main.main.func1"]), "{text}");
    Ok(())
}

#[test]
fn fortran_is_named_and_advised_in_fortran() -> Result<()> {
    let flags = ["-O2", "-fopenmp", "-fno-inline"];
    let program = need!(Workload::new("callers/tallies.f90").flags(flags).build());
    let sandbox = need!(Sandbox::with_two_cpus());
    for (array, wanted) in [
        ("fixed", &["fixed(3,0)", "fixed(3,1)", "integer(kind=4) :: fixed("][..]),
        ("seeds", &["seeds(…) (integer(kind=4))", "bump", "first dimension"]),
        ("each", &["each(…) (tally_t)", "type :: tally_t; integer(1) :: pad(64)"]),
    ] {
        let (_, text) = profile(&sandbox, &program, &[array])?;
        assert_says(&text, wanted, &["-g", "struct "]);
    }
    Ok(())
}

fn assert_allocated_by_new_meter(report: &Report) -> Result<()> {
    let lines = report.json["lines"].as_array().context("no lines")?;
    let all = lines.iter().filter_map(|line| line["accesses"].as_array()).flatten();
    let blocks = all
        .filter(|it| it["type"] == "Meter")
        .map(|it| &it["allocation"])
        .filter(|it| it.is_object());
    let mut addresses = BTreeSet::new();
    for block in blocks {
        let functions = functions(report, block).context("no stack")?;
        assert!(functions.windows(2).any(|it| it == ["new_meter", "main"]), "{functions:?}");
        assert_eq!(block["size"], 8);
        addresses.extend(block["address"].as_str());
    }
    assert_eq!(addresses.len(), 2, "{report}");
    Ok(())
}

#[test]
fn allocations_are_recorded_from_the_start_of_a_command_and_only_on_request() -> Result<()> {
    let program = need!(shop(&["-O2"]).build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let run = |option: &str| {
        let profiling = Profiling::new(&sandbox).densely();
        profiling.args(["--user-only", option, "--"]).args([&program]).args(["120", "meters"]).run()
    };
    assert_allocated_by_new_meter(&run("--allocations")?)?;
    assert_says(&text(&sandbox)?, &["sales: 8 bytes by new_meter shop.cpp:"], &[]);
    assert!(accesses(&run("--source=auto")?).all(|access| access["allocation"].is_null()));
    Ok(())
}

#[test]
fn allocations_are_recorded_in_a_running_process() -> Result<()> {
    let program = need!(shop(&["-O2"]).build());
    let sandbox = need!(Sandbox::with_two_cpus());
    // It has mapped the C library, and waits for the probes before it becomes the workload.
    let script = r#"echo ready; kill -STOP $$; exec "$0" 120 meters"#;
    let mut target = sandbox.command("sh").args(["-c", script]).arg(program).start()?;
    target.wait_for("ready")?;
    let mut fsprof = sandbox.fsprof()?;
    fsprof.args(["--allocations", "--user-only", "--format=json", "-F2000", "-p"]);
    let mut fsprof = fsprof.arg(target.pid().to_string()).start()?;
    fsprof.wait_for_events()?;
    target.signal(Signal::CONT)?;
    sandbox.cgroup().wait_for_cpu_time(Duration::from_secs(3))?;
    fsprof.signal(Signal::TERM)?;
    assert_allocated_by_new_meter(&Report::parse(&fsprof.finish()?.success()?.stdout)?)?;
    assert!(target.is_running()?);
    Ok(())
}

/// The oldest verifier must take the probes too.
#[test]
fn allocations_are_recorded_on_6_1_and_never_for_a_whole_machine() -> Result<()> {
    let guest = need!(Guest::new(Kernel::V6_1)).program(need!(shop(&["-O2"]).build()))?;
    let script = "fsprof --allocations -d 1 2>refused && exit 1
        fsprof --allocations --user-only --no-watch --all -F 500 -o shop.json -- shop 3 meters";
    let run = need!(guest.run(script)).success()?;
    assert!(run.read("refused")?.contains("give it a command or --pid"));
    assert_allocated_by_new_meter(&run.report("shop.json")?)
}

#[test]
fn a_probed_program_can_still_catch_bad_alloc() -> Result<()> {
    let program = need!(Workload::new("callers/out_of_memory.cpp").flags(["-static"]).build());
    let sandbox = need!(Sandbox::new());
    sandbox.fsprof()?.args(["--allocations", "--"]).arg(program).finish()?.success().map(drop)
}

#[test]
fn an_argument_is_not_followed_past_an_unseen_tail_call() -> Result<()> {
    let program = need!(Workload::new("callers/callback.c").flags(["-O2"]).build());
    let (_, text) = profile(&need!(Sandbox::with_two_cpus()), &program, &[])?;
    assert_says(&text, &["TRUE SHARING", "bump", "It is a counter"], &["session->id"]);
    Ok(())
}
