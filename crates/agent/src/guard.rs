//! Keeps the agent's own faults away from the program.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_format::NoticeKind;

use crate::recorder::Recorder;

/// Stands at every entry from C. One panic turns its backend off for good.
pub struct Guard {
    backend: &'static str,
    failed: AtomicBool,
}

impl Guard {
    pub const fn new(backend: &'static str) -> Self {
        Self { backend, failed: AtomicBool::new(false) }
    }

    #[inline]
    pub fn run<T>(&self, body: impl FnOnce() -> T) -> Option<T> {
        if self.failed.load(Relaxed) {
            return None;
        }
        catch_unwind(AssertUnwindSafe(body)).map_err(|panic| self.fail(&*panic)).ok()
    }

    #[cold]
    fn fail(&self, panic: &dyn std::any::Any) {
        self.failed.store(true, Relaxed);
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        if let Some(recorder) = Recorder::existing() {
            let message =
                format!("Recording of {} stopped on a fault in kernscope: {cause}.", self.backend);
            let mut log = recorder.log();
            log.notice(NoticeKind::AgentFailed, message);
            log.watchers.tell_of_loss();
        }
    }
}

/// This library has its own copy of the standard library, so the program's hook is untouched.
pub fn silence_panics() {
    std::panic::set_hook(Box::new(|_| {}));
}

#[cfg(test)]
mod tests {
    use super::Guard;

    #[test]
    fn a_panic_is_caught_and_turns_the_backend_off() {
        let guard = Guard::new("test");
        assert_eq!(guard.run(|| 1), Some(1));
        assert_eq!(guard.run(|| -> i32 { panic!("fault") }), None);
        assert_eq!(guard.run(|| 1), None);
    }
}
