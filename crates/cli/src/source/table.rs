//! Annotated source, instructions and raw samples, for a terminal.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use kernscope_analysis::hotspots::{
    KernelSpots, Line, SourceFile, Sources, Stalls, explanation, main_frame, place,
};
use kernscope_analysis::units::{count, counted, percent};
use kernscope_analysis::{HotLine, Report, printable, shortened};
use kernscope_format::Run;
use kernscope_render::{Page, figure, words};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Instruction, Kernel, Listing};
use crate::arguments;

/// A line or instruction with less of its kernel's samples is shown only beside a hotter one.
const LEAST_SHARE: f64 = 0.01;
const MOST_HOT: usize = 20;
/// A reason with less of a line's samples is not named.
const LEAST_REASON: f64 = 0.15;

/// One row of a listing.
#[derive(Default)]
struct Row<'a> {
    stalls: Option<&'a Stalls>,
    place: String,
    text: String,
    note: Option<String>,
}

fn main_reasons(stalls: &Stalls) -> impl Iterator<Item = (&str, f64)> {
    let ranked = stalls.ranked().into_iter().enumerate().take(2);
    ranked
        .filter(|&(rank, (_, share))| rank == 0 || share >= LEAST_REASON)
        .map(|(_, reason)| reason)
}

pub fn reasons(stalls: &Stalls) -> String {
    Vec::from_iter(
        main_reasons(stalls).map(|(reason, share)| format!("{reason} {:.0}%", 100.0 * share)),
    )
    .join(", ")
}

pub(super) fn write(page: &mut Page, run: &Run, listing: &Listing, arguments: &arguments::Source) {
    let (mut sources, mut named) = (Sources::new(run), BTreeSet::new());
    for kernel in &listing.kernels {
        let KernelSpots { name, samples, share, stalls, .. } = &kernel.spots;
        let remark = match samples {
            0 => "(no samples)".into(),
            _ => format!(
                "({}, {} of all; {})",
                counted(*samples, "sample"),
                percent(*share),
                reasons(stalls)
            ),
        };
        page.heading(name, &remark);
        let parts = match arguments {
            it if it.disassemble => by_code(kernel, |_| true),
            it if it.samples => by_code(kernel, |instruction| instruction.samples > 0),
            _ if kernel.spots.lines.is_empty() => hot_instructions(kernel, arguments.context),
            _ => hot_lines(kernel, &mut sources, arguments),
        };
        for (title, rows) in parts {
            title.inspect(|title| page.line(title));
            named.extend(
                rows.iter()
                    .flat_map(|row| row.stalls)
                    .flat_map(main_reasons)
                    .map(|(reason, _)| reason),
            );
            listed(page, &rows, *samples, arguments.samples);
        }
        super::samples::write(page, kernel);
        let caveats =
            kernel.spots.caveats.iter().copied().chain(kernel.disassembly_missing.as_deref());
        caveats.for_each(|caveat| page.paragraph("! ", caveat));
    }
    legend(page, named);
    let counts = listing.samples;
    let [kept, unmapped, dropped, elsewhere] =
        [counts.kept, counts.unmapped, counts.dropped, counts.elsewhere].map(count);
    page.heading("Samples:", &format!("{kept} kept ({unmapped} with no line), {dropped} dropped, {elsewhere} in the driver's kernels."));
    if listing.unlisted_kernels > 0 {
        page.line(&format!(
            "Name a kernel, or give -n, for the other {}.",
            count(listing.unlisted_kernels as u64)
        ));
    }
    listing.notices.iter().for_each(|notice| page.paragraph("! ", &notice.message));
}

fn listed(page: &mut Page, rows: &[Row], all: u64, is_raw: bool) {
    let samples = |row: &Row| row.stalls.map(Stalls::samples).filter(|&samples| samples > 0);
    let share = |row: &Row| {
        let shown =
            |samples| if is_raw { count(samples) } else { percent(samples as f64 / all as f64) };
        Some(samples(row).map(shown).unwrap_or_default())
    };
    let stalls = |row: &Row| match row.stalls {
        Some(stalls) if is_raw => {
            Vec::from_iter(stalls.0.iter().map(|(reason, it)| format!("{reason} {it}"))).join(", ")
        }
        stalls => stalls.map(reasons).unwrap_or_default(),
    };
    let widest = |width: &dyn Fn(&Row) -> usize| rows.iter().map(width).max().unwrap_or(0);
    let taken = 12
        + widest(&|row| row.place.len()).max(2)
        + if is_raw { 0 } else { widest(&|row| stalls(row).len()).max(6) };
    let room = page.width.saturating_sub(taken).max(40);
    let columns = [
        figure(if is_raw { "samples" } else { "share" }, share),
        figure("at", |row: &Row| Some(row.place.clone())),
        words("code", |row: &Row| cut(&row.text, room)),
        words("stalls", stalls),
    ];
    page.table_with_notes(&columns, rows, |row| row.note.clone());
}

