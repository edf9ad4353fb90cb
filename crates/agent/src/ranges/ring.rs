//! A queue from one thread to one reader, which costs the thread no atomic instruction.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const SLOTS: usize = 1 << 9;

pub struct Ring<T> {
    slots: Box<[UnsafeCell<MaybeUninit<T>>]>,
    written: AtomicUsize,
    read: AtomicUsize,
}

// SAFETY: the two counts keep the writer and the reader in different slots.
unsafe impl<T: Send> Sync for Ring<T> {}

impl<T: Copy> Ring<T> {
    pub fn new() -> Self {
        // SAFETY: a slot needs no initialising, and so takes no memory until it is used.
        let slots = unsafe { Box::new_uninit_slice(SLOTS).assume_init() };
        Self { slots, written: AtomicUsize::new(0), read: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn room(&self) -> usize {
        SLOTS - (self.written.load(Relaxed) - self.read.load(Acquire))
    }

    /// # Safety
    /// Only one thread may push, and only while there is room.
    #[inline]
    pub unsafe fn push(&self, value: T) {
        let written = self.written.load(Relaxed);
        // SAFETY: there is room, so the reader is done with this slot.
        unsafe { (*self.slots[written % SLOTS].get()).write(value) };
        self.written.store(written + 1, Release);
    }

    /// # Safety
    /// Only one thread at a time may drain.
    pub unsafe fn drain(&self, take: impl FnMut(&[T])) {
        let (read, written) = (self.read.load(Relaxed), self.written.load(Acquire));
        let (first, count) = (read % SLOTS, written - read);
        let before_wrap = count.min(SLOTS - first);
        let parts = [(first, before_wrap), (0, count - before_wrap)].map(|(from, count)| {
            // SAFETY: these slots are written, and stay so until `read` moves.
            unsafe { std::slice::from_raw_parts(self.slots.as_ptr().add(from).cast(), count) }
        });
        parts.into_iter().filter(|part| !part.is_empty()).for_each(take);
        self.read.store(written, Release);
    }
}
