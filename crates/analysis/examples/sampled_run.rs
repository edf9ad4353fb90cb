//! sampled_run DIR SECONDS KERNELS MICROS loop|random: writes a made-up run with counter samples,
//! for timing its report. Each kernel is named after the percentage of time that it is active.

use kernscope_format::*;

const PERIOD: u64 = 500_000;
const PEAK: f64 = 4000.0;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [directory, seconds, kernels, micros, order] = &arguments[..] else {
        return Err("usage: sampled_run DIR SECONDS KERNELS MICROS loop|random".into());
    };
    let (seconds, kernels, micros): (u64, usize, f64) =
        (seconds.parse()?, kernels.parse()?, micros.parse()?);
    std::fs::create_dir(directory)?;
    let writer = |pid| {
        let mut writer = Writer::new(directory.into(), Identity { pid, ..Identity::default() });
        let device =
            Device { peak_bytes_per_second: Some((PEAK * 1e9) as u64), ..Device::default() };
        writer.note(Note::Device(device)).map(|()| writer)
    };
    let (mut program, mut sampler) = (writer(1)?, writer(2)?);
    sampler
        .note(Note::Sampling(Sampling { period: Nanos(PERIOD), counters: Counter::ALL.into() }))?;

    let (mut catalog, mut random) = (Catalog::default(), fastrand::Rng::with_seed(1));
    let new_kernel = |index| {
        let active = random.u8(..90);
        let name = catalog.name(format!("active_{active}_{index}").as_bytes());
        let rates =
            [0.95, f64::from(active) / 100.0, 0.0, 0.5, 0.6 * random.f64(), 0.3 * random.f64()];
        (
            catalog.op(Op { kind: OpKind::Kernel, name, ..Op::default() }),
            2e3 * micros * random.f64() + 1e3,
            rates,
        )
    };
    let kernels: Vec<_> = (0..kernels).map(new_kernel).collect();
    let queue = catalog.queue(Queue::default());
    let (mut work, mut samples) =
        (Batch { definitions: catalog.take_new(), ..Batch::default() }, Batch::default());
    let (mut now, mut period, mut sums) = (PERIOD, PERIOD, [0.0; Counter::COUNT]);
    for step in 0.. {
        let index =
            if order == "loop" { step % kernels.len() } else { random.usize(..kernels.len()) };
        let (op, nanos, rates) = kernels[index];
        let (duration, rates) = (
            (nanos * (0.99 + 0.02 * random.f64())) as u64,
            rates.map(|rate| rate * (0.98 + 0.04 * random.f64())),
        );
        work.work.push(Work {
            start: Time(now),
            duration: Nanos(duration),
            op,
            queue,
            ..Work::default()
        });
        loop {
            let overlap = (now + duration).min(period + PERIOD).saturating_sub(now.max(period));
            for ((sum, rate), counter) in sums.iter_mut().zip(rates).zip(Counter::ALL) {
                *sum += rate
                    * overlap as f64
                    * if counter.is_share() { 1.0 / PERIOD as f64 } else { PEAK };
            }
            if now + duration < period + PERIOD {
                break;
            }
            samples.samples.push(Sample::new(
                Time(period),
                Nanos(PERIOD),
                std::mem::take(&mut sums),
            ));
            period += PERIOD;
        }
        now += duration + 1000;
        let has_ended = now > seconds * 1_000_000_000;
        if has_ended || work.events() + samples.events() > 10_000 {
            program.write(&mut work).and_then(|()| sampler.write(&mut samples))?;
        }
        if has_ended {
            break;
        }
    }
    Ok(())
}
