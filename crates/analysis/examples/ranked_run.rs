//! ranked_run DIR RANKS EVENTS: writes a made-up job, for timing its report. Each range holds one
//! launch of one kernel, and those count as three events.

use kernscope_format::*;

const LABELS: usize = 200;
const KERNELS_PER_REGION: usize = 10;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [directory, ranks, events] = &arguments[..] else {
        return Err("usage: ranked_run DIR RANKS EVENTS".into());
    };
    let (ranks, events): (u32, usize) = (ranks.parse()?, events.parse()?);
    std::fs::create_dir(directory)?;
    let mut random = fastrand::Rng::with_seed(1);
    for rank in 0..ranks {
        let (mut catalog, mut batch, mut time) = (Catalog::default(), Batch::default(), Time(0));
        let queue = catalog.queue(Queue { device: DeviceId(rank % 8), ..Queue::default() });
        for index in 0..events.div_ceil(3) {
            let mut next = |most| {
                time = time + Nanos(random.u64(most / 2..most));
                time
            };
            let (label, correlation) = (index % LABELS, index as u32 + 1);
            let mut edge = |time, step, key, name| {
                batch.edges.push(Edge { time, step, key, name, ..Edge::default() })
            };
            if index % KERNELS_PER_REGION == 0 {
                let region =
                    catalog.name(format!("region {}", label / KERNELS_PER_REGION).as_bytes());
                (index > 0).then(|| edge(next(100), Step::Pop, 0, NameId(0)));
                edge(next(100), Step::Push, 0, region);
            }
            let name = catalog.name(format!("kernel {label}").as_bytes());
            edge(next(100), Step::Push, 1, name);
            let (start, class) = (next(1000), CallClass::Launch);
            edge(next(8000), Step::Pop, 1, NameId(0));
            batch.calls.push(Call { start, class, correlation, ..Call::default() });
            let op = catalog.op(Op { kind: OpKind::Kernel, name, ..Op::default() });
            let (start, duration) = (start + Nanos(9000), Nanos(random.u64(1000..4000)));
            batch.work.push(Work { start, duration, op, queue, correlation, ..Work::default() });
        }
        batch.edges.push(Edge { time: time + Nanos(1), step: Step::Pop, ..Edge::default() });
        batch.definitions = catalog.take_new();
        batch.checkpoint = Some(Checkpoint::now(time, 0, true));
        let host = format!("node{}", rank / 8);
        let identity = Identity {
            host,
            pid: rank % 8 + 1,
            rank: Some(rank),
            ranks: Some(ranks),
            ..Identity::default()
        };
        Writer::new(directory.into(), identity).write(&mut batch)?;
    }
    Ok(())
}
