//! Memory from `cuMemCreate`, which CUPTI's allocation records leave out.
//!
//! PyTorch's expandable segments and NCCL allocate this way. A block is freed when its handle is
//! released and its last mapping is gone, in either order.

use std::collections::BTreeMap;
use std::ffi::c_void;

use foldhash::HashMap;
use kernscope_format::MemoryChange;
use kernscope_vendor::cuda::parameters::{
    LocationType, MemCreate, MemMap, MemRelease, MemRetain, MemUnmap,
};

/// No address has this bit, so it keeps blocks apart from ordinary allocations.
const BLOCK_TAG: u64 = 1 << 63;

#[derive(Default)]
pub struct VirtualMemory {
    created: u64,
    /// The driver may reuse a released handle while its block is still mapped.
    handles: HashMap<u64, u64>,
    mappings: BTreeMap<u64, u64>,
    blocks: HashMap<u64, Block>,
}

struct Block {
    device: u32,
    bytes: u64,
    references: u32,
}

impl VirtualMemory {
    /// Passes each change to `report`, with its device's ordinal, its block's id and its size.
    ///
    /// # Safety
    /// `parameters` must be those of a successful call of `function`.
    pub unsafe fn after_call(
        &mut self,
        function: &str,
        parameters: *const c_void,
        mut report: impl FnMut(MemoryChange, u32, u64, u64),
    ) -> Option<()> {
        // SAFETY: the caller vouches for the parameters.
        unsafe {
            match function {
                "cuMemCreate" => {
                    let &MemCreate { handle, bytes, properties } = &*parameters.cast();
                    self.handles.remove(&*handle);
                    ((*properties).location_type == LocationType::DEVICE).then_some(())?;
                    self.created += 1;
                    let (id, device) = (BLOCK_TAG | self.created, (*properties).location);
                    self.handles.insert(*handle, id);
                    self.blocks.insert(id, Block { device, bytes, references: 1 });
                    report(MemoryChange::Allocated, device, id, bytes);
                }
                "cuMemRetainAllocationHandle" => {
                    _ = self.retain(*(*parameters.cast::<MemRetain>()).handle)
                }
                "cuMemMap" => {
                    let map: &MemMap = &*parameters.cast();
                    let id = self.retain(map.handle)?;
                    self.mappings.insert(map.address, id);
                }
                "cuMemRelease" => {
                    let id = *self.handles.get(&(*parameters.cast::<MemRelease>()).handle)?;
                    self.release(id, &mut report);
                }
                "cuMemUnmap" => {
                    let &MemUnmap { address, bytes } = &*parameters.cast();
                    while let Some((&start, &id)) =
                        self.mappings.range(address..address + bytes).next()
                    {
                        self.mappings.remove(&start);
                        self.release(id, &mut report);
                    }
                }
                _ => {}
            }
        }
        Some(())
    }

    fn retain(&mut self, handle: u64) -> Option<u64> {
        let id = *self.handles.get(&handle)?;
        self.blocks.get_mut(&id)?.references += 1;
        Some(id)
    }

    fn release(&mut self, id: u64, report: &mut impl FnMut(MemoryChange, u32, u64, u64)) {
        let Some(block) = self.blocks.get_mut(&id) else { return };
        block.references -= 1;
        if block.references == 0 {
            report(MemoryChange::Released, block.device, id, block.bytes);
            self.blocks.remove(&id);
        }
    }
}
