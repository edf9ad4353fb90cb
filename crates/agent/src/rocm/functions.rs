//! The HIP functions worth recording.

use foldhash::HashMap;
use kernscope_format::CallClass;
use kernscope_vendor::rocm::Operation;

#[derive(Clone)]
pub struct Functions(HashMap<i32, (String, CallClass)>);

impl Functions {
    pub fn new(all: Vec<(Operation, String)>) -> Self {
        let known = |(Operation(id), name): (_, String)| {
            let name = name.trim_end_matches("_spt");
            Some((id, (name.into(), class_of(name)?)))
        };
        Self(all.into_iter().filter_map(known).collect())
    }

    pub fn operations(&self) -> Vec<Operation> {
        self.0.keys().copied().map(Operation).collect()
    }

    #[inline]
    pub fn get(&self, Operation(id): Operation) -> Option<&(String, CallClass)> {
        self.0.get(&id)
    }
}

fn class_of(name: &str) -> Option<CallClass> {
    let starts_with = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    let copies = starts_with(&["hipMemcpy", "hipDrvMemcpy"]);
    Some(match name {
        "hipLaunchHostFunc" => return None,
        _ if name.contains("Launch") || starts_with(&["hipMemset", "hipMemPrefetch"]) => {
            CallClass::Launch
        }
        _ if copies && name.ends_with("Async") => CallClass::Launch,
        _ if copies => CallClass::BlockingCopy,
        _ if name.ends_with("Synchronize") => CallClass::Wait,
        "hipHostMalloc" | "hipHostAlloc" | "hipHostFree" | "hipHostRegister" | "hipMemCreate"
        | "hipMemMap" => CallClass::Allocation,
        _ if starts_with(&["hipMalloc", "hipExtMalloc", "hipFree"]) => CallClass::Allocation,
        _ if starts_with(&["hipModuleLoad", "hipLibraryLoad"]) => CallClass::Load,
        _ if starts_with(&["hipGraphInstantiate", "hipStreamCreate"]) => CallClass::Other,
        _ => return None,
    })
}