/// The start of a line of code, as much as fits.
fn cut(code: &str, width: usize) -> String {
    let (code, mut used) = (printable(&code.replace('\t', "    ")).into_owned(), 0);
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < width
    };
    if code.width() <= width {
        code
    } else {
        code.chars().take_while(fits).chain(['…']).collect()
    }
}

fn instruction_row<'a>(instruction: &'a Instruction, indent: &str) -> Row<'a> {
    let text = format!("{indent}{}", instruction.text.as_deref().unwrap_or_default());
    Row {
        stalls: Some(&instruction.stalls),
        place: format!("{:#06x}", instruction.offset),
        text,
        note: None,
    }
}

fn gap() -> Row<'static> {
    Row { place: "…".into(), ..Row::default() }
}

/// A part for each code object, named if there are several.
fn parts<'a>(
    kernel: &'a Kernel,
    rows: impl Fn(&'a [Instruction]) -> Vec<Row<'a>>,
) -> Vec<(Option<String>, Vec<Row<'a>>)> {
    let objects: Vec<_> = kernel.instructions.chunk_by(|a, b| a.code == b.code).collect();
    let part = |&all: &&'a [Instruction]| {
        ((objects.len() > 1).then(|| format!("In code object {}:", all[0].code)), rows(all))
    };
    objects.iter().map(part).filter(|(_, rows)| !rows.is_empty()).collect()
}

/// In order of address, each run of instructions under its line.
fn by_code(
    kernel: &Kernel,
    is_shown: fn(&Instruction) -> bool,
) -> Vec<(Option<String>, Vec<Row<'_>>)> {
    parts(kernel, |all| {
        let (mut rows, mut last) = (Vec::new(), &[][..]);
        for instruction in all.iter().filter(|instruction| is_shown(instruction)) {
            if std::mem::replace(&mut last, &instruction.frames) != instruction.frames {
                let places =
                    Vec::from_iter(last.iter().map(|frame| place(&frame.file.path, frame.line)));
                rows.push(Row { text: format!("// {}", places.join(" < ")), ..Row::default() });
            }
            rows.push(instruction_row(instruction, ""));
        }
        rows
    })
}

fn hot_instructions(kernel: &Kernel, context: u32) -> Vec<(Option<String>, Vec<Row<'_>>)> {
    parts(kernel, |all| {
        let mut hot: Vec<_> = (0..all.len()).filter(|&at| all[at].samples > 0).collect();
        hot.sort_by_key(|&at| Reverse(all[at].samples));
        let hot = hottest_of(hot, |&at| all[at].samples, kernel.spots.samples);
        let around = |at: usize| {
            at.saturating_sub(context as usize)..all.len().min(at + context as usize + 1)
        };
        let shown = Vec::from_iter(hot.flat_map(around).collect::<BTreeSet<_>>());
        let runs = shown.chunk_by(|a, b| a + 1 == *b);
        let rows = runs.flat_map(|run| {
            [gap()].into_iter().chain(run.iter().map(|&at| instruction_row(&all[at], "")))
        });
        rows.skip(1).collect()
    })
}

/// Of items that are sorted by their samples. However flat they are, the first few count.
fn hottest_of<T>(
    sorted: impl IntoIterator<Item = T>,
    samples: impl Fn(&T) -> u64,
    all: u64,
) -> impl Iterator<Item = T> {
    let is_hot = move |(rank, item): &(usize, T)| {
        *rank < 3 || samples(item) as f64 >= LEAST_SHARE * all as f64
    };
    sorted.into_iter().enumerate().take(MOST_HOT).take_while(is_hot).map(|(_, item)| item)
}

