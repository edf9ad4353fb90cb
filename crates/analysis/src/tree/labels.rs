//! The Kokkos labels that stand for kernels' symbols.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use kernscope_format::Nanos;

use crate::names::{printable, shortened, text};

#[derive(Default)]
pub struct Labels<'run> {
    /// Each symbol's time under each label.
    times: HashMap<&'run [u8], BTreeMap<&'run [u8], Nanos>>,
    /// The symbols that were ever launched under none.
    pub(super) unlabelled: HashSet<&'run [u8]>,
}

impl<'run> Labels<'run> {
    pub fn add(&mut self, symbol: &'run [u8], range: &'run [u8], time: Nanos) {
        *self.times.entry(symbol).or_default().entry(bare(range)).or_default() += time;
    }

    /// By their time, the longest first.
    pub fn of(&self, symbol: &[u8]) -> Vec<String> {
        let mut all: Vec<_> = self.times.get(symbol).into_iter().flatten().collect();
        all.sort_by_key(|&(_, &time)| std::cmp::Reverse(time));
        all.into_iter().map(|(label, _)| text(label)).collect()
    }

    /// For the symbols that were only ever launched under labels. They are distinct.
    pub fn names(&self, width: usize) -> HashMap<&'run [u8], String> {
        let mut symbols: Vec<_> =
            self.times.iter().filter(|(symbol, _)| !self.unlabelled.contains(*symbol)).collect();
        symbols.sort_by_cached_key(|&(symbol, all)| {
            (std::cmp::Reverse(all.values().copied().sum::<Nanos>()), symbol)
        });
        let mut uses = HashMap::<String, u32>::default();
        let name = |(&symbol, _)| {
            let labels = self.of(symbol);
            let more =
                if labels.len() > 1 { format!(" +{}", labels.len() - 1) } else { String::new() };
            let name = format!("{}{more}", printable(&labels[0]));
            let uses = uses.entry(shortened(&name, width).into()).or_default();
            *uses += 1;
            let number = if *uses > 1 { format!(" #{uses}") } else { String::new() };
            (symbol, format!("{}{number}", shortened(&name, width.saturating_sub(number.len()))))
        };
        symbols.into_iter().map(name).collect()
    }
}

/// `Kokkos::parallel_for axpy (Cuda Instance 1)` is `axpy`.
pub fn bare(range: &[u8]) -> &[u8] {
    let from = range.iter().position(|&byte| byte == b' ').map_or(0, |at| at + 1);
    let to = range.windows(2).rposition(|pair| pair == b" (").unwrap_or(range.len());
    range.get(from..to).unwrap_or(range)
}
