//! State that belongs to one process, and that a forked child must not inherit.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

/// A value made on first use and never dropped. It takes no lock, which a fork could leave held.
pub struct PerProcess<T>(AtomicPtr<T>);

impl<T: Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null or a leaked box.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn get_or_default(&self) -> &'static T
    where
        T: Default,
    {
        self.get().unwrap_or_else(|| self.set(T::default()).0)
    }

    /// Stores `value` unless another thread was first. Says whether it did.
    pub fn set(&self, value: T) -> (&'static T, bool) {
        let new = Box::into_raw(Box::new(value));
        // SAFETY: the winner is leaked, and the loser was never shared.
        unsafe {
            match self.0.compare_exchange(null_mut(), new, AcqRel, Acquire) {
                Ok(_) => (&*new, true),
                Err(first) => {
                    drop(Box::from_raw(new));
                    (&*first, false)
                }
            }
        }
    }

    /// For the child of a fork, where the value's threads are gone and its locks may be held.
    pub fn forget(&self) {
        self.0.store(null_mut(), Release);
    }
}

thread_local! {
    static THREAD_ID: Cell<u32> = const { Cell::new(0) };
}

/// The kernel's id for this thread.
#[inline]
pub fn thread_id() -> u32 {
    THREAD_ID.with(|id| {
        if id.get() == 0 {
            // SAFETY: the call takes no arguments.
            id.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
        }
        id.get()
    })
}

pub fn forget_thread_id() {
    THREAD_ID.set(0);
}

/// Locks even after a panic, which [`crate::guard`] has recorded already.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline]
pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> std::io::Result<std::thread::Thread> {
    // SAFETY: the sets are valid, and this thread's mask is put back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = std::thread::Builder::new().name(name.into()).spawn(body);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
        Ok(spawned?.thread().clone())
    }
}
