//! The timeline's data. `tracks.js` reads what is packed here.

use std::io::{self, Write};
use std::thread;

use foldhash::HashMap;
use kernscope_analysis::tracks::{Activity, Curve, Label, Layer, Slice, Track, Tracks};
use kernscope_analysis::{KernelRow, printable, shortened, transfer_label};
use kernscope_format::{CallClass, Counter, Nanos, RangeClass, Time};
use serde::Serialize;

use crate::document::pack;

const LABEL_WIDTH: usize = 200;
/// Shares are stored in thousandths, and bandwidth in bytes a microsecond.
const PARTS: f64 = 1000.0;

#[derive(Serialize)]
pub struct Timeline {
    span_ns: [Time; 2],
    streams: PackedLayer,
    calls: PackedLayer,
    ranges: PackedLayer,
    curves: Vec<CurveHead>,
    #[serde(skip)]
    points: String,
    pauses_ns: Vec<[Time; 2]>,
    bin_ns: Nanos,
    /// For each device, the percentage of each bin in which it was busy.
    activity: Vec<Vec<u8>>,
}

#[derive(Serialize)]
struct PackedLayer {
    tracks: Vec<Track>,
    /// How many slices each row has.
    lengths: Vec<usize>,
    period_ns: Nanos,
    excerpt_ns: Nanos,
    labels: Vec<Shown>,
    /// Until they are shown.
    #[serde(skip)]
    unnamed: Vec<Label>,
    #[serde(skip)]
    slices: String,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Shown {
    Kernel { kernel: usize, grid: [u64; 3], block: Option<[u32; 3]> },
    Plain { name: String },
    Call { name: String, class: CallClass },
    Range { name: String, class: RangeClass },
}

#[derive(Serialize)]
struct CurveHead {
    device: usize,
    counters: Vec<Counter>,
    length: usize,
}

impl Timeline {
    pub fn read(tracks: &Tracks) -> io::Result<Self> {
        thread::scope(|scope| {
            let calls = scope.spawn(|| PackedLayer::new(tracks.calls()));
            let ranges = scope.spawn(|| PackedLayer::new(tracks.ranges()));
            let ((streams, Activity { bin, busy, .. }), curves) =
                (tracks.streams(), tracks.curves());
            // Any work at all must show.
            let percent = |busy: &Nanos| (100.0 * busy.0 as f64 / bin.0 as f64).ceil() as u8;
            let head = |it: &Curve| CurveHead {
                device: it.device,
                counters: it.counters.clone(),
                length: it.points.len(),
            };
            Ok(Self {
                span_ns: [tracks.span.start, tracks.span.end],
                streams: PackedLayer::new(streams)?,
                curves: curves.iter().map(head).collect(),
                points: pack(|out| curves.iter().try_for_each(|curve| write_points(out, curve)))?,
                pauses_ns: tracks.pauses(),
                bin_ns: bin,
                activity: busy.iter().map(|bins| bins.iter().map(percent).collect()).collect(),
                calls: calls.join().expect("reading calls does not panic")?,
                ranges: ranges.join().expect("reading ranges does not panic")?,
            })
        })
    }

    pub(crate) fn name_labels(&mut self, kernels: &[KernelRow]) {
        let places: HashMap<_, _> = kernels.iter().map(|row| &row.symbol).zip(0..).collect();
        let short = |name: String| shortened(&printable(&name), LABEL_WIDTH).into_owned();
        let shown = |label| match label {
            Label::Kernel(symbol, shape) => match places.get(&symbol) {
                Some(&kernel) => Shown::Kernel { kernel, grid: shape.grid, block: shape.block },
                // The run's files changed between the two readings.
                None => Shown::Plain { name: short(symbol) },
            },
            Label::Transfer { kind, pageable } => {
                Shown::Plain { name: transfer_label(kind, pageable) }
            }
            Label::Call(name, class) => Shown::Call { name: short(name), class },
            Label::Range(name, class) => Shown::Range { name: short(name), class },
        };
        for layer in [&mut self.streams, &mut self.calls, &mut self.ranges] {
            layer.labels = layer.unnamed.drain(..).map(shown).collect();
        }
    }

    pub(crate) fn blocks(&self) -> [(&str, &str); 4] {
        [
            ("streams", &self.streams.slices),
            ("calls", &self.calls.slices),
            ("ranges", &self.ranges.slices),
            ("points", &self.points),
        ]
    }
}

impl PackedLayer {
    /// It keeps only the labels that some slice has.
    fn new(Layer { tracks, mut rows, labels }: Layer) -> io::Result<Self> {
        let (mut places, mut unnamed) = (vec![None; labels.len()], Vec::new());
        for slice in rows.all.iter_mut().flatten() {
            let label = slice.label as usize;
            slice.label = *places[label].get_or_insert_with(|| {
                unnamed.push(labels[label].clone());
                unnamed.len() as u32 - 1
            });
        }
        Ok(Self {
            tracks,
            lengths: rows.all.iter().map(Vec::len).collect(),
            period_ns: rows.detail.period,
            excerpt_ns: rows.detail.excerpt,
            labels: Vec::new(),
            unnamed,
            slices: pack(|out| write_slices(out, &rows.all))?,
        })
    }
}

/// A column at a time, since like numbers compress better together.
fn write_slices(out: &mut dyn Write, rows: &[Vec<Slice>]) -> io::Result<()> {
    write_column(out, rows.iter().flat_map(|row| gaps(row.iter().map(|it| (it.start, it.end)))))?;
    let columns: [fn(&Slice) -> u64; 5] = [
        |it| (it.end - it.start).0,
        |it| (it.end - it.start - it.busy).0,
        |it| it.events,
        |it| it.label.into(),
        |it| it.bytes,
    ];
    columns.iter().try_for_each(|column| write_column(out, rows.iter().flatten().map(column)))
}

fn write_points(out: &mut dyn Write, Curve { points, counters, .. }: &Curve) -> io::Result<()> {
    write_column(out, gaps(points.iter().map(|it| (it.start, it.end))))?;
    write_column(out, points.iter().map(|it| (it.end - it.start).0))?;
    write_column(out, points.iter().map(|it| it.samples))?;
    counters.iter().try_for_each(|&counter| {
        write_column(out, points.iter().map(|it| (it.mean(counter) * PARTS).round() as u64))
    })
}

/// From the end of each interval to the start of the next.
fn gaps(intervals: impl Iterator<Item = (Time, Time)>) -> impl Iterator<Item = u64> {
    intervals.scan(Time(0), |last, (start, end)| Some((start - std::mem::replace(last, end)).0))
}

/// As LEB128.
fn write_column(out: &mut dyn Write, numbers: impl Iterator<Item = u64>) -> io::Result<()> {
    let mut bytes = Vec::new();
    for mut number in numbers {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
    out.write_all(&bytes)
}
