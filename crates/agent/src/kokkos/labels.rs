//! The names that Tpetra's timers give to what Kokkos does.

const DEVICE_TYPES: [&str; 9] =
    ["Serial", "OpenMP", "Cuda", "HIP", "OpenMPTarget", "HPX", "Threads", "SYCL", "OpenACC"];
const SMALL_COPY_BYTES: u64 = 64;

/// Eight bits of type, seven of device and seventeen of instance.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct DeviceId(pub u32);

impl DeviceId {
    #[inline]
    fn kind(self) -> &'static str {
        DEVICE_TYPES.get(self.0 as usize >> 24).unwrap_or(&"Unknown")
    }

    /// Whether a kernel has always ended when its launch returns: Serial, OpenMP and Threads.
    #[inline]
    pub fn is_synchronous(self) -> bool {
        matches!(self.0 >> 24, 0 | 1 | 6)
    }
}

/// `what` is `fence`, or a pattern such as `parallel_for`.
pub fn on_device(what: &str, name: &[u8], device: DeviceId) -> Vec<u8> {
    // Only a fence can be for more than one instance. Before 3.5, Kokkos counted those from 0.
    let instance = match device.0 & 0xff_ffff {
        0 if what == "fence" => "All Instances".into(),
        0xff_ffff => "DeepCopyResource".into(),
        low => format!("Instance {}", low & 0x1_ffff),
    };
    let place = format!(" ({} {instance})", device.kind());
    [b"Kokkos::", what.as_bytes(), b" ", name, place.as_bytes()].concat()
}

/// A view's memory space and label.
pub type View<'a> = (&'a [u8], &'a [u8]);

pub fn deep_copy(from: View, to: View, bytes: u64, with_names: bool, with_size: bool) -> Vec<u8> {
    let class: &[u8] = match from.1 {
        b"Scalar" | b"(none)" => b"_scalar",
        _ if bytes <= SMALL_COPY_BYTES => b"_small",
        _ => b"",
    };
    let mut label = [b"Kokkos::deep_copy", class, b" [", from.0, b"=>", to.0, b"]"].concat();
    if with_names || with_size {
        let size = if with_size { format!(",{bytes}") } else { String::new() };
        label.extend([b" {", from.1, b"=>", to.1, size.as_bytes(), b"}"].concat());
    }
    label
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_id_reads_as_its_type_and_instance() {
        let label = |id| String::from_utf8(on_device("fence", b"f", DeviceId(id))).unwrap();
        assert_eq!(label(2 << 24 | 3 << 17 | 5), "Kokkos::fence f (Cuda Instance 5)");
        assert_eq!(label(3 << 24), "Kokkos::fence f (HIP All Instances)");
        assert_eq!(label(2 << 24 | 0xff_ffff), "Kokkos::fence f (Cuda DeepCopyResource)");
        assert_eq!(label(200 << 24 | 1), "Kokkos::fence f (Unknown Instance 1)");
    }
}
