//! A PMU as sysfs describes it: its type, its CPUs, and how its named events are encoded.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use fsprof_profile::number::ranges;

use crate::perf::{self, Attributes};

const DEVICES: &str = "/sys/bus/event_source/devices";

#[derive(Debug)]
pub(crate) struct Pmu {
    directory: PathBuf,
}

impl Pmu {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let directory = Path::new(DEVICES).join(name);
        directory.is_dir().then_some(Self { directory })
    }

    pub(crate) fn starting_with(prefix: &str) -> Vec<Self> {
        let entries = fs::read_dir(DEVICES).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names
            .filter(|name| name.starts_with(prefix))
            .filter_map(|name| Self::named(&name))
            .collect()
    }

    /// Those that it serves, which on a hybrid processor are not all.
    pub(crate) fn cpus_among(&self, cpus: &[u32]) -> Result<Vec<u32>> {
        let Ok(list) = self.read("cpus").or_else(|_| self.read("cpumask")) else {
            return Ok(cpus.to_vec());
        };
        let own = ranges(&list)?;
        Ok(cpus.iter().copied().filter(|cpu| own.contains(cpu)).collect())
    }

    pub(crate) fn capability(&self, name: &str) -> Option<u64> {
        self.read(&format!("caps/{name}")).ok()?.parse().ok()
    }

    pub(crate) fn has_event(&self, name: &str) -> bool {
        self.directory.join("events").join(name).exists()
    }

    /// The attributes that select an event of its `events` folder.
    pub(crate) fn event(&self, name: &str) -> Result<Attributes> {
        self.attributes(&self.read(&format!("events/{name}"))?)
    }

    /// The attributes that `terms` such as `event=0xcd,umask=0x1` stand for.
    pub(crate) fn attributes(&self, terms: &str) -> Result<Attributes> {
        let mut attributes = perf::attributes(self.read("type")?.parse()?, 0);
        for term in terms.split_terminator(',') {
            let (name, value) = term.split_once('=').unwrap_or((term, "1"));
            let value = match value.strip_prefix("0x") {
                Some(digits) => u64::from_str_radix(digits, 16),
                None => value.parse(),
            };
            self.set(&mut attributes, name, value.with_context(|| format!("in {terms}"))?)?;
        }
        Ok(attributes)
    }

    pub(crate) fn set(&self, attributes: &mut Attributes, term: &str, value: u64) -> Result<()> {
        let format = self.read(&format!("format/{term}"))?;
        let (word, bits) = match format.split_once(':') {
            Some(("config", bits)) => (&mut attributes.config, bits),
            Some(("config1", bits)) => (&mut attributes.config1, bits),
            Some(("config2", bits)) => (&mut attributes.config2, bits),
            _ => bail!("{term} has the unknown format {format}"),
        };
        *word = deposit(*word, &ranges(bits)?, value);
        Ok(())
    }

    fn read(&self, file: &str) -> Result<String> {
        let path = self.directory.join(file);
        let text = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
        Ok(text.trim().to_owned())
    }
}

/// Spreads `value` over the given `bits` of `word`, lowest first.
fn deposit(word: u64, bits: &[u32], value: u64) -> u64 {
    bits.iter().zip(0..).fold(word, |word, (&bit, index)| {
        let mask = 1_u64.unbounded_shl(bit);
        if value.unbounded_shr(index) & 1 == 0 { word & !mask } else { word | mask }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_replaces_its_bits_and_may_be_split() {
        assert_eq!(deposit(0xff03, &[0, 1, 2, 3, 4, 5, 6, 7], 30), 0xff1e);
        assert_eq!(deposit(0, &[0, 1, 32, 33], 0b1101), 0x3_0000_0001);
    }
}
