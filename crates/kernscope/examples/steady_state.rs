//! Leaves its warm-up out of the profile. Run it under `kernscope run`, with an OpenCL device.

use kernscope::Agent;
use kernscope_vendor::opencl::{Device, Queue};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let queue = Queue::new(Device::at(0)?)?;
    let [step] =
        queue.build(c"kernel void step_once(global ulong* n) { ++*n; }", [c"step_once"])?;
    let agent = Agent::attach()?;

    agent.set_recording(false);
    let counter = queue.upload(&[0])?;
    let steps = |count| {
        // SAFETY: the kernel takes one buffer, and stays within it.
        (0..count).try_for_each(|_| unsafe { queue.launch(&step, 1, &[counter.argument()]) })?;
        queue.download(&counter, 1)
    };
    steps(3)?;

    agent.set_recording(true);
    steps(5)?;
    println!("flushed: {}", agent.flush());
    Ok(())
}
