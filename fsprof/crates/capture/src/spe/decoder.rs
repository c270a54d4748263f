//! Gathers SPE packets into records, and keeps those of loads and stores.

use std::mem;

use super::access::SpeAccess;
use super::packet::{self, Packet};

/// Decodes one stream, which may be fed in pieces that are cut anywhere.
#[derive(Debug, Default)]
pub(crate) struct SpeDecoder {
    record: SpeAccess,
    unread: Vec<u8>,
    position: usize,
    /// Whether `record` has lost a part, so that the rest of it is of no use.
    is_damaged: bool,
    damaged_records: u64,
}

impl SpeDecoder {
    /// For a stream of which so many bytes have gone by. Some padding depends on that.
    pub(crate) fn starting_at(position: u64) -> Self {
        Self { position: usize::try_from(position).unwrap_or(0), ..Self::default() }
    }

    pub(crate) fn feed(&mut self, bytes: &[u8], mut found: impl FnMut(SpeAccess)) {
        self.unread.extend_from_slice(bytes);
        let mut read = 0;
        while let Some((packet, length)) = packet::first(&self.unread[read..], self.position + read)
        {
            read += length;
            if let Some(access) = self.take(packet) {
                found(access);
            }
        }
        self.position += read;
        self.unread.drain(..read);
    }

    /// `cuts` are the ascending offsets in `bytes` at which the hardware lost data. The driver
    /// calls the record before each corrupt, so that is skipped even if it looks whole.
    pub(crate) fn feed_with_cuts(
        &mut self,
        bytes: &[u8],
        cuts: impl IntoIterator<Item = u64>,
        mut found: impl FnMut(SpeAccess),
    ) {
        let mut read = 0;
        for cut in cuts {
            let end = usize::try_from(cut).unwrap_or(usize::MAX).clamp(read, bytes.len());
            let mut last = None;
            self.feed(&bytes[mem::replace(&mut read, end)..end], |access| {
                last.replace(access).into_iter().for_each(&mut found);
            });
            last.filter(|_| self.is_within_record()).into_iter().for_each(&mut found);
            self.is_damaged = true;
            self.interrupt();
        }
        self.feed(&bytes[read..], found);
    }

    fn is_within_record(&self) -> bool {
        self.is_damaged || !self.unread.is_empty() || self.record != SpeAccess::default()
    }

    /// Ends a stretch of the stream. What follows does not complete a record that was cut short.
    pub(crate) fn interrupt(&mut self) {
        self.is_damaged = self.is_within_record();
        self.position += mem::take(&mut self.unread).len();
        self.end_record();
    }

    /// How many records were skipped, for being cut short or for a byte that is no packet.
    pub(crate) fn damaged_records(&self) -> u64 {
        self.damaged_records
    }

    fn take(&mut self, packet: Packet) -> Option<SpeAccess> {
        let record = &mut self.record;
        match packet {
            Packet::Instruction(payload) => record.ip = instruction_address(payload),
            Packet::DataAddress(payload) => record.address = data_address(payload),
            Packet::Latency(cycles) => record.latency = cycles,
            Packet::Events(events) => record.events |= events,
            Packet::DataSource(source) => record.source = Some(source),
            Packet::LoadOrStore(operation) => record.operation = Some(operation),
            Packet::Context(tid) => record.tid = u32::try_from(tid).ok(),
            Packet::Timestamp(ticks) => record.timestamp = Some(ticks),
            Packet::Invalid => self.is_damaged = true,
            Packet::End | Packet::Other => {}
        }
        let ended = matches!(packet, Packet::End | Packet::Timestamp(_));
        ended.then(|| self.end_record())?
    }

    fn end_record(&mut self) -> Option<SpeAccess> {
        let (record, is_damaged) = (mem::take(&mut self.record), mem::take(&mut self.is_damaged));
        self.damaged_records += u64::from(is_damaged);
        (!is_damaged && record.operation.is_some()).then_some(record)
    }
}

/// Packets carry other facts in an address's top byte.
const TOP_BYTE: u64 = 0xff << 56;

fn instruction_address(payload: u64) -> u64 {
    let (non_secure, exception_level) = (payload >> 63 == 1, payload >> 61 & 3);
    with_top_byte(payload, non_secure && matches!(exception_level, 1 | 2))
}

fn data_address(payload: u64) -> u64 {
    with_top_byte(payload, payload >> 52 & 0xf == 0xf)
}

fn with_top_byte(payload: u64, in_kernel: bool) -> u64 {
    if in_kernel { payload | TOP_BYTE } else { payload & !TOP_BYTE }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn decode<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<SpeAccess> {
        let (mut decoder, mut accesses) = (SpeDecoder::default(), Vec::new());
        for piece in pieces {
            decoder.feed(piece, |access| accesses.push(access));
        }
        accesses
    }

    fn encode(access: &SpeAccess) -> Vec<u8> {
        let packets = [
            (0xb0, 8, Some(access.ip)),
            (0x65, 4, access.tid.map(u64::from)),
            (0x49, 1, access.operation),
            (0x62, 4, Some(access.events)),
            (0x99, 2, Some(7)),
            (0x98, 2, Some(access.latency)),
            (0xb2, 8, Some(access.address)),
            (0x00, 0, Some(0)),
            (0x53, 2, access.source),
            access.timestamp.map_or((0x01, 0, Some(0)), |ticks| (0x71, 8, Some(ticks))),
        ];
        let bytes = |(header, length, payload): (u8, usize, Option<u64>)| {
            Some([&[header], &payload?.to_le_bytes()[..length]].concat())
        };
        packets.into_iter().filter_map(bytes).flatten().collect()
    }

    prop_compose! {
        fn any_access()(
            (ip, address) in (0..1_u64 << 48, 0..1_u64 << 48),
            (latency, events, operation) in (0..1_u64 << 16, 0..1_u64 << 32, 0..256_u64),
            (timestamp, tid) in any::<(Option<u64>, Option<u32>)>(),
            source in prop::option::of(0..1_u64 << 16),
        ) -> SpeAccess {
            let operation = Some(operation);
            SpeAccess { ip, address, latency, timestamp, tid, events, source, operation }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn records_survive_being_cut_anywhere(
            accesses in prop::collection::vec(any_access(), 0..8),
            piece in 1..70_usize,
        ) {
            let stream: Vec<u8> = accesses.iter().flat_map(encode).collect();
            prop_assert_eq!(decode(stream.chunks(piece)), accesses);
        }

        #[test]
        fn decoding_recovers_from_any_noise(noise: Vec<u8>, access in any_access()) {
            let stream = [&noise[..], &[0; 16], &[0x01], &encode(&access)];
            prop_assert_eq!(decode(stream).pop(), Some(access));
        }
    }

    #[test]
    fn addresses_lose_their_tags_and_keep_their_half() {
        assert_eq!(instruction_address(0x8000_0000_0040_0000), 0x40_0000);
        assert_eq!(instruction_address(0xa0ff_8000_1000_0000), 0xffff_8000_1000_0000);
        assert_eq!(data_address(0x0b00_ffff_0000_1040), 0xffff_0000_1040);
        assert_eq!(data_address(0x00ff_0000_1234_5678), 0xffff_0000_1234_5678);
    }

    #[test]
    fn branches_and_broken_records_yield_nothing() {
        assert_eq!(decode([&[0x4a, 0x01, 0x01, 0x49, 0x00, 0xff, 0x01][..]]), []);
    }
}
