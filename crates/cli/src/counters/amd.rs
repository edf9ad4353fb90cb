//! AMD's counters, which count on until they are asked. So a thread asks on a period.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use kernscope_format::{Counter, Device, Nanos, Sample, Sampling, Time};
use kernscope_vendor::Error;
use kernscope_vendor::rocm::counting::{Counting, Meter, Totals};
use kernscope_vendor::rocm::{self, Sdk};

use super::sampler::{Gpu, Sampler, Vendor};

fn explained(error: Error) -> anyhow::Error {
    anyhow!(rocm::with_fix(&error))
}

/// None if rocprofiler-sdk is not installed.
pub fn gpus() -> Result<Vec<Gpu>> {
    // SAFETY: the path has the library's name, or the user gave it as that.
    let meters = rocm::locate(None).map(|library| unsafe { Meter::all(&library) });
    let gpu = |(ordinal, meter): (u32, Meter)| {
        let rocm::Gpu { name, address, peak_bytes_per_second, .. } = meter.gpu.clone();
        let device =
            Device { name, key: address.to_string(), peak_bytes_per_second, ..Device::default() };
        Gpu { ordinal, device, has_others: false, vendor: Vendor::Amd(meter) }
    };
    Ok((0..).zip(meters.transpose().map_err(explained)?.unwrap_or_default()).map(gpu).collect())
}

/// Fails if no GPU can sample program counters. `None` if there is none of AMD's.
pub fn check_pc_sampling() -> Option<Result<()>> {
    // SAFETY: as above.
    let sdk = unsafe { Sdk::load(&rocm::locate(None)?) }.ok()?;
    let gpus = sdk.gpus().ok()?.into_iter().filter(|gpu| gpu.is_visible);
    let outcomes = gpus.map(|gpu| {
        let choices = sdk.sampling_choices(&gpu).map(drop);
        choices.map_err(|error| anyhow!("{}: {}", gpu.name, explained(error)))
    });
    outcomes.reduce(Result::or)
}

pub struct Polled {
    sampling: Sampling,
    /// When each reading was made, with its sample if it gave one.
    readings: Receiver<Result<(Time, Option<Sample>), Error>>,
    /// The thread ends when the sender is dropped.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
    until: Time,
}

impl Polled {
    pub fn start(meter: &Meter, period: Nanos) -> Result<Self> {
        let mut counting = meter.start().map_err(explained)?;
        let counters: Vec<_> =
            Counter::ALL.into_iter().filter(|&it| counting.has()[it as usize]).collect();
        ensure!(!counters.is_empty(), "it has none of the counters that kernscope reads.");
        // The first reading also finds how many records there are, and so is slow.
        let mut last = read(&mut counting).and_then(|_| read(&mut counting)).map_err(explained)?;
        let ((sender, readings), (running, stopped)) = (channel(), channel::<()>());
        let thread = thread::Builder::new().spawn(move || {
            let rest = |since: Time| Duration::from_nanos((since + period - Time::now()).0);
            let (mut asked, mut pace) = (last.0, Pace::default());
            while stopped.recv_timeout(rest(asked)) == Err(RecvTimeoutError::Timeout) {
                let reading = match read(&mut counting) {
                    Ok(reading) => reading,
                    Err(error) => return drop(sender.send(Err(error))),
                };
                asked = reading.0;
                if pace.is_held_up(Time::now() - asked, period) {
                    continue;
                }
                let (start, before) = std::mem::replace(&mut last, reading);
                let values = counting.between(before, last.1);
                let sample = values.map(|values| Sample::new(start, last.0 - start, values));
                let _ = sender.send(Ok((last.0, sample)));
            }
        })?;
        Ok(Self {
            sampling: Sampling { period, counters },
            readings,
            thread: Some((running, thread)),
            until: Time(0),
        })
    }
}

/// The GPU reads them at some moment within the call. The fit of the clocks finds the usual one.
fn read(counting: &mut Counting) -> Result<(Time, Totals), Error> {
    let asked = Time::now();
    counting.read().map(|totals| (asked, totals))
}

/// How long the latest readings took.
#[derive(Default)]
struct Pace(VecDeque<Nanos>);

impl Pace {
    const REMEMBERED: usize = 8;

    /// Nothing says when such a reading was made. Its counts are left to the next sample.
    fn is_held_up(&mut self, took: Nanos, period: Nanos) -> bool {
        self.0.truncate(Self::REMEMBERED - 1);
        self.0.push_front(took);
        self.0.iter().any(|&other| took > other + other + Nanos(period.0 / 10))
    }
}

impl Sampler for Polled {
    fn sampling(&self) -> Sampling {
        self.sampling.clone()
    }

    fn take(&mut self) -> Result<Vec<Sample>> {
        let readings: Vec<_> =
            self.readings.try_iter().collect::<Result<_, _>>().map_err(explained)?;
        self.until = readings.last().map_or(self.until, |&(time, _)| time);
        Ok(readings.into_iter().filter_map(|(_, sample)| sample).collect())
    }

    fn until(&self) -> Time {
        self.until
    }

    fn stop(&mut self) {
        if let Some((running, thread)) = self.thread.take() {
            drop(running);
            let _ = thread.join();
        }
    }
}

impl Drop for Polled {
    fn drop(&mut self) {
        self.stop();
    }
}
