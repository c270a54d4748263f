//! Samples in the kernel.

use std::collections::BTreeSet;

use fsprof_tests::{Guest, Kernel, Launch, Report, Result, Sandbox, Workload, need, paths};

use crate::debug_info::assert_kernel_lock_named;

/// Neither the file nor the capability that it takes is left to fsprof.
const WITHOUT_KCORE: &str = r#"[ ! -e /proc/kcore ] || mount --bind /dev/null /proc/kcore
    exec setpriv --bounding-set -sys_rawio "$@""#;

#[test]
fn a_shared_descriptor_is_named_as_its_struct_file_without_kcore() -> Result<()> {
    let program = need!(Workload::new("kernel/one_file.c").build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let mut fsprof = sandbox.command("unshare");
    fsprof.args(["--mount", "sh", "-ec", WITHOUT_KCORE, "sh"]).arg(paths::fsprof()?);
    fsprof.args(["--source", "timer", "-F", "1000", "--output", "profile.json", "--"]);
    fsprof.arg(program).arg("2").read()?;

    let report = Report::open(sandbox.path("profile.json"))?;
    let finding = report.findings.first().ok_or_else(|| anyhow::anyhow!("{report}"))?;
    assert_eq!(finding.type_name.as_deref(), Some("struct file"), "{report}");
    // The member was renamed in Linux 6.13.
    let is_count = |field: &str| field.starts_with("f_count") || field.starts_with("f_ref");
    let mut written = report.accesses_of(finding).filter(|access| access.writes > 0);
    assert!(written.any(|access| access.field.as_deref().is_some_and(is_count)), "{report}");
    assert_eq!(report.json["totals"]["recipe_failures"], 0);
    Ok(())
}

#[test]
fn a_kernel_line_is_named_on_6_1() -> Result<()> {
    let program = need!(Workload::new("debug_info/kernel_lock.c").build());
    let guest = need!(Guest::new(Kernel::V6_1)).program(program)?;
    let script = "umount /proc/kallsyms; fsprof --all -F 200 -o profile.json -- kernel_lock 4";
    let report = need!(guest.run(script)).success()?.report("profile.json")?;
    assert_kernel_lock_named(&report, Some("uts_sem"))
}

#[test]
fn a_kernel_line_and_two_modules_in_one_place_are_named_on_6_12() -> Result<()> {
    let kernel = Kernel::V6_12;
    let program = need!(Workload::new("debug_info/kernel_lock.c").build());
    let scenario = paths::workspace().join("tests/e2e/kernel.sh");
    let mut guest = need!(Guest::new(kernel)).program(program)?.copy(scenario, "/kernel.sh")?;
    for name in ["first", "second"] {
        let module = need!(kernel.build_module(format!("workloads/kernel/{name}.c")));
        guest = guest.copy(module, format!("/{name}.ko"))?;
    }
    let script = "umount /proc/kallsyms; insmod /first.ko
        fsprof --all -F 200 -o profile.json -- sh -e /kernel.sh";
    let report = need!(guest.run(script)).success()?.report("profile.json")?;

    let names = report.accesses().map(|it| (it.function.as_deref(), it.symbol.as_deref()));
    let spinning = names.filter(|(function, _)| function.is_some_and(|it| it.ends_with("_spin")));
    let counted = spinning.filter_map(|(function, symbol)| function.zip(symbol));
    let expected = [("first_spin", "first_counter"), ("second_spin", "second_counter")];
    assert_eq!(counted.collect::<BTreeSet<_>>(), expected.into(), "{report}");
    assert_kernel_lock_named(&report, Some("uts_sem"))
}
