//! shaped_run DIR SHAPE SIZE: writes a made-up run that is large in one way alone. Each step is a
//! range around the launch of one kernel.

use kernscope_format::*;

const STEPS_PER_THREAD: u64 = 2000;
const STEPS_PER_PROCESS: u64 = 300;
const STEPS_PER_WRITE: usize = 5000;

struct Program {
    catalog: Catalog,
    batch: Batch,
    writer: Writer,
    random: fastrand::Rng,
    time: Time,
    launches: u32,
}

impl Program {
    fn new(directory: &str, pid: u32) -> Self {
        let identity = Identity { host: "node".into(), pid, ..Identity::default() };
        Self {
            catalog: Catalog::default(),
            batch: Batch::default(),
            writer: Writer::new(directory.into(), identity),
            random: fastrand::Rng::with_seed(pid.into()),
            time: Time(0),
            launches: 0,
        }
    }

    fn after(&mut self, most: u64) -> Time {
        self.time = self.time + Nanos(self.random.u64(most / 2..most));
        self.time
    }

    fn edge(&mut self, thread: u32, step: Step, name: &str) {
        let (time, name) = (self.after(100), self.catalog.name(name.as_bytes()));
        self.batch.edges.push(Edge { time, step, name, thread, ..Edge::default() });
    }

    /// Each thread has a stream of its own.
    fn step(&mut self, thread: u32, range: &str, kernel: u64) -> std::io::Result<()> {
        let symbol =
            format!("_ZN2at6native18elementwise_kernelILi{kernel}ENS0_7FunctorIfEEEEviT0_");
        let name = self.catalog.name(symbol.as_bytes());
        let op = self.catalog.op(Op { kind: OpKind::Kernel, name, ..Op::default() });
        let queue = self.catalog.queue(Queue { stream: thread, ..Queue::default() });
        self.launches += 1;
        self.edge(thread, Step::Push, range);
        let (start, class, correlation) = (self.after(1000), CallClass::Launch, self.launches);
        self.batch.calls.push(Call { start, class, thread, correlation, ..Call::default() });
        let (start, duration) = (self.after(8000), Nanos(self.random.u64(1000..4000)));
        self.batch.work.push(Work { start, duration, op, queue, correlation, ..Work::default() });
        self.edge(thread, Step::Pop, "");
        if self.batch.work.len() < STEPS_PER_WRITE { Ok(()) } else { self.write() }
    }

    fn window(&mut self, start: Time, coverage: Coverage, rest: u64) {
        let duration = self.after(rest) - start;
        self.batch.windows.push(Window { start, duration, coverage });
    }

    fn write(&mut self) -> std::io::Result<()> {
        self.batch.definitions = self.catalog.take_new();
        self.batch.checkpoint = Some(Checkpoint::now(self.time, 0, true));
        self.writer.write(&mut self.batch)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [directory, shape, size] = &arguments[..] else {
        return Err(
            "usage: shaped_run DIR kernels|threads|depth|ranges|processes|windows SIZE".into()
        );
    };
    let size: u64 = size.parse()?;
    std::fs::create_dir(directory)?;
    let mut program = Program::new(directory, 1);
    match shape.as_str() {
        "kernels" => (0..3 * size).try_for_each(|at| program.step(1, "step", at % size))?,
        "threads" => (0..STEPS_PER_THREAD * size)
            .try_for_each(|at| program.step(1 + (at % size) as u32, "step", at % 101))?,
        "ranges" => {
            (0..size).try_for_each(|at| program.step(1, &format!("step {at}"), at % 100))?
        }
        "depth" => {
            for at in 0..size {
                program.edge(1, Step::Push, &format!("level {at}"));
                program.step(1, "step", at % 100)?;
            }
            (0..size).for_each(|_| program.edge(1, Step::Pop, ""));
        }
        "processes" => {
            for pid in 1..=size as u32 {
                program = Program::new(directory, pid);
                (0..STEPS_PER_PROCESS).try_for_each(|at| program.step(1, "step", at % 20))?;
                program.write()?;
            }
        }
        "windows" => {
            for window in 0..size {
                let start = program.time;
                (0..3).try_for_each(|at| program.step(1, "step", (window + at) % 100))?;
                program.window(start, Coverage::Sample, 8000);
                program.window(program.time, Coverage::BetweenSamples, 600_000);
                program.launches += 57;
            }
        }
        _ => return Err(format!("there is no shape {shape:?}").into()),
    }
    Ok(program.write()?)
}
