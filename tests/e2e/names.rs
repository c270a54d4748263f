//! Names on the heap, from a live run. The ways to reach a field are tested beside the code.

use std::collections::BTreeSet;

use fsprof_tests::{Report, Result, Sandbox, Workload, need};

/// Each contended access as its type and the first part of its field.
fn names<'r>(report: &'r Report, is_wanted: impl Fn(&str) -> bool) -> BTreeSet<(&'r str, &'r str)> {
    let accesses = report.findings.iter().flat_map(|finding| report.accesses_of(finding));
    let wanted = accesses.filter(|access| access.function.as_deref().is_some_and(&is_wanted));
    let name = |access: &'r fsprof_tests::Access| {
        Some((access.type_name.as_deref()?, access.field.as_deref()?.split('.').next()?))
    };
    wanted.filter_map(name).collect()
}

#[test]
fn a_mutex_is_named_by_its_struct_and_two_objects_on_a_line_stay_two() -> Result<()> {
    for level in ["-O0", "-O2"] {
        let program = need!(Workload::new("names/callers.c").flags([level]).build());
        let sandbox = need!(Sandbox::with_two_cpus());
        let target = sandbox.start(&program)?;
        let report = sandbox.profile(&target).args(["--user-only"]).densely().run()?;
        assert!(report.findings.len() >= 2, "{report}");

        let in_libc = names(&report, |function| function.contains("pthread_mutex"));
        assert_eq!(in_libc, [("struct account", "lock")].into(), "{report}");
        let in_threads = names(&report, |function| ["receiver", "sender"].contains(&function));
        let boxes = [("struct inbox", "received"), ("struct outbox", "sent")];
        assert_eq!(in_threads, boxes.into(), "{report}");
    }
    Ok(())
}
