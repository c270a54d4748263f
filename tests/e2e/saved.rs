//! `fsprof report` on saved profiles: old files, formats, `--fail-on`, and bad input.
//!
//! The files in `tests/profiles` were saved by earlier releases. Never change or remove one.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use fsprof_tests::{Launch, Outcome, Report, Result, Verdict, paths};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

fn connection() -> PathBuf {
    paths::workspace().join("tests/profiles/0.1-connection.json")
}

fn report(args: &[&str]) -> Result<Command> {
    let mut command = Command::new(paths::fsprof()?);
    command.arg("report").args(args).env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR");
    Ok(command)
}

fn edited(edit: impl FnOnce(&mut Value)) -> Result<NamedTempFile> {
    let (mut json, file) = (Report::open(connection())?.json, NamedTempFile::new()?);
    edit(&mut json);
    fs::write(&file, json.to_string())?;
    Ok(file)
}

fn assert_refused(outcome: &Outcome, status: i32, cause: &str) {
    assert_eq!(outcome.status.code(), Some(status), "{outcome}");
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains(cause), "{outcome}");
    assert!(status == 2 || outcome.stderr.lines().count() == 1, "{outcome}");
}

#[test]
fn a_profile_of_the_first_release_opens() -> Result<()> {
    let json = Report::parse(&report(&["--format", "json"])?.arg(connection()).read()?)?;
    let finding = json.only_finding()?;
    assert_eq!(
        (&finding.verdict, finding.symbol.as_deref()),
        (&Verdict::FalseSharing, Some("conn"))
    );
    assert!(
        json.fields_of(finding).is_superset(&["saddr", "bytes_rx", "last_ack"].into()),
        "{json}"
    );

    let text = report(&["--all"])?.arg(connection()).read()?;
    for expected in ["FALSE SHARING", "conn (struct net_conn)", "Fix:", "keepalive_s"] {
        assert!(text.contains(expected), "no {expected}:\n{text}");
    }
    Ok(())
}

#[test]
fn a_sweep_of_the_first_release_keeps_its_stride_and_says_what_it_rests_on() -> Result<()> {
    let sweep = edited(|json| {
        let (profile, span) = (&mut json["profile"], 1 << 20);
        let weight = profile["totals"]["weight"].clone();
        profile["sweeps"] = json!([{"stride": 16, "span": span, "samples": 9, "weight": weight}]);
        profile["lines"][0]["sweep"] = json!(0);
    })?;
    let json = Report::parse(&report(&["--format", "json"])?.arg(sweep.path()).read()?)?.json;
    let finding = &json["findings"][0];
    assert_eq!((&finding["stride"], &finding["spread"]), (&json!(16), &json!(1 << 14)));
    assert_eq!(finding["advice"]["remedy"], "partition");
    assert!(json["notes"].to_string().contains("rest on its samples alone"), "{json}");
    Ok(())
}

#[test]
fn every_member_that_was_published_still_is() -> Result<()> {
    fn assert_covers(new: &Value, old: &Value, path: &str) {
        for (key, old) in old.as_object().into_iter().flatten().filter(|(key, _)| *key != "profile")
        {
            let new = new.get(key).unwrap_or_else(|| panic!("{path}.{key} is gone"));
            assert_covers(new, old, &format!("{path}.{key}"));
        }
        if let Some(old) = old.get(0) {
            assert_covers(&new[0], old, &format!("{path}[0]"));
        }
    }
    let new = Report::parse(&report(&["--format", "json"])?.arg(connection()).read()?)?;
    assert_covers(&new.json, &Report::open(connection())?.json, "");
    Ok(())
}

#[test]
fn a_filtered_report_still_holds_the_whole_profile() -> Result<()> {
    let folder = TempDir::new()?;
    let copy = folder.path().join("copy.JSON");
    report(&["--type", "no such type", "-o"])?.arg(&copy).arg(connection()).read()?;
    assert!(Report::open(&copy)?.findings.is_empty());
    let piped = report(&["-"])?.stdin(fs::File::open(&copy)?).read()?;
    assert_eq!(piped, report(&[])?.arg(connection()).read()?);
    Ok(())
}

