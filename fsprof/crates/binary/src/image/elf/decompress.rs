//! Compressed sections, whose stated size is believed only as far as a real one could have it.

use std::io::Read;

use anyhow::{Result, anyhow, bail, ensure};
use flate2::{Decompress, FlushDecompress};
use object::{CompressedData, CompressionFormat};

/// DWARF shrinks to a third or a tenth. Only small sections do much better.
const BEST_RATIO: u64 = 100;
const SMALL: u64 = 16 << 20;
const LARGEST: u64 = 4 << 30;

pub(crate) fn decompress(section: CompressedData<'_>) -> Result<Vec<u8>> {
    let (stored, claimed) = (section.data.len() as u64, section.uncompressed_size);
    ensure!(
        claimed <= stored.saturating_mul(BEST_RATIO).clamp(SMALL, LARGEST),
        "its {stored} bytes claim to unpack to {claimed}"
    );
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(usize::try_from(claimed)?)?;
    match section.format {
        CompressionFormat::Zlib => {
            Decompress::new(true).decompress_vec(
                section.data,
                &mut bytes,
                FlushDecompress::Finish,
            )?;
        }
        CompressionFormat::Zstandard => {
            // In one call, the output is the window, so a frame cannot ask for more memory.
            zstd_safe::decompress(&mut bytes, section.data)
                .map_err(|code| anyhow!(zstd_safe::get_error_name(code)))?;
        }
        _ => bail!("its compression is of an unknown kind"),
    }
    ensure!(bytes.len() as u64 == claimed, "it unpacks to {} bytes, not {claimed}", bytes.len());
    Ok(bytes)
}

pub(crate) fn unpack_xz(packed: &[u8]) -> Result<Vec<u8>> {
    let most = (packed.len() as u64).saturating_mul(BEST_RATIO).clamp(SMALL, LARGEST);
    let mut bytes = Vec::new();
    lzma_rust2::XzReader::new(packed, false).take(most + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most, "it unpacks to more than {most} bytes");
    Ok(bytes)
}
