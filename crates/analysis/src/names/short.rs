//! Short names that are distinct within a set of kernels.
//!
//! A template that is too long keeps its rarest argument, which is usually the operation it was
//! instantiated for. Names that still collide gain, in brackets, the words that set them apart.

use foldhash::{HashMap, HashSet};
use unicode_width::UnicodeWidthStr;

use super::demangle::{demangled, is_in_word, plain_name};
use super::text::shortened;
use crate::parallel;

const NAMES_FOR_A_THREAD: usize = 200;
const MOST_MARKS: usize = 3;
const MARK_WIDTH: usize = 12;
/// A template's own name yields room to its argument down to this.
const LEAST_BASE_WIDTH: usize = 16;
const BUILT_IN: [&str; 12] = [
    "bool", "char", "const", "double", "false", "float", "int", "long", "short", "true",
    "unsigned", "void",
];

/// Words within the names of the adapters that PyTorch, CUB and Kokkos wrap operations in.
const ADAPTERS: [&str; 14] = [
    "UnaryFunctor",
    "BinaryFunctor",
    "OffsetCalculator",
    "Cast",
    "func_wrapper",
    "ReduceOp",
    "gpu_kernel_impl",
    "array",
    "OpaqueType",
    "Metadata",
    "Policy",
    "policy",
    "ParallelFor",
    "ParallelReduce",
];
/// Words within the names of templates that run any operation, and so say little by themselves.
const LAUNCHERS: [&str; 5] = ["elementwise", "apply", "launch", "for_each", "parallel"];
/// Words that a kernel's name can lose without loss.
const FILLERS: [&str; 4] = ["_kernel", "Kernel", "_cuda", "_impl"];

pub struct ShortNames<'a>(HashMap<&'a [u8], String>);

struct Name<'a> {
    symbol: &'a [u8],
    plain: String,
    /// Absent if it is no template, and empty if the template's own name says enough.
    telling_argument: Option<String>,
    marks: Vec<String>,
    short: String,
}

impl<'a> ShortNames<'a> {
    pub fn new(symbols: impl Iterator<Item = &'a [u8]>, width: usize) -> Self {
        let mut symbols: Vec<_> = symbols.collect();
        symbols.sort_unstable();
        symbols.dedup();
        let plain = parallel::map(&symbols, NAMES_FOR_A_THREAD, |symbol| plain_name(symbol));
        let mut uses = HashMap::<&str, usize>::default();
        for word in plain.iter().flat_map(|plain| arguments(plain).collect::<HashSet<_>>()) {
            *uses.entry(word).or_default() += 1;
        }
        let mut instances = HashMap::<&str, usize>::default();
        for (base, _) in plain.iter().filter_map(|plain| plain.split_once('<')) {
            *instances.entry(base).or_default() += 1;
        }
        let name = |(symbol, plain): (&'a [u8], &String)| {
            let base =
                plain.split_once('<').map(|(base, _)| base).filter(|_| symbol.starts_with(b"_Z"));
            let telling_argument = base.map(|base| {
                let says_enough = instances[base] == 1
                    && base.len() >= LEAST_BASE_WIDTH
                    && !has_any(base, &LAUNCHERS);
                let rank = |word: &&str| {
                    (has_any(word, &ADAPTERS), uses[word], std::cmp::Reverse(word.len()))
                };
                arguments(plain)
                    .min_by_key(rank)
                    .filter(|_| !says_enough)
                    .unwrap_or_default()
                    .into()
            });
            let mut name = Name {
                symbol,
                plain: plain.clone(),
                telling_argument,
                marks: Vec::new(),
                short: String::new(),
            };
            name.fit(width, "");
            name
        };
        let mut names: Vec<_> = symbols.into_iter().zip(&plain).map(name).collect();

        for _ in 0..MOST_MARKS {
            names.sort_by(|a, b| a.short.cmp(&b.short));
            let collisions =
                names.chunk_by_mut(|a, b| a.short == b.short).filter(|same| same.len() > 1);
            collisions.for_each(|same| mark_apart(same, width));
        }
        let mut taken = HashSet::default();
        let mut repeats = HashMap::<String, usize>::default();
        for name in &mut names {
            let wanted = name.short.clone();
            while !taken.insert(name.short.clone()) {
                let repeat =
                    repeats.entry(wanted.clone()).and_modify(|count| *count += 1).or_insert(2);
                name.fit(width, &format!(" #{repeat}"));
            }
        }
        Self(names.into_iter().map(|name| (name.symbol, name.short)).collect())
    }

    /// `symbol` must be one of the set.
    pub fn get(&self, symbol: &[u8]) -> &str {
        &self.0[symbol]
    }
}

impl Name<'_> {
    fn fit(&mut self, width: usize, number: &str) {
        let marks = if self.marks.is_empty() {
            String::new()
        } else {
            format!(" [{}]", self.marks.join(","))
        };
        let ending = format!("{}{number}", shortened(&marks, width / 2));
        let room = width.saturating_sub(ending.width());
        let body = match (self.plain.split_once('<'), &self.telling_argument) {
            (Some((base, _)), Some(argument))
                if self.plain.width() > room && room > LEAST_BASE_WIDTH =>
            {
                let room = room - "<…>".width();
                let fits = base.width() + argument.width() <= room;
                let [base, argument] = [base, argument]
                    .map(|word| if fits { word.into() } else { without_fillers(word) });
                let base_room =
                    room.saturating_sub(argument.width()).max(LEAST_BASE_WIDTH.min(room / 3));
                let base = start_of(&base, base_room);
                format!("{base}<{}…>", shortened(&argument, room - base.width()))
            }
            _ => shortened(&self.plain, room).into_owned(),
        };
        self.short = body + &ending;
    }
}

