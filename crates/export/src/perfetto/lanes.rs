//! Slices that overlap without nesting cannot share a track, so they get more tracks of one name.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Write;

use kernscope_format::Time;

use super::packets::{Kind, Packets, Track};

pub struct Lanes {
    parent: Track,
    name: String,
    tracks: Vec<Track>,
    /// The first lane is taken whenever it is free.
    first_free: Time,
    others_free: BinaryHeap<Reverse<(Time, usize)>>,
}

impl Lanes {
    pub fn new(parent: Track, name: String) -> Self {
        Self {
            parent,
            name,
            tracks: Vec::new(),
            first_free: Time(0),
            others_free: BinaryHeap::new(),
        }
    }

    /// A track on which all slices so far end by this one's start.
    #[inline]
    pub fn take(&mut self, packets: &mut Packets<impl Write>, (start, end): (Time, Time)) -> Track {
        let mut lane = 0;
        if self.first_free <= start {
            self.first_free = end;
        } else {
            let is_free = self.others_free.peek().is_some_and(|Reverse((free, _))| *free <= start);
            let free = is_free.then(|| self.others_free.pop()).flatten();
            lane = free.map_or(self.tracks.len(), |Reverse((_, lane))| lane);
            self.others_free.push(Reverse((end, lane)));
        }
        if lane == self.tracks.len() {
            self.tracks.push(packets.track(Some(self.parent), &self.name, Kind::Slices));
        }
        self.tracks[lane]
    }
}
