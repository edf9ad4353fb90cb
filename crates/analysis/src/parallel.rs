//! Work shared among cores. There is no pool, since Python programs fork.

use std::thread;

/// Each thread gets `least` items or more.
pub fn map<T: Sync, U: Send>(items: &[T], least: usize, of: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let of_part = |part: &[T]| Vec::from_iter(part.iter().map(&of));
    if items.len() < 2 * least {
        return of_part(items);
    }
    let threads = thread::available_parallelism().map_or(1, usize::from).min(items.len() / least);
    thread::scope(|scope| {
        let parts = items.chunks(items.len().div_ceil(threads));
        let started = Vec::from_iter(parts.map(|part| scope.spawn(|| of_part(part))));
        started.into_iter().flat_map(joined).collect()
    })
}

pub fn joined<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
