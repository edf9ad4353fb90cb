//! The driver functions worth recording.
//!
//! Recording all of them would add about 1.5 µs to a launch; these add about 0.2 µs.

use kernscope_format::CallClass;
use kernscope_vendor::cupti::{CallbackId, Cupti};

#[derive(Clone, Copy)]
pub struct Function {
    /// Without the suffixes that mark its version.
    pub name: &'static str,
    pub class: CallClass,
    pub launches_kernel: bool,
    pub launches_graph: bool,
}

impl Function {
    pub fn begins_capture(&self) -> bool {
        self.name.starts_with("cuStreamBeginCapture")
    }

    /// Frequent calls are cheaper as activity records. The rest use callbacks, since CUPTI gives
    /// no record for an allocating call while it records allocations, and a graph's launch may
    /// have to wait.
    pub fn is_frequent(&self) -> bool {
        (self.class.submits_work() || self.class == CallClass::Wait) && !self.launches_graph
    }
}

pub struct Functions {
    by_id: Vec<Option<Function>>,
    /// The profiler API's, and whether each starts it.
    pub triggers: Vec<(CallbackId, bool)>,
}

impl Functions {
    pub fn new(cupti: &Cupti) -> Self {
        let (mut by_id, mut triggers) = (Vec::new(), Vec::new());
        for (id, versioned) in cupti.driver_functions() {
            let name = versioned.split('_').next().unwrap_or(versioned);
            let launches_kernel = name.starts_with("cuLaunch") && name.contains("Kernel");
            if matches!(name, "cuProfilerStart" | "cuProfilerStop") {
                triggers.push((id, name == "cuProfilerStart"));
            }
            by_id.resize(id.0 as usize, None);
            by_id.push(class_of(name).map(|class| Function {
                name,
                class,
                launches_kernel,
                launches_graph: name == "cuGraphLaunch",
            }));
        }
        Self { by_id, triggers }
    }

    #[inline]
    pub fn get(&self, id: CallbackId) -> Option<Function> {
        *self.by_id.get(id.0 as usize)?
    }

    pub fn iter(&self) -> impl Iterator<Item = (CallbackId, Function)> {
        (0..).zip(&self.by_id).filter_map(|(id, function)| Some((CallbackId(id), (*function)?)))
    }
}

fn class_of(name: &str) -> Option<CallClass> {
    let starts_with = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    Some(match name {
        "cuLaunchHostFunc" => return None,
        _ if starts_with(&["cuLaunch", "cuGraphLaunch", "cuMemset", "cuMemPrefetch"]) => {
            CallClass::Launch
        }
        "cuMemcpyDtoD" | "cuMemcpyPeer" => CallClass::Launch,
        _ if starts_with(&["cuMemcpy"]) && name.ends_with("Async") => CallClass::Launch,
        _ if starts_with(&["cuMemcpy"]) => CallClass::BlockingCopy,
        _ if name.ends_with("Synchronize") => CallClass::Wait,
        "cuMemHostAlloc"
        | "cuMemHostRegister"
        | "cuMemHostUnregister"
        | "cuMemCreate"
        | "cuMemRelease"
        | "cuMemRetainAllocationHandle"
        | "cuMemMap"
        | "cuMemUnmap"
        | "cuMemSetAccess"
        | "cuMemPoolTrimTo"
        | "cuArrayCreate"
        | "cuArray3DCreate"
        | "cuArrayDestroy" => CallClass::Allocation,
        _ if starts_with(&["cuMemAlloc", "cuMemFree"]) => CallClass::Allocation,
        _ if starts_with(&["cuModuleLoad", "cuLibraryLoad", "cuLinkAdd", "cuLinkComplete"]) => {
            CallClass::Load
        }
        "cuModuleUnload"
        | "cuLibraryUnload"
        | "cuGraphUpload"
        | "cuGraphExecUpdate"
        | "cuCtxCreate"
        | "cuCtxDestroy"
        | "cuDevicePrimaryCtxRetain"
        | "cuDevicePrimaryCtxReset" => CallClass::Other,
        _ if starts_with(&["cuGraphInstantiate", "cuStreamBeginCapture", "cuStreamEndCapture"]) => {
            CallClass::Other
        }
        _ => return None,
    })
}
