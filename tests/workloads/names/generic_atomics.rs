//! Built as a crate named `core`, this has the debug info of an atomic of Rust 1.96.

mod sync {
    pub mod atomic {
        pub mod private {
            #[repr(C, align(8))]
            pub struct Align8<T>(pub T);
        }

        pub struct Atomic<T> {
            pub v: std::cell::UnsafeCell<private::Align8<T>>,
        }
    }
}

use sync::atomic::{Atomic, private::Align8};

struct Queue {
    tail: Atomic<u64>,
}

#[unsafe(no_mangle)]
static mut QUEUE: Queue = Queue { tail: Atomic { v: std::cell::UnsafeCell::new(Align8(1)) } };

fn main() {
    // SAFETY: it only takes an address.
    std::hint::black_box(unsafe { &raw const QUEUE.tail.v });
}
