//! The program's own timers and benchmarks, which get records as they arrive.

use kernscope_format::{Observed, Sink, WatchOutcome};

#[derive(Default)]
pub struct Watchers(Vec<Sink>);

/// Why a backend cannot be watched.
pub type Refusal = (WatchOutcome, String);

impl Watchers {
    pub fn add(&mut self, sink: Sink) {
        self.0.push(sink);
    }

    /// Says whether it was there.
    pub fn remove(&mut self, sink: Sink) -> bool {
        self.0.extract_if(.., |other| other.state == sink.state).count() > 0
    }

    #[inline]
    pub fn tell(&self, observe: impl FnOnce() -> Observed) {
        if !self.0.is_empty() {
            let observed = observe();
            self.0.iter().for_each(|sink| (sink.receive)(sink.state, &observed));
        }
    }

    /// Some work, of no known context, is missing.
    pub fn tell_of_loss(&self) {
        self.tell(Observed::default);
    }
}
