//! The harness's own kernels: one empties the cache, and one spins.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::{CStr, CString};
use std::sync::{Arc, Mutex, OnceLock};

use kernscope_analysis::bench::DeviceFacts;
use kernscope_vendor::{cuda, hip, level_zero, opencl};

use crate::target::Place;
use crate::watch::lock;
use crate::{Api, Error};

const THREADS_PER_BLOCK: usize = 256;
const WORDS_PER_THREAD: usize = 2;
/// OpenCL GPUs may report their first-level cache, so they get more than any has of the last.
const LEAST_OPENCL_GPU_BYTES: u64 = 256 << 20;
/// HIP does not report the cache behind L2, of up to half this size.
const LEAST_HIP_BYTES: u64 = 512 << 20;
const UNKNOWN_CACHE_BYTES: u64 = 32 << 20;

const NOISE_WORDS: usize = 1 << 18;

const NAME: &CStr = c"kernscope_empty_cache";
/// Only a pair that gives this is written, so that the compiler must keep the reads.
const UNLIKELY: u64 = 0x6b65_726e_7363_6f70;

const OPENCL_SOURCE: &CStr = c"kernel void kernscope_empty_cache(global ulong2* scratch) {
    ulong2 pair = scratch[get_global_id(0)];
    if ((pair.x ^ pair.y) == 0x6b65726e73636f70) scratch[0] = pair;
}";

const HIP_SOURCE: &str = "extern \"C\" __attribute__((global)) void kernscope_empty_cache(long* scratch) {
    long* pair = scratch + 2 * (__builtin_amdgcn_workgroup_id_x() * 256L + __builtin_amdgcn_workitem_id_x());
    if ((pair[0] ^ pair[1]) == 0x6b65726e73636f70) scratch[0] = pair[1];
}";

/// Compiling it takes long, so each device's is kept.
fn hip_kernel(device: hip::Device) -> Result<hip::Function, Error> {
    static KERNELS: Mutex<BTreeMap<u32, hip::Function>> = Mutex::new(BTreeMap::new());
    Ok(match lock(&KERNELS).entry(device.ordinal) {
        Entry::Occupied(known) => *known.get(),
        Entry::Vacant(place) => *place.insert(device.build(HIP_SOURCE, [NAME])?[0]),
    })
}

fn cuda_kernels() -> Result<[cuda::Function; 2], Error> {
    static KERNELS: OnceLock<[cuda::Function; 2]> = OnceLock::new();
    if let Some(kernels) = KERNELS.get() {
        return Ok(*kernels);
    }
    let ptx = CString::new(include_str!("aids.ptx")).expect("PTX has no NUL");
    let kernels = cuda::Function::load(&ptx, [NAME, c"kernscope_spin"], false)?;
    Ok(*KERNELS.get_or_init(|| kernels))
}

/// Keeps one SM busy for so many of its cycles, on the default stream.
pub fn spin(context: cuda::Context, cycles: u64) -> Result<(), Error> {
    let [_, spin] = cuda_kernels()?;
    // SAFETY: the kernel takes one number.
    unsafe { spin.launch(context, 1, 1, &[cycles]) }.map_err(Error::from)
}

/// Reads a buffer of twice the cache's size.
pub enum Evictor {
    Cuda(cuda::Context, cuda::Buffer),
    Hip(hip::Function, hip::Buffer),
    LevelZero {
        kernel: level_zero::client::BoundKernel,
        words: usize,
    },
    OpenCl {
        queue: Arc<opencl::Queue>,
        kernel: opencl::Object,
        scratch: opencl::Object,
        words: usize,
    },
}

impl Evictor {
    /// `None` for the host.
    pub fn new(place: &Place, facts: Option<&DeviceFacts>) -> Result<Option<Self>, Error> {
        Self::of_size(place, 2 * cache_bytes(facts))
    }

