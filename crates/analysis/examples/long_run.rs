//! long_run DIR KERNELS NAMES STREAMS: writes a made-up run, for timing its page. Each kernel has
//! a launch, and each turn through the names is a range.

use kernscope_format::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [directory, kernels, names, streams] = &arguments[..] else {
        return Err("usage: long_run DIR KERNELS NAMES STREAMS".into());
    };
    let (kernels, names, streams): (usize, usize, u32) =
        (kernels.parse()?, names.parse()?, streams.parse()?);
    std::fs::create_dir(directory)?;
    let mut writer = Writer::new(directory.into(), Identity { pid: 1, ..Identity::default() });
    let (mut catalog, mut random) = (Catalog::default(), fastrand::Rng::with_seed(1));
    let new_kernel = |index| {
        let functor = format!("functor_{index}_{:x}", random.u32(..));
        let symbol = format!("_Z18elementwise_kernelI{}{functor}EviT_", functor.len());
        let (name, grid) = (catalog.name(symbol.as_bytes()), [random.u64(1..5000), 1, 1]);
        let op = Op { kind: OpKind::Kernel, name, grid, block: [256, 1, 1], ..Op::default() };
        (catalog.op(op), 2e3 * 100f64.powf(random.f64().powi(2)))
    };
    let ops: Vec<_> = (0..names).map(new_kernel).collect();
    let queue = |stream| catalog.queue(Queue { stream, ..Queue::default() });
    let queues: Vec<_> = (0..streams).map(queue).collect();
    let (launch, turn) = (catalog.name(b"cudaLaunchKernel"), catalog.name(b"turn"));
    let (mut batch, mut now) =
        (Batch { definitions: catalog.take_new(), ..Batch::default() }, Time(0));
    for index in 0..kernels {
        let ((op, usual), correlation) = (ops[index % names], index as u32 + 1);
        let edge = |time, step| Edge { time, step, name: turn, ..Edge::default() };
        batch.edges.extend((index % names == 0).then(|| edge(now + Nanos(1), Step::Push)));
        let (start, duration) = (now + Nanos(random.u64(2..3000)), Nanos(random.u64(1000..2000)));
        let class = CallClass::Launch;
        batch.calls.push(Call { start, duration, name: launch, class, thread: 1, correlation });
        let (start, queue) = (start + duration, queues[random.usize(..queues.len())]);
        let duration = Nanos((usual * (1.0 + 0.2 * random.f64() * random.f64())) as u64);
        batch.work.push(Work { start, duration, op, queue, correlation, ..Work::default() });
        now = start + duration;
        let is_last = index + 1 == kernels;
        batch.edges.extend((is_last || (index + 1) % names == 0).then(|| edge(now, Step::Pop)));
        if is_last || batch.events() > 30_000 {
            batch.checkpoint = is_last.then(|| Checkpoint::now(now, 0, true));
            writer.write(&mut batch)?;
        }
    }
    Ok(())
}
