//! The kernel that empties the cache, as SPIR-V, which is all that Level Zero compiles.

use std::ffi::CStr;

/// The same kernel as in OpenCL C.
#[rustfmt::skip]
pub fn empty_cache(name: &CStr, unlikely: u64) -> Vec<u32> {
    let [main, ids, long, triple, pair, input, void, truth, global, signature, mark, scratch,
         start, own_ids, index, place, both, first, second, mixed, is_mark, store, end, bound] =
        std::array::from_fn(|id| id as u32 + 1);
    let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
    let name = name.to_bytes_with_nul().chunks(4).map(word);
    let entry = Vec::from_iter([6, main].into_iter().chain(name).chain([ids]));
    let instructions: &[(u32, &[u32])] = &[
        (17, &[4]), (17, &[6]), (17, &[11]),         // Capability Addresses, Kernel, Int64
        (14, &[2, 2]),                               // MemoryModel Physical64 OpenCL
        (15, &entry),                                // EntryPoint Kernel
        (71, &[ids, 11, 28]), (71, &[ids, 22]),      // Decorate GlobalInvocationId, Constant
        (21, &[long, 64, 0]),                        // TypeInt
        (23, &[triple, long, 3]), (23, &[pair, long, 2]),
        (32, &[input, 1, triple]),                   // TypePointer Input
        (32, &[global, 5, pair]),                    // TypePointer CrossWorkgroup
        (19, &[void]), (20, &[truth]), (33, &[signature, void, global]),
        (43, &[long, mark, unlikely as u32, (unlikely >> 32) as u32]),
        (59, &[input, ids, 1]),                      // Variable
        (54, &[void, main, 0, signature]), (55, &[global, scratch]),
        (248, &[start]),                             // Label
        (61, &[triple, own_ids, ids]),               // Load
        (81, &[long, index, own_ids, 0]),            // CompositeExtract
        (70, &[global, place, scratch, index]),      // InBoundsPtrAccessChain
        (61, &[pair, both, place, 2, 16]),           // Load, Aligned
        (81, &[long, first, both, 0]), (81, &[long, second, both, 1]),
        (198, &[long, mixed, first, second]),        // BitwiseXor
        (170, &[truth, is_mark, mixed, mark]),       // IEqual
        (250, &[is_mark, store, end]),               // BranchConditional
        (248, &[store]), (62, &[scratch, both, 2, 16]), (249, &[end]),
        (248, &[end]), (253, &[]), (56, &[]),        // Return, FunctionEnd
    ];
    let mut words = vec![0x0723_0203, 0x1_0000, 0, bound, 0];
    for (code, operands) in instructions {
        words.push((operands.len() as u32 + 1) << 16 | code);
        words.extend(*operands);
    }
    words
}
