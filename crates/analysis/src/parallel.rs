//! Work shared among cores. There is no pool, since Python programs fork.

use std::thread;

/// Each thread gets `least` items or more.
pub fn map<T: Send, U: Send>(
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    least: usize,
    of: impl Fn(T) -> U + Sync,
) -> Vec<U> {
    let mut items = items.into_iter();
    if items.len() < 2 * least {
        return items.map(of).collect();
    }
    let threads = thread::available_parallelism().map_or(1, usize::from).min(items.len() / least);
    let each = items.len().div_ceil(threads);
    thread::scope(|scope| {
        let parts = (0..threads).map(|_| Vec::from_iter(items.by_ref().take(each)));
        let start = |part: Vec<T>| scope.spawn(|| Vec::from_iter(part.into_iter().map(&of)));
        Vec::from_iter(parts.map(start)).into_iter().flat_map(joined).collect()
    })
}

pub fn joined<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
