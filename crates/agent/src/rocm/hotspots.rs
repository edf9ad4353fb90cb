//! Samples of program counters, each with its dispatch and its place in the hardware.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Mutex;

use kernscope_format::{Hash, Hit, NoticeKind, Place, Time, hotspots_period};
use kernscope_vendor::rocm::{
    Buffer, Category, CodeObject, Gpu, Header, Sdk, Setting, StochasticSample, TrapSample, slice,
    with_fix,
};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};

use super::records::clock;
use super::{GUARD, TRACER, Tracer};
use crate::log::MOST_EVENTS;
use crate::process::lock;
use crate::recorder::Recorder;
use crate::text::bytes_of;

/// Every compute unit gives a sample this often, and each is kept.
const USUAL_PERIOD_NS: u64 = 1_000_000;
/// Beyond this, the oldest code that has not run is forgotten.
const MOST_BYTES: usize = 2 << 30;
/// By the hardware's number for why a wave did not issue.
const REASONS: [&str; 10] = [
    "other_wait",
    "no_instructions",
    "alu_dependency",
    "waitcnt",
    "internal_instruction",
    "barrier",
    "not_selected",
    "pipe_stall",
    "other_wait",
    "sleeping",
];

pub struct Hotspots {
    /// By the index of their GPU, since a sample does not name it.
    buffers: Vec<Option<Buffer>>,
    codes: Mutex<Codes>,
}

#[derive(Default)]
struct Codes {
    waiting: BTreeMap<u64, Waiting>,
    waiting_bytes: usize,
    used: foldhash::HashMap<u64, Used>,
    /// The ids of those that ran since the last flush.
    ran: foldhash::HashSet<u64>,
}

struct Waiting {
    bytes: Vec<u8>,
    /// From a sample's offset to the file's address.
    shift: u64,
}

struct Used {
    hash: Hash,
    /// By a sample's offset at their start: their size and name.
    functions: BTreeMap<u64, (u64, Vec<u8>)>,
}

impl Hotspots {
    /// `None` if they were not asked for, or the library has refused.
    pub fn start(recorder: &Recorder, sdk: &Sdk, gpus: &[Gpu]) -> Option<Self> {
        let period = hotspots_period(USUAL_PERIOD_NS)?;
        let failed = |what: &str, error| {
            recorder
                .log()
                .notice(NoticeKind::HotspotsMissing, format!("{what}: {}", with_fix(&error)));
        };
        let context = sdk.context().map_err(|error| failed("PC sampling failed", error)).ok()?;
        let sample = |gpu: &Gpu| {
            let buffer = sdk.buffer(context, on_samples).and_then(|buffer| {
                sdk.sample_program_counters(context, gpu, period, buffer).map(|()| buffer)
            });
            buffer
                .map_err(|error| failed(&format!("PC sampling of the {} failed", gpu.name), error))
                .ok()
        };
        let buffers: Vec<_> = gpus.iter().map(|gpu| gpu.is_visible.then(|| sample(gpu))?).collect();
        buffers.iter().flatten().next()?;
        sdk.switch(context, true).map_err(|error| failed("PC sampling failed", error)).ok()?;
        Some(Self { buffers, codes: Mutex::default() })
    }

    /// # Safety
    /// It must be called from the object's callback.
    pub unsafe fn loaded(&self, object: &CodeObject) {
        // SAFETY: the caller vouches for it.
        let Some(bytes) = (unsafe { content(object) }) else { return };
        let (mut codes, shift) =
            (lock(&self.codes), object.load_base.wrapping_sub(object.load_delta as u64));
        codes.waiting_bytes += bytes.len();
        codes.waiting.insert(object.id, Waiting { bytes, shift });
        while codes.waiting_bytes > MOST_BYTES {
            codes.waiting_bytes -=
                codes.waiting.pop_first().map_or(0, |(_, oldest)| oldest.bytes.len());
        }
    }

    pub fn ran(&self, code_objects: &[u64]) {
        lock(&self.codes).ran.extend(code_objects);
    }

    pub fn flush(&self, tracer: &Tracer) {
        for &buffer in self.buffers.iter().flatten() {
            let flushed = tracer.sdk.flush(buffer);
            flushed.unwrap_or_else(|error| {
                tracer.failed(NoticeKind::HotspotsMissing, "Samples were lost", &error)
            });
        }
        let (mut codes, mut kept) = (lock(&self.codes), Vec::new());
        std::mem::take(&mut codes.ran).into_iter().for_each(|id| codes.keep(id, &mut kept));
        drop(codes);
        tracer.recorder.log().batch.code.append(&mut kept);
    }
}

impl Codes {
    fn keep(&mut self, id: u64, kept: &mut Vec<(Hash, Vec<u8>)>) {
        let Some(Waiting { bytes, shift }) = self.waiting.remove(&id) else { return };
        self.waiting_bytes -= bytes.len();
        let (file, hash) = (ElfFile64::<LittleEndian>::parse(&*bytes), Hash::of(&bytes));
        let symbols = file.iter().flat_map(|file| file.symbols().chain(file.dynamic_symbols()));
        let functions =
            symbols.filter(|it| it.kind() == SymbolKind::Text && it.size() > 0).filter_map(|it| {
                Some((it.address().wrapping_sub(shift), (it.size(), it.name_bytes().ok()?.into())))
            });
        self.used.insert(id, Used { hash, functions: functions.collect() });
        kept.push((hash, bytes));
    }

