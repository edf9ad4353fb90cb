//! `cargo bench -p kernscope-examples --bench opencl -- -a "N[pow2]=[12:20:4]"`

use std::any::type_name;
use std::process::ExitCode;
use std::ptr::null_mut;

use kernscope::{Case, Failure, Subject, Suite, Target, types};
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

const SOURCE: &str = "
typedef uchar u8; typedef int i32; typedef float f32;
kernel void convert(global const In* from, global Out* to) { to[get_global_id(0)] = from[get_global_id(0)]; }";

fn convert<In: From<u8> + Copy, Out: From<u8> + Copy + PartialEq>(
    case: &mut Case,
) -> Result<(), Failure> {
    let count: usize = case.int("N");
    let device = Device::new(case.device.and_then(|device| device.opencl_id()).ok_or("no device")?);
    if count.saturating_mul(size_of::<Out>()) as u64 > device.max_mem_alloc_size()? {
        case.skip("the buffers do not fit");
        return Ok(());
    }
    let context = Context::from_device(&device)?;
    let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)?;
    let options = format!("-DIn={} -DOut={}", type_name::<In>(), type_name::<Out>());
    let kernel = Kernel::create(
        &Program::create_and_build_from_source(&context, SOURCE, &options)?,
        "convert",
    )?;

    // SAFETY: the queue is alive, both buffers hold `count` values, and the transfers block.
    unsafe {
        case.bench.target = Target::opencl(queue.get())?;
        let mut from = Buffer::<In>::create(&context, CL_MEM_READ_WRITE, count, null_mut())?;
        let to = Buffer::<Out>::create(&context, CL_MEM_READ_WRITE, count, null_mut())?;
        queue.enqueue_write_buffer(&mut from, CL_BLOCKING, 0, &vec![In::from(7); count], &[])?;
        let launch = || {
            ExecuteKernel::new(&kernel)
                .set_arg(&from)
                .set_arg(&to)
                .set_global_work_size(count)
                .enqueue_nd_range(&queue)
        };
        let check = || -> Result<(), Failure> {
            let mut values = vec![Out::from(0); count];
            queue.enqueue_read_buffer(&to, CL_BLOCKING, 0, &mut values, &[])?;
            if values == vec![Out::from(7); count] { Ok(()) } else { Err("wrong values".into()) }
        };
        let bytes = count * (size_of::<In>() + size_of::<Out>());
        Ok(case.run(Subject::new(launch).check(check).elements(count as u64).bytes(bytes as u64))?)
    }
}

fn main() -> ExitCode {
    let mut suite = Suite::opencl();
    suite
        .add_typed("convert", types!(convert: In = [u8, i32], Out = [i32, f32]))
        .pow2_axis("N", [16, 20]);
    suite.main()
}
