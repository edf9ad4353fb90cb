//! A tree whose nodes are told apart by their names, and the figures that they add up.

use std::hash::Hash;

use foldhash::HashMap;
use kernscope_format::{Definitions, NameId, Nanos, RangeClass};

use crate::names::text;

pub const ROOT: u32 = 0;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Figures {
    pub calls: u64,
    pub bytes: u64,
    pub host: Nanos,
    pub self_host: Nanos,
    pub device: Nanos,
    pub self_device: Nanos,
    pub inferred: Nanos,
    pub transfer: Nanos,
    pub self_transfer: Nanos,
}

impl Figures {
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.host += other.host;
        self.self_host += other.self_host;
        self.device += other.device;
        self.self_device += other.self_device;
        self.inferred += other.inferred;
        self.transfer += other.transfer;
        self.self_transfer += other.self_transfer;
    }

    /// Without its children's.
    pub fn own(self) -> Self {
        Self {
            host: self.self_host,
            device: self.self_device,
            transfer: self.self_transfer,
            ..self
        }
    }

    pub fn longest(&self) -> Nanos {
        self.host.max(self.device + self.transfer)
    }
}

pub struct Path<Name, T> {
    pub parent: u32,
    pub name: Name,
    pub class: RangeClass,
    pub value: T,
    /// The child that was last asked for, which is usually the next one too.
    latest: u32,
}

/// A parent comes before its children.
pub struct Paths<Name, T> {
    pub nodes: Vec<Path<Name, T>>,
    by_name: HashMap<(u32, Name, RangeClass), u32>,
}

impl<Name: Copy + Default + Eq + Hash, T: Default> Paths<Name, T> {
    pub fn new() -> Self {
        let mut paths = Self { nodes: Vec::new(), by_name: HashMap::default() };
        paths.add(ROOT, Name::default(), RangeClass::Region);
        paths
    }

    #[inline]
    pub fn child(&mut self, parent: u32, name: Name, class: RangeClass) -> u32 {
        let latest = self[parent].latest;
        if latest != ROOT && (self[latest].name, self[latest].class) == (name, class) {
            return latest;
        }
        let next = self.nodes.len() as u32;
        let child = *self.by_name.entry((parent, name, class)).or_insert(next);
        if child == next {
            self.add(parent, name, class);
        }
        self[parent].latest = child;
        child
    }

    /// The node and its ancestors, short of the root.
    pub fn upwards(&self, node: u32) -> impl Iterator<Item = &Path<Name, T>> {
        let places = std::iter::successors(Some(node), |&node| Some(self[node].parent));
        places.take_while(|&node| node != ROOT).map(|node| &self[node])
    }

    fn add(&mut self, parent: u32, name: Name, class: RangeClass) {
        self.nodes.push(Path { parent, name, class, value: T::default(), latest: ROOT });
    }
}

impl Paths<NameId, Figures> {
    /// The outermost first.
    pub fn names(&self, node: u32, definitions: &Definitions) -> Vec<String> {
        let mut names: Vec<_> =
            self.upwards(node).map(|it| text(definitions.name(it.name))).collect();
        names.reverse();
        names
    }
}

impl<Name, T> std::ops::Index<u32> for Paths<Name, T> {
    type Output = Path<Name, T>;
    #[inline]
    fn index(&self, node: u32) -> &Self::Output {
        &self.nodes[node as usize]
    }
}

impl<Name, T> std::ops::IndexMut<u32> for Paths<Name, T> {
    #[inline]
    fn index_mut(&mut self, node: u32) -> &mut Self::Output {
        &mut self.nodes[node as usize]
    }
}
