// The SDK's headers. Triton's wheel has only some, so without ROCm's own, the rest is declared here.
#pragma once
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#if __has_include(<rocprofiler-sdk/rocprofiler.h>)
#include <rocprofiler-sdk/rocprofiler.h>
#endif
#include <rocprofiler-sdk/agent.h>
#include <rocprofiler-sdk/buffer.h>
#include <rocprofiler-sdk/hip/api_args.h>
#include <rocprofiler-sdk/hip/runtime_api_id.h>
#include <rocprofiler-sdk/marker/api_id.h>
#include <rocprofiler-sdk/marker/api_args.h>
#include <rocprofiler-sdk/registration.h>
#include <rocprofiler-sdk/version.h>
// Triton's cuts of these two have lost their linkage.
extern "C" {
#include <rocprofiler-sdk/buffer_tracing.h>
#include <rocprofiler-sdk/callback_tracing.h>
}

#define R(name) rocprofiler_##name##_t

#if !__has_include(<rocprofiler-sdk/rocprofiler.h>)
#define RECORD(name, fields) typedef struct { uint64_t size; fields } R(name);
#define TRACED(name, fields) RECORD(buffer_tracing_##name##_record, uint32_t kind; int operation; fields)
#define TIMES uint64_t start_timestamp; uint64_t end_timestamp;
TRACED(hip_api, R(correlation_id) correlation_id; TIMES uint64_t thread_id;)
TRACED(memory_copy, R(async_correlation_id) correlation_id; uint64_t thread_id; TIMES R(agent_id) dst_agent_id;
       R(agent_id) src_agent_id; uint64_t bytes;)
TRACED(memory_allocation, R(correlation_id) correlation_id; uint64_t thread_id; TIMES R(agent_id) agent_id;
       R(address) address; uint64_t allocation_size;)
RECORD(callback_tracing_kernel_dispatch_data, TIMES R(kernel_dispatch_info) dispatch_info;)
RECORD(pc_sampling_configuration, R(pc_sampling_method) method; R(pc_sampling_unit) unit; size_t min_interval;
       size_t max_interval; uint64_t flags;)
typedef struct {
  uint64_t chiplet : 6, wave_id : 7, simd_id : 2, : 4, cu_or_wgp_id : 4, shader_array_id : 1, shader_engine_id : 5;
} R(pc_sampling_hw_id_v0);
#define WHERE R(pc_sampling_hw_id_v0) hw_id; struct { uint64_t code_object_id; uint64_t code_object_offset; } pc; uint64_t lanes;
#define WHEN uint64_t timestamp; uint64_t dispatch_id; R(async_correlation_id) correlation_id;
RECORD(pc_sampling_record_host_trap_v0, WHERE WHEN)
RECORD(pc_sampling_record_stochastic_v0, uint8_t unused[2]; uint8_t wave_issued : 1; WHERE uint32_t group[4]; WHEN
       struct { uint32_t reason_not_issued : 4; } snapshot;)
typedef struct { R(counter_id) id; const char *name, *others[4]; } R(counter_info_v0);
using Status = R(status);
using R(available_pc_sampling_configurations_cb) = Status (*)(const R(pc_sampling_configuration)*, size_t, void*);
using R(available_counters_cb) = Status (*)(R(agent_id), R(counter_id)*, size_t, void*);
using R(buffer_tracing_kind_operation_cb) = int (*)(R(buffer_tracing_kind), int, void*);
using R(device_counting_service_cb) = void (*)(R(context_id), R(agent_id), Status (*)(R(context_id), R(counter_config_id)), void*);
#endif

// What the stand-in HIP runtime asks of the stand-in SDK. Times are on the boot clock.
struct Launched {
  uint64_t kernel, code_object, entry, bytes, start, end;
  uint32_t device, blocks, threads, is_counted;
  // Resident, issuing, matrix and waves as shares, then bytes read and written in a nanosecond.
  double rates[6];
};

inline uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000ul + time.tv_nsec;
}

inline long setting(const char* name, long usual) { return getenv(name) ? atol(getenv(name)) : usual; }
