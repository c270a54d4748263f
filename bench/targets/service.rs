//! A small tokio service under its own load: sessions look up a cache, count, and write an audit log.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};

#[derive(Default)]
struct Metrics {
    requests: AtomicU64,
    misses: AtomicU64,
}

struct App {
    banner: Arc<str>,
    cache: RwLock<HashMap<u64, Arc<Vec<u8>>>>,
    metrics: Metrics,
    backend: Semaphore,
}

fn render(banner: Arc<str>, body: &[u8]) -> usize {
    black_box(banner).len() + body.iter().filter(|byte| byte.is_ascii_digit()).count()
}

async fn fetch(app: &App, key: u64) -> Arc<Vec<u8>> {
    let _permit = app.backend.acquire().await;
    app.metrics.misses.fetch_add(1, Relaxed);
    Arc::new(key.to_string().into_bytes())
}

async fn session(app: Arc<App>, audit: mpsc::Sender<usize>, mut key: u64) {
    for request in 0_u64.. {
        key = key.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        app.metrics.requests.fetch_add(1, Relaxed);
        let cached = app.cache.read().unwrap().get(&(key >> 54)).cloned();
        let body = match cached {
            Some(body) => body,
            None => fetch(&app, key).await,
        };
        let size = render(Arc::clone(&app.banner), &body);
        if request % 16 == 0 && audit.send(size).await.is_err() {
            return;
        }
    }
}

fn main() {
    let cache = (0..1000).map(|key| (key, Arc::new(vec![b'7'; 200]))).collect();
    let app = Arc::new(App {
        banner: "service".into(),
        cache: RwLock::new(cache),
        metrics: Metrics::default(),
        backend: Semaphore::new(8),
    });
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let (audit, mut log) = mpsc::channel(1024);
    runtime.spawn(async move { while log.recv().await.is_some() {} });
    for seed in 0..32 {
        runtime.spawn(session(Arc::clone(&app), audit.clone(), seed));
    }
    println!("ready");
    std::thread::sleep(Duration::from_mins(2));
}
