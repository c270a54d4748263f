//! `-v` shows what the BPF programs could not do, through `aya-log`.

use std::time::{Duration, Instant};

use fsprof_tests::{Guest, Kernel, Launch, Result, Sandbox, Workload, need};

/// The first samples go up with a copy of the stack. Later ones have a recipe, which on x86-64
/// reads the caller from there.
const MESSAGES: &[&str] = &[
    "BPF: cannot copy the stack at 0x",
    #[cfg(target_arch = "x86_64")]
    "BPF: a recipe cannot read memory at 0xdead00",
];

fn wild_stack() -> Workload {
    Workload::new("wild_stack.c").flags(["-O2"])
}

fn assert_logged_once_a_second_at_most(log: &str, elapsed: Duration) {
    for message in MESSAGES {
        let count = log.matches(message).count() as u64;
        assert!((1..=elapsed.as_secs() + 1).contains(&count), "{message}: {count} in\n{log}");
    }
}

#[test]
fn unreadable_memory_is_logged_only_on_request() -> Result<()> {
    let (program, sandbox) = (need!(wild_stack().build()), need!(Sandbox::new()));
    let log = |options: &[&str]| -> Result<String> {
        let mut fsprof = sandbox.fsprof()?;
        fsprof.args(options).args(["--source=timer", "-F1000", "--"]).arg(&program).arg("1500");
        Ok(fsprof.finish()?.success()?.stderr)
    };
    let start = Instant::now();
    assert_logged_once_a_second_at_most(&log(&["-v"])?, start.elapsed());
    let quiet = log(&[])?;
    assert!(!quiet.contains("BPF:"), "{quiet}");
    Ok(())
}

/// Only with `-v` does the verifier see the code that logs.
#[test]
fn unreadable_memory_is_logged_on_6_1() -> Result<()> {
    let guest = need!(Guest::new(Kernel::V6_1)).program(need!(wild_stack().build()))?;
    // Under emulation, seconds can pass before the first recipe is installed. By then, the one
    // message about a stack that a second allows may have gone to another address.
    let script = "fsprof -v -F 200 -o profile.json -- sh -c '
        wild_stack 60000 &
        until grep -q memory.at.0xdead log || ! kill -0 $!; do sleep 0.5; done
        kill $!' 2>log";
    let start = Instant::now();
    let log = need!(guest.run(script)).success()?.read("log")?;
    assert_logged_once_a_second_at_most(&log, start.elapsed());
    Ok(())
}