    fn of_size(place: &Place, bytes: u64) -> Result<Option<Self>, Error> {
        let words_in =
            |bytes| (bytes as usize / 8).next_multiple_of(THREADS_PER_BLOCK * WORDS_PER_THREAD);
        let no_room = |error| {
            Error::Unavailable(format!(
                "cannot allocate the buffer that empties the cache ({error}); measure warm"
            ))
        };
        Ok(match place {
            Place::Host => None,
            Place::Cuda(context) => Some(Self::Cuda(
                *context,
                cuda::Buffer::allocate(*context, words_in(bytes)).map_err(no_room)?,
            )),
            Place::Hip(device) => {
                let scratch = hip::Buffer::allocate(*device, words_in(bytes.max(LEAST_HIP_BYTES)));
                Some(Self::Hip(hip_kernel(*device)?, scratch.map_err(no_room)?))
            }
            Place::LevelZero(device) => {
                let words =
                    words_in(bytes.min(device.facts()?.properties.most_allocation_bytes / 2));
                let code = (&crate::spirv::empty_cache(NAME, UNLIKELY)[..], NAME);
                let kernel = level_zero::client::BoundKernel::new(
                    device,
                    code,
                    THREADS_PER_BLOCK as u32,
                    words,
                )
                .map_err(no_room)?;
                // Intel's GPUs compress memory, so it is filled with noise.
                let mut noise = fastrand::Rng::with_seed(1);
                let part = Vec::from_iter((0..NOISE_WORDS).map(|_| noise.u64(..)));
                for at in (0..words).step_by(NOISE_WORDS) {
                    // SAFETY: it ends within the buffer.
                    unsafe { kernel.upload(at, &part[..NOISE_WORDS.min(words - at)])? };
                }
                Some(Self::LevelZero { kernel, words })
            }
            Place::OpenCl(queue) => {
                let least = if queue.device.is_gpu() { LEAST_OPENCL_GPU_BYTES } else { 0 };
                let most =
                    queue.device.number(opencl::CL_DEVICE_MAX_MEM_ALLOC_SIZE).unwrap_or(u64::MAX);
                let words = words_in(bytes.max(least).min(most / 2));
                let [kernel] = queue.build(OPENCL_SOURCE, [NAME])?;
                let scratch = queue.allocate(words).map_err(no_room)?;
                queue.fill(&scratch, 1, words).and_then(|()| queue.finish()).map_err(no_room)?;
                Some(Self::OpenCl { queue: queue.clone(), kernel, scratch, words })
            }
        })
    }

    pub fn launch(&self) -> Result<(), Error> {
        // SAFETY: each kernel takes one buffer, and is given one thread for each two of its words.
        Ok(unsafe {
            match self {
                Self::Cuda(context, scratch) => {
                    let ([evict, _], blocks) =
                        (cuda_kernels()?, scratch.words / WORDS_PER_THREAD / THREADS_PER_BLOCK);
                    evict.launch(
                        *context,
                        blocks as u32,
                        THREADS_PER_BLOCK as u32,
                        &[scratch.address],
                    )
                }
                Self::Hip(evict, scratch) => {
                    let blocks = scratch.words / WORDS_PER_THREAD / THREADS_PER_BLOCK;
                    evict.launch(blocks as u32, THREADS_PER_BLOCK as u32, &[scratch.address])
                }
                Self::LevelZero { kernel, words } => {
                    kernel.run((words / WORDS_PER_THREAD / THREADS_PER_BLOCK) as u32)
                }
                Self::OpenCl { queue, kernel, scratch, words } => {
                    queue.launch(kernel, words / WORDS_PER_THREAD, &[scratch.argument()])
                }
            }
        }?)
    }
}

fn cache_bytes(facts: Option<&DeviceFacts>) -> u64 {
    facts.and_then(|facts| facts.l2_bytes).unwrap_or(UNKNOWN_CACHE_BYTES)
}

/// A kernel with known memory traffic, for `kernscope doctor`.
#[doc(hidden)]
pub struct MemoryReader(Place, Evictor);

impl MemoryReader {
    pub const KERNEL: &str = "kernscope_empty_cache";

    pub fn new(api: Api, index: u32) -> Result<Self, Error> {
        let place = Place::at(api, index)?;
        let facts = place.facts()?;
        // Only a GPU's traffic is counted, and a CPU takes long over a large buffer.
        let is_gpu = facts.as_ref().is_some_and(|facts| facts.is_gpu);
        let bytes = if is_gpu {
            (8 * cache_bytes(facts.as_ref())).max(LEAST_OPENCL_GPU_BYTES)
        } else {
            1 << 20
        };
        let evictor = Evictor::of_size(&place, bytes)?;
        Ok(Self(place, evictor.ok_or(Error::Unavailable("there is no device".into()))?))
    }

    pub fn bytes(&self) -> usize {
        8 * match &self.1 {
            Evictor::Cuda(_, scratch) => scratch.words,
            Evictor::Hip(_, scratch) => scratch.words,
            Evictor::LevelZero { words, .. } | Evictor::OpenCl { words, .. } => *words,
        }
    }

    /// Launches it so many times, and waits.
    pub fn run(&self, launches: u64) -> Result<(), Error> {
        (0..launches).try_for_each(|_| self.1.launch())?;
        self.0.finish()
    }
}
