//! What a program of the corpus prints about itself.

use std::ops::Range;

use anyhow::{Result, bail, ensure};

use crate::figures::float;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Testimony {
    culprits: Vec<Range<u64>>,
    /// A runtime moves its objects, so those go by their type.
    culprit_types: Vec<String>,
    work: Vec<u64>,
}

impl Testimony {
    pub(crate) fn parse(output: &str) -> Result<Self> {
        let mut testimony = Self::default();
        for line in output.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["culprit", start, size] => {
                    let start: u64 = start.parse()?;
                    testimony.culprits.push(start..start + size.parse::<u64>()?);
                }
                ["culprit-type", ref words @ ..] => testimony.culprit_types.push(words.join(" ")),
                ["work", units] => testimony.work.push(units.parse()?),
                _ => bail!("the program printed {line:?}"),
            }
        }
        Ok(testimony)
    }

    pub(crate) fn blames(&self, address: u64) -> bool {
        self.culprits.iter().any(|culprit| culprit.contains(&address))
    }

    pub(crate) fn blames_type(&self, name: Option<&String>) -> bool {
        name.is_some_and(|name| self.culprit_types.contains(name))
    }

    /// Whether it printed the same lines, apart from addresses, sizes and amounts of work.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let form = |it: &Self| (it.culprits.len(), it.culprit_types.clone(), it.work.len());
        form(self) == form(other)
    }

    /// The share of this run's time that `twin`, which ran as long, would not need for its work.
    pub(crate) fn gain(&self, twin: &Self) -> Result<f64> {
        let (before, after) = (&self.work, &twin.work);
        let is_comparable = !after.is_empty() && after.len() == before.len() && !after.contains(&0);
        ensure!(is_comparable, "cannot compare the work {before:?} with the twin's {after:?}");
        let roles = before.iter().zip(after);
        let needed: f64 = roles.map(|(&before, &after)| float(before) / float(after)).sum();
        Ok(1.0 - needed / float(before.len() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gain_is_the_mean_over_roles() -> Result<()> {
        let original = Testimony::parse("work 100\nwork 30\n")?;
        let twin = Testimony::parse("work 400\nwork 30\n")?;
        assert!((original.gain(&twin)? - 0.375).abs() < 1e-9);
        Ok(())
    }

    #[test]
    fn a_twin_with_a_missing_or_idle_role_is_an_error() -> Result<()> {
        let original = Testimony::parse("work 100\nwork 30\n")?;
        for twin in ["", "work 100\n", "work 100\nwork 0\n"] {
            assert!(original.gain(&Testimony::parse(twin)?).is_err(), "{twin:?}");
        }
        Ok(())
    }

    #[test]
    fn every_culprit_counts() -> Result<()> {
        let testimony = Testimony::parse("culprit 4096 64\nculprit 8192 8\n")?;
        let blamed = [4095, 4096, 4159, 4160, 8192].map(|address| testimony.blames(address));
        assert_eq!(blamed, [false, true, true, false, true]);
        Ok(())
    }
}