#[test]
fn fail_on_gates_on_the_saving_and_on_doubt() -> Result<()> {
    let clean = edited(|json| json["profile"]["lines"] = json!([]))?;
    let inconclusive = edited(|json| {
        json["profile"]["lines"] = json!([]);
        json["profile"]["totals"]["never_parallel"] = json!(true);
    })?;
    let beside_true_sharing = |samples: u64, unexplained: u64| {
        edited(|json| {
            let profile = &mut json["profile"];
            profile["lines"][0]["verdict"] = json!("true-sharing");
            let weight = profile["totals"]["weight"].as_u64().unwrap_or(0);
            profile["totals"]["unexplained_weight"] = json!(weight * unexplained / 100);
            profile["totals"]["samples"] = json!(samples);
        })
    };
    let (unjudged, brief) = (beside_true_sharing(2000, 10)?, beside_true_sharing(20, 0)?);
    for (file, options, status) in [
        (connection(), &["--fail-on", "5"][..], 3),
        (unjudged.path().into(), &["--fail-on", "5"], 4),
        (unjudged.path().into(), &["--fail-on", "15"], 0),
        (brief.path().into(), &["--fail-on", "5"], 4),
        (connection(), &["--fail-on", "100"], 0),
        (connection(), &["--fail-on", "5", "--symbol", "another"], 0),
        (clean.path().into(), &["--fail-on", "0"], 0),
        (inconclusive.path().into(), &["--fail-on", "5"], 4),
        (inconclusive.path().into(), &[], 0),
        (unjudged.path().into(), &["--fail-on-cost", "5"], 3),
        (unjudged.path().into(), &["--fail-on", "5", "--fail-on-cost", "5"], 3),
        (connection(), &["--fail-on-cost", "5", "--symbol", "another"], 0),
        (clean.path().into(), &["--fail-on-cost", "0"], 0),
        (inconclusive.path().into(), &["--fail-on-cost", "5"], 4),
    ] {
        let outcome = report(options)?.arg(file).finish()?;
        assert_eq!(outcome.status.code(), Some(status), "{outcome}");
        assert!(outcome.stdout.contains("samples"), "the report comes first: {outcome}");
    }
    Ok(())
}

#[test]
fn colour_is_for_those_who_ask() -> Result<()> {
    let is_coloured = |variables: &[&str]| -> Result<bool> {
        let variables = variables.iter().map(|name| (name, "1"));
        Ok(report(&[])?.arg(connection()).envs(variables).read()?.contains('\x1b'))
    };
    assert!(!is_coloured(&[])?);
    assert!(is_coloured(&["CLICOLOR_FORCE"])?);
    assert!(!is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"])?);
    Ok(())
}

#[test]
fn bad_input_gets_one_message() -> Result<()> {
    let newer = edited(|json| *json = json!({"profile": "of another shape", "schema": 3}))?;
    assert_refused(&report(&[])?.arg(newer.path()).finish()?, 1, "newer fsprof");
    assert_refused(&report(&["/no/such/\x1b[2J"])?.finish()?, 1, r"/no/such/\u{1b}[2J");
    assert_refused(&report(&["/"])?.finish()?, 1, "is a directory");
    assert_refused(&report(&["/dev/zero"])?.finish()?, 1, "neither a saved profile nor");
    for (options, status, cause) in [
        (["-o", "/no/such/report.json"], 1, "create its directory"),
        (["-o", "/dev/full"], 1, "make room"),
        (["--fail-on", "abc"], 2, "a percentage from 0 to 100"),
        (["--user-only", "--kernel-only"], 2, "cannot be used with"),
    ] {
        assert_refused(&report(&options)?.arg(connection()).finish()?, status, cause);
    }
    Ok(())
}

#[test]
fn a_closed_pipe_gets_one_message() -> Result<()> {
    let (reader, writer) = io::pipe()?;
    drop(reader);
    let output = report(&[])?.arg(connection()).stdout(writer).output()?;
    let message = String::from_utf8(output.stderr)?;
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(message.contains("its reader left early"), "{message}");
    Ok(())
}