    /// The code's hash, the function's name and the offset in it.
    fn find(&self, id: u64, offset: u64) -> Option<(Hash, &[u8], u64)> {
        let used = self.used.get(&id)?;
        let (start, (bytes, name)) = used.functions.range(..=offset).next_back()?;
        (offset - start < *bytes).then_some((used.hash, name, offset - start))
    }
}

unsafe fn content(object: &CodeObject) -> Option<Vec<u8>> {
    // SAFETY: the memory and the URI are there during the callback.
    let uri = unsafe {
        if object.storage == Setting::CODE_OBJECT_STORAGE_TYPE_MEMORY {
            let first =
                std::ptr::with_exposed_provenance::<u8>(object.address as usize).as_ref()?;
            return Some(slice(first, object.bytes as usize).into());
        }
        String::from_utf8_lossy(bytes_of(object.uri))
    };
    // Like `file:///lib/a.so#offset=0x2000&size=4096`.
    let number = |key: &str| {
        let text = uri.rsplit_once('#')?.1.split('&').find_map(|part| part.strip_prefix(key))?;
        text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
    };
    (object.storage == Setting::CODE_OBJECT_STORAGE_TYPE_FILE).then_some(())?;
    // Opened anew, so that the program's position in it stays.
    let mut file = File::open(format!("/proc/self/fd/{}", object.address as i32)).ok()?;
    file.seek(SeekFrom::Start(number("offset=").unwrap_or(0))).ok()?;
    let mut bytes = Vec::new();
    file.take(number("size=").unwrap_or(MOST_BYTES as u64)).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

struct Sample {
    code_object: u64,
    offset: u64,
    time: u64,
    dispatch: u64,
    hardware: u64,
    reason: &'static str,
}

macro_rules! sample {
    ($record:expr, $reason:expr) => {
        sample!($record, $reason; code_object offset time dispatch hardware)
    };
    ($record:expr, $reason:expr; $($field:ident)*) => {
        Sample { $($field: $record.$field,)* reason: $reason }
    };
}

/// `None` for one that the hardware marks as wrong.
unsafe fn read(header: &Header) -> Option<Sample> {
    // SAFETY: the kind says what the payload is.
    unsafe {
        match Setting(header.kind) {
            Setting::PC_SAMPLING_RECORD_HOST_TRAP_V0_SAMPLE => {
                Some(sample!(*header.payload.cast::<TrapSample>(), Hit::NO_REASON))
            }
            Setting::PC_SAMPLING_RECORD_STOCHASTIC_V0_SAMPLE => {
                let record = &*header.payload.cast::<StochasticSample>();
                let why_not = *REASONS.get(record.snapshot as usize & 15).unwrap_or(&REASONS[0]);
                Some(sample!(record, if record.issue & 1 == 1 { "selected" } else { why_not }))
            }
            _ => None,
        }
    }
}

fn place(hardware: u64) -> Place {
    let bits = |first: u32, count: u32| (hardware >> first & ((1 << count) - 1)) as u8;
    Place {
        die: bits(0, 6),
        engine: bits(24, 5),
        array: bits(23, 1),
        unit: bits(19, 4),
        simd: bits(13, 2),
        wave: bits(6, 7),
    }
}

unsafe extern "C" fn on_samples(
    _: u64,
    buffer: u64,
    headers: *const &Header,
    count: usize,
    _: usize,
    _: u64,
) {
    GUARD.run(|| {
        let tracer = TRACER.get()?;
        let hotspots = tracer.hotspots.as_ref()?;
        let gpu =
            &tracer.gpus[hotspots.buffers.iter().position(|it| *it == Some(Buffer(buffer)))?];
        // SAFETY: they are there until we return.
        let samples: Vec<_> = unsafe {
            let headers =
                slice(headers, count).iter().filter(|it| it.category == Category::PC_SAMPLING);
            headers.map(|header| read(header)).collect()
        };
        let (mut codes, mut kept) = (lock(&hotspots.codes), Vec::new());
        samples.iter().flatten().for_each(|it| codes.keep(it.code_object, &mut kept));
        drop(codes);

        let (log, time, now) = (&mut *tracer.recorder.log(), clock(), Time::now());
        let (codes, (device, _)) = (lock(&hotspots.codes), tracer.device(log, gpu.id)?);
        log.batch.code.append(&mut kept);
        let room = MOST_EVENTS.saturating_sub(log.batch.hits.len());
        let (mut dropped, mut elsewhere) = (samples.len(), 0);
        for sample in samples.iter().flatten().take(room) {
            dropped -= 1;
            let time = log.plausible_or_now(time(sample.time));
            if !log.recent.overlaps(time..time) {
                continue;
            }
            let Some((code, function, offset)) = codes.find(sample.code_object, sample.offset)
            else {
                elsewhere += 1;
                continue;
            };
            let (function, reason) =
                (log.catalog.name(function), log.catalog.name(sample.reason.as_bytes()));
            let (dispatch, place) = (sample.dispatch, place(sample.hardware));
            log.batch.hits.push(Hit {
                time,
                device,
                code,
                function,
                offset,
                reason,
                samples: 1,
                dispatch,
                place: Some(place),
            });
        }
        for (reason, samples) in [(Hit::DROPPED, dropped as u64), (Hit::ELSEWHERE, elsewhere)] {
            let reason = log.catalog.name(reason.as_bytes());
            log.batch.hits.extend((samples > 0).then_some(Hit {
                time: now,
                device,
                reason,
                samples,
                ..Hit::default()
            }));
        }
        Some(())
    });
}
