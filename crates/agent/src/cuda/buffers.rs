//! The buffers that CUPTI fills with records.

use std::ffi::c_void;

use foldhash::HashMap;
use kernscope_format::Time;

use super::{GUARD, TRACER, activities};
use crate::process::lock;

/// Each launching thread has its own, and one running kernel holds back all the records in it.
const BUFFER_BYTES: usize = 256 << 10;
/// Only the used part of a buffer is zeroed again, so that the rest takes no memory.
const ABANDONED_RECORD_BYTES: usize = 4096;
/// Reuse spares the launching thread its page faults.
const MOST_SPARE: usize = 32;
/// One gigabyte. Beyond that, CUPTI drops records and counts them.
const MOST_LENT: usize = 4096;

#[derive(Default)]
pub struct Buffers {
    /// Each with how many of its bytes were used.
    spare: Vec<(usize, usize)>,
    lent: HashMap<usize, Time>,
}

impl Buffers {
    /// The records still with CUPTI were all begun after this.
    pub fn oldest_lent(&self) -> Option<Time> {
        self.lent.values().copied().min()
    }

    fn lend(&mut self) -> Option<(*mut u8, usize)> {
        (self.lent.len() < MOST_LENT).then_some(())?;
        // From the C heap, since a client that takes CUPTI from us frees what it is handed.
        // SAFETY: calloc has no requirements.
        let fresh = || (unsafe { libc::calloc(1, BUFFER_BYTES) }.expose_provenance(), 0);
        let (address, used) =
            Some(self.spare.pop().unwrap_or_else(fresh)).filter(|&(address, _)| address != 0)?;
        self.lent.insert(address, Time::now());
        Some((std::ptr::with_exposed_provenance_mut(address), used))
    }

    /// # Safety
    /// `buffer` must no longer be CUPTI's, and be zero beyond `used`.
    unsafe fn take_back(&mut self, buffer: *mut u8, used: usize) {
        match self.lent.remove(&buffer.addr()) {
            Some(_) if self.spare.len() < MOST_SPARE => self.spare.push((buffer.addr(), used)),
            // SAFETY: we allocated it.
            Some(_) => unsafe { libc::free(buffer.cast()) },
            None => {}
        }
    }
}

pub unsafe extern "C" fn on_requested(
    buffer: *mut *mut u8,
    bytes: *mut usize,
    most_records: *mut usize,
) {
    let lent = GUARD.run(|| lock(&TRACER.get()?.buffers).lend()).flatten();
    // SAFETY: the buffer is ours, and CUPTI passes valid places.
    unsafe {
        // Zeroing it here brings it into the cache of the core that is about to fill it.
        lent.inspect(|&(lent, used)| lent.write_bytes(0, used));
        (*buffer, *bytes) =
            lent.map_or((std::ptr::null_mut(), 0), |(lent, _)| (lent, BUFFER_BYTES));
        *most_records = 0;
    }
}

pub unsafe extern "C" fn on_completed(
    _: *mut c_void,
    _: u32,
    buffer: *mut u8,
    bytes: usize,
    valid: usize,
) {
    GUARD.run(|| {
        let Some(tracer) = TRACER.get().filter(|_| !buffer.is_null()) else { return };
        // SAFETY: CUPTI is done with the buffer, and wrote `valid` of its `bytes`.
        unsafe {
            activities::record_all(tracer, std::slice::from_raw_parts_mut(buffer, valid));
            lock(&tracer.buffers).take_back(buffer, bytes.min(valid + ABANDONED_RECORD_BYTES));
        }
    });
}
