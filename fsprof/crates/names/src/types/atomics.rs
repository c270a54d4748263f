//! Gives Rust's atomics the names that programs use for them, whichever compiler built them.
//!
//! Since Rust 1.96, `AtomicU64` is an alias of `Atomic<u64>`, which stable Rust may not name.

const GENERIC: &str = "core::sync::atomic::Atomic<";

/// Respells each generic atomic in a type's name.
pub(crate) fn respell(name: &str) -> String {
    let mut parts = name.split(GENERIC);
    let mut spelled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        spelled.push_str(GENERIC.trim_end_matches('<'));
        if let Some(pointee) = part.strip_prefix("*mut ") {
            spelled.extend(["Ptr<", pointee]);
        } else if let Some((value, rest)) = part.split_once('>').filter(|it| is_primitive(it.0)) {
            spelled.extend([&value[..1].to_uppercase(), &value[1..], rest]);
        } else {
            spelled.extend(["<", part]);
        }
    }
    spelled
}

fn is_primitive(name: &str) -> bool {
    let width = name.strip_prefix(['i', 'u']);
    name == "bool" || matches!(width, Some("8" | "16" | "32" | "64" | "128" | "size"))
}

/// Whether it is the struct that only aligns the value of a generic atomic.
pub(crate) fn is_aligner(name: &str) -> bool {
    name.starts_with("core::sync::atomic::private::Align")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generic_atomic_goes_by_its_alias() {
        let in_full = |name: &str| name.replace("Atomic", "core::sync::atomic::Atomic");
        for (generic, alias) in [
            ("Atomic<u64>", "AtomicU64"),
            ("(Atomic<bool>, [Atomic<isize>; 2])", "(AtomicBool, [AtomicIsize; 2])"),
            ("Atomic<*mut Node<Atomic<u8>>>", "AtomicPtr<Node<AtomicU8>>"),
            ("Atomic<*mut Atomic<*mut ()>>", "AtomicPtr<AtomicPtr<()>>"),
            ("Atomic<é>", "Atomic<é>"),
            ("AtomicU32", "AtomicU32"),
        ] {
            assert_eq!(respell(&in_full(generic)), in_full(alias));
        }
        assert_eq!(respell("crossbeam_epoch::Atomic<u64>"), "crossbeam_epoch::Atomic<u64>");
    }
}
