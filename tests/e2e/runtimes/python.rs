//! Free-threaded `CPython`.

use fsprof_tests::{Result, Sandbox, Verdict, need, paths};

use super::Profiled;

const SOURCE: &str = "contend.py";

/// Checks that each object of the worst finding is where the interpreter says.
fn profile(minor: u32, mode: &str, kind: &str) -> Result<Profiled> {
    let (python, sandbox) = (paths::python(minor)?, Sandbox::with_two_cpus()?);
    let mut command = sandbox.command(python);
    command.arg(paths::workspace().join("tests/workloads/runtimes").join(SOURCE)).arg(mode);
    let run = Profiled::new(&sandbox, command, "addresses")?;
    let worst = run.worst();
    assert!(kind == "elements" || worst.type_name.as_deref() == Some(kind), "{}", run.text);
    for access in run.report.accesses_of(worst).filter(|it| it.type_name == worst.type_name) {
        let address = u64::from_str_radix(&access.address[2..], 16)?;
        let answer = (kind.to_owned(), address - access.type_offset.unwrap_or(address));
        assert!(run.answers.contains(&answer), "{access} is not at {:?}", run.answers);
    }
    Ok(run)
}

#[test]
fn a_reference_count_is_known_as_such() -> Result<()> {
    for minor in [13, 14] {
        let run = need!(profile(minor, "read_config", "Config"));
        assert_eq!(run.worst().verdict, Verdict::TrueSharing, "{}", run.text);
        run.assert_made_at(("field", "ob_ref_shared"), SOURCE, "read_config")?;
        run.assert_says(&["reference count of settings[…] (Config)", "its own copy"]);
    }
    Ok(())
}

#[test]
fn a_function_has_its_name() -> Result<()> {
    need!(profile(13, "call_closure", "function")).assert_says(&["make_scale.<locals>.scale"]);
    Ok(())
}

#[test]
fn the_lock_of_an_object_is_known_as_such() -> Result<()> {
    need!(profile(14, "use_queue", "list")).assert_says(&["lock of queue", "merge"]);
    Ok(())
}

#[test]
fn slots_and_attributes_have_their_names() -> Result<()> {
    let run = need!(profile(14, "set_slots", "Tally"));
    run.assert_made_at(("field", "second"), SOURCE, "set_slots")?;
    let run = need!(profile(13, "set_attribute", "Gauge"));
    // Its store never stalls, so a run may see only the read before that.
    assert!(
        run.accesses().any(|it| it["field"] == "level" && it["type"] == "Gauge"),
        "{}",
        run.text
    );
    Ok(())
}

#[test]
fn elements_have_their_array_and_index() -> Result<()> {
    for (minor, mode, name) in [(13, "elements", "counts[…]"), (14, "numpy", "totals[…]")] {
        let run = need!(profile(minor, mode, "elements"));
        run.assert_made_at(("expression", name), SOURCE, "fill")?;
        for access in run.report.accesses_of(run.worst()).filter(|it| it.field.is_some()) {
            assert_eq!(access.field, access.type_offset.map(|it| format!("[{}]", it / 8)));
        }
        run.assert_says(&["FALSE SHARING", "local variable"]);
    }
    Ok(())
}
