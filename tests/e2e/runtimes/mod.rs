//! Java and Python, against the real runtimes and their own answers.

mod java;
mod python;

use std::fs;
use std::process::Command;

use fsprof_tests::{Finding, Launch, Report, Result, Sandbox, paths};
use serde_json::Value;

/// What a workload holds in a string, and has as the key of a dict.
const VALUES: [&str; 2] = ["a-value-of-the-program", "a_key_of_the_program"];

struct Profiled {
    report: Report,
    text: String,
    /// The pairs of a name and a number that the workload printed.
    answers: Vec<(String, u64)>,
}

impl Profiled {
    /// Attaches to the workload once it is ready.
    fn new(sandbox: &Sandbox, mut workload: Command, answers: &str) -> Result<Self> {
        let mut process = workload.start()?;
        let answers = process.wait_for(answers)?;
        process.wait_for("ready")?;
        let report = sandbox.profile(&process).args(["--user-only", "--all"]).seconds(1.5).run()?;
        let saved = sandbox.path("profile.json");
        let json = fs::read_to_string(&saved)?;
        assert!(VALUES.iter().all(|value| !json.contains(value)), "{report}");
        let words: Vec<_> = answers.split(' ').skip(1).collect();
        let pair = |[name, number]: &[&str; 2]| Ok(((*name).into(), number.parse()?));
        Ok(Self {
            report,
            text: sandbox.fsprof()?.arg("report").arg(saved).read()?,
            answers: words.as_chunks().0.iter().map(pair).collect::<Result<_>>()?,
        })
    }

    fn worst(&self) -> &Finding {
        self.report.findings.first().unwrap_or_else(|| panic!("no finding:\n{}", self.text))
    }

    /// The accesses of all sampled lines, as the JSON has them.
    fn accesses(&self) -> impl Iterator<Item = &Value> {
        let lines = self.report.json["lines"].as_array().into_iter().flatten();
        lines.flat_map(|line| line["accesses"].as_array().into_iter().flatten())
    }

    /// Checks that some access has this member, and is made on the line that ends in `// marker`.
    fn assert_made_at(
        &self,
        (member, value): (&str, &str),
        source: &str,
        marker: &str,
    ) -> Result<()> {
        let text =
            fs::read_to_string(paths::workspace().join("tests/workloads/runtimes").join(source))?;
        let is_marked =
            |line: &str| ["// ", "# "].iter().any(|it| line.ends_with(&format!("{it}{marker}")));
        let line = text.lines().position(is_marked).map(|index| index as u64 + 1);
        let is_there = |access: &Value| {
            let code = &access["user_code"];
            code["line"].as_u64() == line
                && code["file"].as_str().is_some_and(|it| it.ends_with(source))
                && code["function"].as_str().is_some_and(|it| it.ends_with(marker))
        };
        let mut accesses = self.accesses().filter(|access| access[member] == value);
        assert!(line.is_some() && accesses.any(is_there), "{value} in {marker}:\n{}", self.text);
        Ok(())
    }

    fn assert_says(&self, phrases: &[&str]) {
        let text = self.text.split_whitespace().collect::<Vec<_>>().join(" ");
        for phrase in phrases {
            assert!(text.contains(phrase), "no {phrase:?}:\n{}", self.text);
        }
        for foreign in ["-g", "struct", "alignas", "perf map"] {
            assert!(!text.contains(&format!(" {foreign}")), "{foreign:?}:\n{}", self.text);
        }
    }
}
