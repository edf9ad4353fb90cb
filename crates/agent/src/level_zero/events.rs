//! Which of the program's events have timestamps, and the events that we keep ourselves.

use foldhash::{HashMap, HashSet};
use kernscope_vendor::level_zero::tracing::{Stamp, StampPool};
use kernscope_vendor::level_zero::{Description, Handle, Recent, Setting};

use super::State;

const TIMESTAMPS: u32 = Setting::ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP.0;
const MAPPED_TIMESTAMPS: u32 = Recent::EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP.0;

#[derive(Default)]
pub struct Events {
    /// The program's pools that have timestamps, and whether the events count.
    pub pools: HashMap<Handle, bool>,
    /// The same of its events. One that counts is never reset: each use replaces the one before.
    pub timed: HashMap<Handle, bool>,
    /// The list whose command in flight is timed by each of the program's events.
    pub borrowers: HashMap<Handle, u32>,
    /// Such a list turns the events that it signals into ones that count, and with timestamps the
    /// program's polls of them would wait. So its pools are then left as they are.
    pub has_in_order_list: bool,
    own: HashMap<Place, Own>,
    /// Where the driver has refused a pool, which is slow to ask for.
    refused: HashSet<Place>,
}

/// A context, a device, and whether the stamps are for copies of times.
pub type Place = (Handle, usize, bool);

#[derive(Default)]
struct Own {
    pools: Vec<StampPool>,
    spare: Vec<Stamp>,
}

/// The same pool with timestamps. A shared or extended one is left as it is.
pub fn with_timestamps(pool: Description<2>) -> Description<2> {
    let [flags, count] = pool.numbers;
    if pool.next != 0 || flags & (Setting::ZE_EVENT_POOL_FLAG_IPC.0 | MAPPED_TIMESTAMPS) != 0 {
        return pool;
    }
    Description {
        numbers: [flags | TIMESTAMPS | Setting::ZE_EVENT_POOL_FLAG_HOST_VISIBLE.0, count],
        ..pool
    }
}

pub fn has_timestamps(pool: Description<2>) -> bool {
    pool.numbers[0] & (TIMESTAMPS | MAPPED_TIMESTAMPS) != 0
}

impl State {
    /// One that is not signalled.
    pub fn take_stamp(&mut self, place @ (context, device, for_copies): Place) -> Option<Stamp> {
        let own = self.events.own.entry(place).or_default();
        if own.spare.is_empty() && !self.events.refused.contains(&place) {
            // SAFETY: a list of that context is alive.
            match unsafe {
                self.loader.stamp_pool(context, self.devices[device].handle, for_copies)
            } {
                Ok(pool) => {
                    own.spare.extend(&pool.stamps);
                    own.pools.push(pool);
                }
                Err(error) => {
                    self.events.refused.insert(place);
                    self.failed(&error);
                    return None;
                }
            }
        }
        own.spare.pop()
    }

    /// The device must be done with it.
    pub fn return_stamp(&mut self, place: Place, stamp: Stamp) {
        // SAFETY: its pool lives as long as its context.
        match unsafe { self.loader.reset(stamp.event) } {
            Ok(()) => self.events.own.entry(place).or_default().spare.push(stamp),
            Err(error) => self.failed(&error),
        }
    }

    pub fn destroy_stamps(&mut self, context: Handle) {
        self.events.refused.retain(|place| place.0 != context);
        for (_, own) in self.events.own.extract_if(|place, _| place.0 == context) {
            // SAFETY: the context is about to go, so the program has waited for its commands.
            own.pools.into_iter().for_each(|pool| unsafe { self.loader.destroy(pool) });
        }
    }
}
