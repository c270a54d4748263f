//! Both threads copy one `Arc` out of a struct, for a function that only reads it.

use std::hint::black_box;
use std::sync::Arc;
use std::{thread, time::Duration};

struct Tenant {
    _quota: [u64; 32],
}

struct Server {
    tenant: Arc<Tenant>,
}

#[inline(never)]
fn admit(tenant: Arc<Tenant>) {
    drop(black_box(tenant));
}

#[inline(never)]
fn handle(server: &Server) {
    admit(Arc::clone(&server.tenant));
}

fn main() {
    let tenant = Arc::new(Tenant { _quota: [0; 32] });
    let server = &*Box::leak(Box::new(Server { tenant }));
    for _ in 0..2 {
        thread::spawn(move || {
            loop {
                handle(black_box(server));
            }
        });
    }
    println!("ready");
    thread::sleep(Duration::from_mins(2));
}
