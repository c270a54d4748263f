//! Samples in the kernel.

use fsprof_tests::{Launch, Report, Result, Sandbox, Workload, need, paths};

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
