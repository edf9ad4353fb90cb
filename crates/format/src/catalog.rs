//! The names, ops and queues that a process's rows refer to.

use std::hash::Hash;
use std::sync::Arc;

use crate::records::{NameId, Op, OpId, Queue, QueueId};

type IndexSet<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

/// Longer names are cut to this many bytes.
pub(crate) const MAX_NAME_BYTES: usize = 1 << 20;

/// Definitions in the order of their ids.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definitions {
    pub names: Vec<Arc<[u8]>>,
    pub ops: Vec<Op>,
    pub queues: Vec<Queue>,
}

impl Definitions {
    pub fn name(&self, id: NameId) -> &[u8] {
        &self.names[id.index()]
    }

    pub(crate) fn append(&mut self, other: &mut Self) {
        self.names.append(&mut other.names);
        self.ops.append(&mut other.ops);
        self.queues.append(&mut other.queues);
    }

    pub(crate) fn counts(&self) -> [usize; 3] {
        [self.names.len(), self.ops.len(), self.queues.len()]
    }
}

/// Gives each distinct name, op and queue its id. Name 0 is the empty one.
pub struct Catalog {
    names: IndexSet<Arc<[u8]>>,
    ops: IndexSet<Op>,
    queues: IndexSet<Queue>,
    new: Definitions,
}

impl Default for Catalog {
    fn default() -> Self {
        let mut catalog = Self {
            names: IndexSet::default(),
            ops: IndexSet::default(),
            queues: IndexSet::default(),
            new: Definitions::default(),
        };
        catalog.name(b"");
        catalog
    }
}

impl Catalog {
    pub fn name(&mut self, name: &[u8]) -> NameId {
        let name = &name[..name.len().min(MAX_NAME_BYTES)];
        NameId(match self.names.get_index_of(name) {
            Some(index) => index as u32,
            None => intern(&mut self.names, &mut self.new.names, name.into()),
        })
    }

    /// `None` for a new name when there are `most` already.
    pub fn name_within(&mut self, name: &[u8], most: usize) -> Option<NameId> {
        (self.names.len() < most || self.names.contains(name)).then(|| self.name(name))
    }

    #[inline]
    pub fn op(&mut self, op: Op) -> OpId {
        OpId(intern(&mut self.ops, &mut self.new.ops, op))
    }

    #[inline]
    pub fn queue(&mut self, queue: Queue) -> QueueId {
        QueueId(intern(&mut self.queues, &mut self.new.queues, queue))
    }

    pub fn name_of(&self, op: OpId) -> NameId {
        self.ops[op.index()].name
    }

    /// The ops from this id on, each with its name.
    pub fn ops_from(&self, first: usize) -> impl Iterator<Item = (&Op, &[u8])> {
        self.ops[first..].iter().map(|op| (op, &*self.names[op.name.index()]))
    }

    pub fn context_of(&self, queue: QueueId) -> u32 {
        self.queues[queue.index()].context
    }

    /// The definitions made since the last call.
    pub fn take_new(&mut self) -> Definitions {
        std::mem::take(&mut self.new)
    }
}

#[inline]
fn intern<T: Clone + Eq + Hash>(all: &mut IndexSet<T>, new: &mut Vec<T>, value: T) -> u32 {
    let (index, is_new) = all.insert_full(value);
    if is_new {
        new.push(all[index].clone());
    }
    index as u32
}
