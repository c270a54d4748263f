//! Profiles programs with known answers at default settings, and compares what fsprof predicts with
//! what their fixed twins gain. `bench/corpus/README.md` defines the measures.

mod case;
mod measures;
pub(crate) mod patches;
mod reading;
mod round;
mod score;
mod summary;
mod testimony;
mod tuned;
mod unseen;

use std::{fs, path};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tempfile::TempDir;

use self::case::Case;
use self::round::Runner;
use self::score::Score;
use self::summary::Summary;
use crate::Options;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Set {
    /// The programs that the analysis was developed against
    Tuned,
    /// The programs that were held out
    Unseen,
}

impl Set {
    fn chosen(options: &Options) -> Vec<Self> {
        options.set.map_or(Self::value_variants().to_vec(), |set| vec![set])
    }

    fn cases(self) -> &'static [Case] {
        match self {
            Self::Tuned => tuned::CASES,
            Self::Unseen => unseen::CASES,
        }
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let scratch = TempDir::new()?;
    let dir = path::absolute(options.keep.as_deref().unwrap_or(scratch.path()))?;
    fs::create_dir_all(&dir)?;
    let runner = Runner { dir, options };

    let mut has_scored = false;
    for set in Set::chosen(options) {
        let cases = set.cases().iter().filter(|case| options.selects(case.name()));
        let mut scores: Vec<Score> = cases.copied().map(Score::new).collect();
        if !scores.is_empty() {
            play_rounds(&runner, options.rounds_or(5), &mut scores)?;
            println!("### {set:?}\n\n{}", Summary(&scores));
            has_scored = true;
        }
    }
    ensure!(has_scored, "no program's name contains what --only asks for");
    Ok(())
}

/// Rounds are the outer loop, so that a disturbance does not fall on one case alone.
fn play_rounds(runner: &Runner, rounds: u32, scores: &mut [Score]) -> Result<()> {
    for number in 1..=rounds {
        for score in &mut *scores {
            let name = score.case.name();
            let round = runner.play(&score.case, number).with_context(|| format!("in {name}"))?;
            eprintln!("round {number}, {name}: {round}");
            score.rounds.push(round);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Kept runs are filed by name.
    #[test]
    fn every_case_has_a_source_and_a_name_of_its_own() {
        let mut names = BTreeSet::new();
        for case in Set::value_variants().iter().flat_map(|set| set.cases()) {
            assert!(case.path().is_file(), "{case:?}");
            assert!(names.insert(case.name()), "{case:?}");
        }
    }
}
