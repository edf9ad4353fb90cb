//! `cargo bench -p kernscope-examples --bench cuda -- -b copy -a "N[pow2]=[16:26:2]"`

use std::process::ExitCode;
use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaStream, DeviceRepr, LaunchConfig, PushKernelArg, ValidAsZeroBits,
};
use kernscope::{
    Bench, Case, Failure, KernelTimer, Subject, Suite, Timing, describe_comparison, types,
};

const SOURCE: &str = r#"
extern "C" __global__ void copy(const T* from, T* to, size_t count) {
  size_t index = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
  if (index < count) to[index] = from[index];
}
extern "C" __global__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}"#;

/// Compiles the source with `T` standing for a type of this size.
fn load(case: &Case, name: &str, size: usize) -> Result<(Arc<CudaStream>, CudaFunction), Failure> {
    let context = CudaContext::new(case.device.map_or(0, |device| device.facts.index as usize))?;
    let source = format!("struct alignas({size}) T {{ char bytes[{size}]; }};{SOURCE}");
    let module = context.load_module(cudarc::nvrtc::compile_ptx(source)?)?;
    Ok((context.new_stream()?, module.load_function(name)?))
}

fn copy<T: DeviceRepr + ValidAsZeroBits + From<u8> + PartialEq + Clone>(
    case: &mut Case,
) -> Result<(), Failure> {
    let count: usize = case.int("N");
    let (stream, kernel) = load(case, "copy", size_of::<T>())?;
    let values: Vec<T> = (0..count).map(|index| T::from(index as u8)).collect();
    let (from, to) = (stream.clone_htod(&values)?, stream.alloc_zeros::<T>(count)?);
    let shape = LaunchConfig::for_num_elems(count.try_into()?);
    // SAFETY: these are the kernel's arguments, and both buffers hold `count` values.
    let launch =
        || unsafe { stream.launch_builder(&kernel).arg(&from).arg(&to).arg(&count).launch(shape) };
    let check = || -> Result<(), Failure> {
        if stream.clone_dtoh(&to)? == values { Ok(()) } else { Err("the copy differs".into()) }
    };
    let subject = Subject::new(launch).check(check).elements(count as u64);
    Ok(case.run(subject.bytes(2 * size_of_val(&values[..]) as u64))?)
}

/// Four kernels, launched one by one or as a graph. Their span shows the gaps between them.
fn chain(case: &mut Case) -> Result<(), Failure> {
    let (stream, kernel) = load(case, "spin", 1)?;
    let subject = Subject::new(|| (0..4).try_for_each(|_| spin(&stream, &kernel, 2000)));
    Ok(match &*case.text("Launch") {
        // SAFETY: the body launches on that stream, and uses no memory.
        "graph" => case.run(unsafe { subject.as_graph(stream.cu_stream().cast()) }),
        _ => case.run(subject),
    }?)
}

/// A comparison and a timer need no suite; this one only lends them its device.
fn tools(case: &mut Case) -> Result<(), Failure> {
    let (stream, kernel) = load(case, "spin", 1)?;
    let [old, new] = [20_400, 20_000].map(|cycles| {
        let (stream, kernel) = (&stream, &kernel);
        move || spin(stream, kernel, cycles)
    });
    eprintln!("{}", describe_comparison(&Bench::default().compare(old, new)?));

    let mut timer = KernelTimer::new(Timing::KernelDuration, &case.bench.target)?;
    timer.start()?;
    (0..100).try_for_each(|_| new())?;
    timer.stop()?;
    eprintln!("100 launches: {}", timer.read()?.time);
    Ok(case.run(new)?)
}

fn spin(stream: &CudaStream, kernel: &CudaFunction, cycles: i64) -> Result<(), Failure> {
    let one_warp = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (32, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: that is the kernel's one argument.
    unsafe { stream.launch_builder(kernel).arg(&cycles).launch(one_warp)? };
    Ok(())
}

fn main() -> ExitCode {
    let mut suite = Suite::cuda();
    suite.add_typed("copy", types!(copy: T = [f32, f64])).pow2_axis("N", [18, 22]);
    suite.add("chain", chain).axis("Launch", ["eager", "graph"]);
    suite.add("tools", tools);
    suite.main()
}