fn has_any(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| name.contains(word))
}

fn without_fillers(name: &str) -> String {
    let lean = FILLERS.iter().fold(name.to_owned(), |name, filler| name.replace(filler, ""));
    if lean.len() < 4 { name.into() } else { lean }
}
fn start_of(base: &str, width: usize) -> String {
    match base.is_ascii() && base.len() > width {
        true => format!("{}…", &base[..width - 1]),
        false => shortened(base, width).into_owned(),
    }
}

fn is_telling(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

fn arguments(plain: &str) -> impl Iterator<Item = &str> {
    let arguments = plain.split_once('<').map_or("", |(_, arguments)| arguments);
    arguments.split(|c| !is_in_word(c)).filter(|word| is_telling(word) && !BUILT_IN.contains(word))
}

/// Marks each name with a word that few of the others have, or else with its first difference.
fn mark_apart(same: &mut [Name], width: usize) {
    let whole = parallel::map(&*same, NAMES_FOR_A_THREAD, |name| demangled(name.symbol));
    let split =
        |whole| str::split(whole, |c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let words: Vec<Vec<_>> = whole.iter().map(|whole| split(whole).collect()).collect();
    let mut uses = HashMap::<&str, usize>::default();
    for word in words.iter().flat_map(|words| words.iter().collect::<HashSet<_>>()) {
        *uses.entry(word).or_default() += 1;
    }
    let agree_at = |at| words.iter().all(|own| own.get(at) == words[0].get(at));
    let first_difference = (0..words[0].len()).find(|&at| !agree_at(at)).unwrap_or(words[0].len());
    for (name, own) in same.iter_mut().zip(&words) {
        let unmarked = |word: &&&str| !name.marks.iter().any(|mark| mark == **word);
        let rare = own.iter().filter(|word| uses[**word] < words.len()).filter(unmarked);
        let rarest =
            rare.min_by_key(|word| (!is_telling(word), !name.plain.contains(**word), uses[**word]));
        if let Some(word) = rarest.or(own.get(first_difference)) {
            name.marks.push(shortened(word, MARK_WIDTH).into_owned());
            name.fit(width, "");
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn short<const N: usize>(symbols: [&str; N], width: usize) -> [String; N] {
        let names = ShortNames::new(symbols.iter().map(|symbol| symbol.as_bytes()), width);
        symbols.map(|symbol| names.get(symbol.as_bytes()).to_owned())
    }

    #[test]
    fn namespaces_and_parameters_go() {
        assert_eq!(
            short(["_Z4copyILi1024EEvPK6float4PS0_", "_ZN2ns4tickEPi", "a::b(c)"], 40),
            ["copy<1024>", "tick", "a::b(c)"]
        );
    }

    #[test]
    fn overloads_and_namesakes_say_how_they_differ() {
        assert_eq!(short(["_Z1fi", "_Z1ff"], 40), ["f [int]", "f [float]"]);
        assert_eq!(short(["_ZN1a1kEv", "_ZN1b1kEv"], 40), ["k [a]", "k [b]"]);
    }

    #[test]
    fn a_long_template_keeps_its_operation() {
        let [add, fill] = short(
            [
                "_ZN2at6native29vectorized_elementwise_kernelILi8ENS0_15CUDAFunctor_addIN3c108BFloat16EEESt5arrayIPcLm3EEEEviT0_T1_",
                "_ZN2at6native29vectorized_elementwise_kernelILi8ENS0_11FillFunctorIN3c108BFloat16EEESt5arrayIPcLm1EEEEviT0_T1_",
            ],
            40,
        );
        assert_eq!(add, "vectorized_elementwise<CUDAFunctor_add…>");
        assert_eq!(fill, "vectorized_elementwise<FillFunctor…>");
    }

    #[test]
    fn a_difference_in_the_part_cut_out_is_brought_back() {
        let names = ["128x64", "256x64"].map(|tile| format!("{0}_{tile}_{0}", "gemm_".repeat(20)));
        let [first, second] = short([&names[0], &names[1]], 40);
        assert!(first.ends_with(" [128x64]") && second.ends_with(" [256x64]"), "{first} {second}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_names_come_out_short_distinct_and_inert(
            stem in prop_oneof![
                prop::collection::vec(any::<u8>(), 0..200),
                "(_ZN2ab[1-9]?)?[ab<>#2 界\u{1b}\u{202e}]{0,90}".prop_map(String::into_bytes),
            ],
            edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..40),
            width in 20..100usize,
        ) {
            let edited = |(at, byte): &(prop::sample::Index, u8)| {
                let (head, tail) = stem.split_at(at.index(stem.len() + 1));
                [head, &[*byte], tail].concat()
            };
            let symbols: HashSet<_> = edits.iter().map(edited).collect();
            let names = ShortNames::new(symbols.iter().map(Vec::as_slice), width);
            let shown: HashSet<_> = symbols.iter().map(|symbol| names.get(symbol)).collect();
            prop_assert_eq!(shown.len(), symbols.len());
            for name in shown {
                prop_assert!(name.width() <= width && !name.contains(char::is_control), "{name:?}");
            }
        }
    }
}
