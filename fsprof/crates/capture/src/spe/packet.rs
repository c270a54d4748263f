//! Splits an SPE stream into packets.

/// The packets that tell of a memory access, with their payloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packet {
    /// Ends a record.
    End,
    /// Ends a record too.
    Timestamp(u64),
    Instruction(u64),
    DataAddress(u64),
    Latency(u64),
    Events(u64),
    DataSource(u64),
    LoadOrStore(u64),
    Context(u64),
    /// Padding, or a fact that fsprof has no use for.
    Other,
    /// A byte that starts no packet.
    Invalid,
}

/// The packet at the start of `bytes` and its length, or `None` if it is not all there.
/// `position` is how far into the stream `bytes` starts.
pub(crate) fn first(bytes: &[u8], position: usize) -> Option<(Packet, usize)> {
    let (kind, length): (fn(u64) -> Packet, _) = match *bytes {
        [] | [0x20..=0x23] => return None,
        // Padding, or a prefix that extends the index of the next packet by nothing.
        [0x00, ..] | [0x20, 0x98..=0x9f | 0xb0..=0xb7, ..] => return Some((Packet::Other, 1)),
        [0x01, ..] => return Some((Packet::End, 1)),
        [prefix @ 0x20..=0x23, 0x00, ..] => {
            let alignment = 2 << (prefix & 3);
            let length = alignment - position % alignment;
            return (length <= bytes.len()).then_some((Packet::Other, length));
        }
        [0x21..=0x23, header @ (0x98..=0x9f | 0xb0..=0xb7), ..] => {
            let length = 2 + payload_length(header);
            return (length <= bytes.len()).then_some((Packet::Other, length));
        }
        [header, ..] => match kind_of(header) {
            Some(kind) => (kind, 1 + payload_length(header)),
            None => return Some((Packet::Invalid, 1)),
        },
    };
    let payload = bytes.get(1..length)?;
    Some((kind(payload.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))), length))
}

fn kind_of(header: u8) -> Option<fn(u64) -> Packet> {
    Some(match header {
        0x71 => Packet::Timestamp,
        0xb0 => Packet::Instruction,
        0xb2 => Packet::DataAddress,
        0x98 => Packet::Latency,
        0x42 | 0x52 | 0x62 | 0x72 => Packet::Events,
        0x43 | 0x53 | 0x63 | 0x73 => Packet::DataSource,
        0x49 => Packet::LoadOrStore,
        0x64..=0x67 => Packet::Context,
        0x48 | 0x4a | 0x4b | 0x99..=0x9f | 0xb1 | 0xb3..=0xb7 => |_| Packet::Other,
        _ => return None,
    })
}

fn payload_length(header: u8) -> usize {
    1 << (header >> 4 & 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_and_their_lengths() {
        for (bytes, position, expected) in [
            (&[0x52, 0x0e, 0x01, 0xff][..], 0, Some((Packet::Events(0x10e), 3))),
            (&[0x52, 0x0e], 0, None),
            (&[0x99, 5, 0], 0, Some((Packet::Other, 3))),
            (&[0x20, 0x98, 5, 0], 0, Some((Packet::Other, 1))),
            (&[0x21, 0x98, 5, 0], 0, Some((Packet::Other, 4))),
            (&[0x22, 0, 9, 9, 9, 9], 11, Some((Packet::Other, 5))),
            (&[0x21], 0, None),
            (&[0x21, 0x42], 0, Some((Packet::Invalid, 1))),
            (&[0xff], 0, Some((Packet::Invalid, 1))),
        ] {
            assert_eq!(first(bytes, position), expected, "{bytes:x?}");
        }
    }
}