/// A part for each file, the hottest first, with its lines in order.
fn hot_lines<'a>(
    kernel: &'a Kernel,
    sources: &mut Sources,
    arguments: &arguments::Source,
) -> Vec<(Option<String>, Vec<Row<'a>>)> {
    let lines = &kernel.spots.lines;
    let mut files = Vec::<(&SourceFile, BTreeSet<u32>)>::new();
    for Line { source, line, .. } in hottest_of(lines, |line| line.samples, kernel.spots.samples) {
        if files.iter().all(|(file, _)| *file != source) {
            files.push((source, BTreeSet::new()));
        }
        let before = (line.saturating_sub(arguments.context)..*line).rev();
        let after = (*line..line.saturating_add(arguments.context)).map(|number| number + 1);
        let mut shown = vec![*line];
        shown.extend(before.take_while(|&number| sources.line(source, number).is_some()));
        shown.extend(after.take_while(|&number| sources.line(source, number).is_some()));
        files
            .iter_mut()
            .filter(|(file, _)| *file == source)
            .for_each(|(_, all)| all.extend(&shown));
    }
    let sampled: BTreeMap<_, _> =
        lines.iter().map(|line| ((&line.source, line.line), line)).collect();
    let mut below = BTreeMap::<_, Vec<_>>::new();
    for instruction in kernel.instructions.iter().filter(|_| arguments.instructions) {
        if let Some(frame) = instruction.frames.get(main_frame(&instruction.frames)) {
            below
                .entry((&frame.file, frame.line))
                .or_default()
                .push(instruction_row(instruction, "    | "));
        }
    }
    let part = |(file, shown): (&'a SourceFile, BTreeSet<u32>)| {
        let (mut rows, mut last) = (Vec::new(), None);
        for number in shown {
            rows.extend(last.replace(number).filter(|last| last + 1 < number).map(|_| gap()));
            let line = sampled.get(&(file, number));
            rows.push(Row {
                stalls: line.map(|line| &line.stalls),
                place: number.to_string(),
                text: sources.line(file, number).unwrap_or_default().into(),
                note: line.and_then(|line| inlining(line, kernel.spots.samples)),
            });
            rows.extend(below.remove(&(file, number)).unwrap_or_default());
        }
        (Some(file.path.clone()), rows)
    };
    files.into_iter().map(part).collect()
}

fn inlining(line: &Line, all: u64) -> Option<String> {
    let chains = line
        .inlined
        .iter()
        .filter(|chain| chain.samples as f64 >= LEAST_SHARE * all as f64)
        .take(3);
    let described = chains.map(|chain| {
        let calls = Vec::from_iter(chain.calls.iter().map(|call| place(&call.file, call.line)));
        format!("{} ({})", calls.join(" < "), percent(chain.samples as f64 / all as f64))
    });
    described.reduce(|a, b| format!("{a}; {b}")).map(|chains| format!("inlined at {chains}"))
}

fn legend(page: &mut Page, named: BTreeSet<&str>) {
    let explained: Vec<_> =
        named.into_iter().filter_map(|reason| Some((reason, explanation(reason)?))).collect();
    if !explained.is_empty() {
        page.heading(
            "Stall reasons",
            "(a warp waits at the instruction that needs a result, not the one that asked)",
        );
        explained
            .iter()
            .for_each(|(reason, meaning)| page.paragraph(&format!("{reason:20}"), meaning));
    }
}

/// The summary's section.
pub fn hottest(page: &mut Page, report: &Report) {
    let Some(hot) = report.hotspots.as_ref().filter(|hot| !hot.lines.is_empty()) else { return };
    page.heading(
        "Hot lines",
        &format!("(of {}; `kernscope source` has the rest)", counted(hot.samples.kept, "sample")),
    );
    let at = |row: &HotLine| shortened(&row.place(), 26).into();
    let main = |row: &HotLine| {
        main_reasons(&row.stalls).next().map(|(reason, _)| reason.into()).unwrap_or_default()
    };
    let columns = [
        figure("share", |row: &HotLine| Some(percent(row.share))),
        words("kernel", |row: &HotLine| row.name.clone()),
        words("at", at),
        words("main stall", main),
    ];
    let width = page.width - 4;
    page.table_with_notes(&columns, &hot.lines, |row| Some(cut(row.text.as_ref()?.trim(), width)));
}
