//! Perfetto's track events. Field numbers are those of its `perfetto_trace.proto`.

use std::io::{self, Write};

use kernscope_format::Time;

use crate::protobuf::{Ids, Message};

const FLUSH_BYTES: usize = 1 << 20;
const STATE_CLEARED: u64 = 1;
const NEEDS_STATE: u64 = 2;

#[derive(Clone, Copy)]
pub enum Phase {
    Begin = 1,
    End = 2,
    Instant = 3,
    Counter = 4,
}

/// Each is a field of `InternedData`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Interned {
    Category = 1,
    Name = 2,
    Key = 3,
    Value = 29,
}

#[derive(Clone, Copy)]
pub struct Track(u64);

pub enum Kind<'a> {
    Slices,
    Process { pid: u32 },
    Thread { pid: u32, thread: u32 },
    Counter { unit: &'a str },
}

pub enum Value<'a> {
    Number(u64),
    Text(&'a str),
}

pub struct Packets<W> {
    out: W,
    buffer: Message,
    tracks: u64,
    sequence: u64,
    interned: Ids<(Interned, String)>,
}

impl<W: Write> Packets<W> {
    pub fn new(out: W) -> Self {
        Self { out, buffer: Message::default(), tracks: 0, sequence: 0, interned: Ids::default() }
    }

    /// Forgets the texts so far, so fields that were made from them are void.
    pub fn begin_sequence(&mut self) {
        self.sequence += 1;
        self.interned = Ids::default();
        self.packet(STATE_CLEARED, |it| it.number(87, true));
    }

    /// Perfetto shows the tracks that share a name and a parent as one.
    pub fn track(&mut self, parent: Option<Track>, name: &str, kind: Kind) -> Track {
        self.tracks += 1;
        self.describe(Track(self.tracks), parent, name, kind);
        Track(self.tracks)
    }

    pub fn describe(&mut self, track: Track, parent: Option<Track>, name: &str, kind: Kind) {
        self.packet(NEEDS_STATE, |packet| {
            packet.nested(60, |it| {
                parent.inspect(|parent| _ = it.number(5, parent.0));
                it.number(1, track.0);
                match kind {
                    Kind::Slices => it.text(2, name),
                    Kind::Process { pid } => it.nested(3, |it| it.number(1, pid).text(6, name)),
                    Kind::Thread { pid, thread } => {
                        it.nested(4, |it| it.number(1, pid).number(2, thread).text(5, name))
                    }
                    Kind::Counter { unit: "bytes" } => {
                        it.text(2, name).nested(8, |it| it.number(3, 3u64))
                    }
                    Kind::Counter { unit } => it.text(2, name).nested(8, |it| it.text(6, unit)),
                }
            })
        });
    }

    /// The fields that name an event.
    pub fn title(&mut self, category: &str, name: &str) -> Message {
        let mut fields = Message::default();
        fields.number(3, self.intern(Interned::Category, category));
        fields.number(10, self.intern(Interned::Name, name));
        fields
    }

    pub fn key(&mut self, name: &str) -> u64 {
        self.intern(Interned::Key, name)
    }

    /// Adds an argument to the `fields` of an event.
    pub fn argument(&mut self, fields: &mut Message, name: &str, value: Value) {
        let key = self.key(name);
        match value {
            Value::Number(number) => fields.argument(key, number),
            Value::Text(text) => {
                let value = self.intern(Interned::Value, text);
                fields.nested(4, |it| it.number(1, key).number(17, value))
            }
        };
    }

    #[inline]
    pub fn event(
        &mut self,
        track: Track,
        time: Time,
        phase: Phase,
        fill: impl FnOnce(&mut Message) -> &mut Message,
    ) -> io::Result<()> {
        self.packet(NEEDS_STATE, |packet| {
            packet
                .number(8, time.0)
                .nested(11, |it| fill(it.number(9, phase as u64).number(11, track.0)))
        });
        if self.buffer.0.len() < FLUSH_BYTES { Ok(()) } else { self.flush() }
    }

    #[inline]
    pub fn slice(
        &mut self,
        track: Track,
        (start, end): (Time, Time),
        fill: impl FnOnce(&mut Message) -> &mut Message,
    ) -> io::Result<()> {
        if start == end {
            return self.event(track, start, Phase::Instant, fill);
        }
        self.event(track, start, Phase::Begin, fill)?;
        self.event(track, end, Phase::End, |it| it)
    }

    pub fn counter(&mut self, track: Track, time: Time, value: f64) -> io::Result<()> {
        self.event(track, time, Phase::Counter, |it| it.fixed(44, value.to_bits()))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(&self.buffer.0)?;
        self.buffer.0.clear();
        Ok(())
    }

    fn intern(&mut self, table: Interned, text: &str) -> u64 {
        let (id, is_new) = self.interned.of((table, text.into()));
        if is_new {
            self.packet(NEEDS_STATE, |packet| {
                packet.nested(12, |it| it.nested(table as u64, |it| it.number(1, id).text(2, text)))
            });
        }
        id
    }

    #[inline]
    fn packet(&mut self, flags: u64, fill: impl FnOnce(&mut Message) -> &mut Message) {
        // Sequence 1 is that of Perfetto's own service.
        self.buffer.nested(1, |it| fill(it.number(10, self.sequence + 1).number(13, flags)));
    }
}

/// The fields of an event that differ from one to the next.
impl Message {
    #[inline]
    pub fn argument(&mut self, key: u64, number: u64) -> &mut Self {
        self.nested(4, |it| it.number(1, key).number(3, number))
    }

    #[inline]
    pub fn begin_flow(&mut self, flow: Option<u64>) -> &mut Self {
        flow.into_iter().fold(self, |it, flow| it.fixed(47, flow))
    }

    #[inline]
    pub fn end_flow(&mut self, flow: Option<u64>) -> &mut Self {
        flow.into_iter().fold(self, |it, flow| it.fixed(48, flow))
    }
}
