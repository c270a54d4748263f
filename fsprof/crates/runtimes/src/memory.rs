//! Reads a running process. Nothing that it holds is trusted, and the reads have a budget, which
//! bounds every walk and fsprof's own time.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;

/// A process starts with so many reads, and never saves up more. Each takes a microsecond or two.
const ADVANCE: u32 = 60_000;
const READS_OF_A_SAMPLE: u32 = 3;
const LONGEST_READ: u64 = 1 << 20;
/// A long read counts as one for each so many bytes.
const BYTES_OF_A_READ: usize = 4096;
pub(crate) const LONGEST_NAME: u64 = 512;

pub(crate) struct ProcessMemory {
    file: File,
    budget: Cell<u32>,
    /// Counts the drains.
    epoch: Cell<u64>,
    #[cfg(test)]
    pub(crate) damage: std::cell::RefCell<Option<fastrand::Rng>>,
}

/// Offsets can be added to one without overflow.
pub(crate) fn is_pointer(value: u64) -> bool {
    (4096..1 << 56).contains(&value)
}

impl ProcessMemory {
    pub(crate) fn open(pid: u32) -> io::Result<Self> {
        Ok(Self {
            file: File::open(format!("/proc/{pid}/mem"))?,
            budget: ADVANCE.into(),
            epoch: 1.into(),
            #[cfg(test)]
            damage: None.into(),
        })
    }

    pub(crate) fn advance(&self) {
        self.epoch.update(|epoch| epoch + 1);
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.get()
    }

    pub(crate) fn earn(&self, samples: u32) {
        let earned = samples.saturating_mul(READS_OF_A_SAMPLE);
        self.budget.update(|budget| budget.saturating_add(earned).min(ADVANCE));
    }

    pub(crate) fn budget(&self) -> u32 {
        self.budget.get()
    }

    /// Whether there are reads for what no finding needs.
    pub(crate) fn has_reads_to_spare(&self) -> bool {
        self.budget() > ADVANCE * 3 / 4
    }

    pub(crate) fn get<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut value);
        (self.fill(address, bytes)? == bytes.len()).then_some(value)
    }

    pub(crate) fn pointer(&self, address: u64) -> Option<u64> {
        self.get(address).filter(|&it| is_pointer(it))
    }

    pub(crate) fn array<T: Pod>(&self, address: u64, length: u64) -> Option<Vec<T>> {
        self.up_to(address, length).filter(|it| it.len() as u64 == length)
    }

    /// Ends early where the memory does.
    pub(crate) fn up_to<T: Pod>(&self, address: u64, length: u64) -> Option<Vec<T>> {
        (length <= LONGEST_READ / size_of::<T>() as u64).then_some(())?;
        let mut values = vec![T::zeroed(); length.try_into().ok()?];
        let filled = self.fill(address, bytemuck::cast_slice_mut(&mut values))?;
        values.truncate(filled / size_of::<T>());
        Some(values)
    }

    pub(crate) fn c_string(&self, address: u64) -> Option<String> {
        let bytes = self.up_to(address, LONGEST_NAME)?;
        Some(std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
    }

    fn fill(&self, address: u64, bytes: &mut [u8]) -> Option<usize> {
        is_pointer(address).then_some(())?;
        let cost = u32::try_from(1 + bytes.len() / BYTES_OF_A_READ).ok()?;
        self.budget.set(self.budget().checked_sub(cost)?);
        let filled = self.file.read_at(bytes, address).ok()?;
        #[cfg(test)]
        crate::tests::damage(self.damage.borrow_mut().as_mut(), bytes);
        Some(filled)
    }
}

/// A value at an offset in bytes that were read earlier.
pub(crate) fn within<T: Pod>(bytes: &[u8], offset: u64) -> Option<T> {
    let bytes = bytes.get(usize::try_from(offset).ok()?..)?.get(..size_of::<T>())?;
    bytemuck::try_pod_read_unaligned(bytes).ok()
}
