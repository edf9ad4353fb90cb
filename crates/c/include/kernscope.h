/* Timers, device facts and benchmarks for CUDA, HIP, Level Zero and OpenCL. Link with -lkernscope_c.
 *
 * A function that returns int gives 0, or -1 with the cause in kernscope_error(). Times are in
 * seconds. A figure that is not known is NaN, or 0 if it is an integer. */
#ifndef KERNSCOPE_H
#define KERNSCOPE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Of this thread's last failure, until its next. */
const char* kernscope_error(void);

typedef enum {
  KERNSCOPE_KERNEL_DURATION,
  KERNSCOPE_KERNEL_CYCLES,
  KERNSCOPE_HOST_DURATION,
  KERNSCOPE_NO_TIMING /* for a timer that does nothing */
} kernscope_timing;

typedef enum { KERNSCOPE_COLD, KERNSCOPE_WARM } kernscope_cache;
typedef enum { KERNSCOPE_RECORDS, KERNSCOPE_EVENTS, KERNSCOPE_COUNTERS, KERNSCOPE_HOST, KERNSCOPE_NO_SOURCE } kernscope_source;
typedef enum { KERNSCOPE_FASTER, KERNSCOPE_SLOWER, KERNSCOPE_SAME, KERNSCOPE_INCONCLUSIVE } kernscope_verdict;
typedef enum { KERNSCOPE_FP64, KERNSCOPE_FP32, KERNSCOPE_FP64_TENSOR, KERNSCOPE_TF32, KERNSCOPE_FP16, KERNSCOPE_FP8 } kernscope_precision;
typedef enum { KERNSCOPE_CUDA, KERNSCOPE_OPENCL, KERNSCOPE_HIP, KERNSCOPE_LEVEL_ZERO } kernscope_api;
typedef enum { KERNSCOPE_UNLOCKED, KERNSCOPE_BASE, KERNSCOPE_MAXIMUM } kernscope_clock_lock;
typedef enum { KERNSCOPE_JSON, KERNSCOPE_CSV, KERNSCOPE_MARKDOWN } kernscope_format;

/* Start from kernscope_default_options(). */
typedef struct {
  kernscope_timing timing;
  kernscope_cache cache;
  int32_t cuda_device; /* or a HIP or Level Zero device; -1 for this thread's */
  uint32_t min_samples;
  void* opencl_queue; /* a profiling cl_command_queue, to time its context instead */
  double max_noise;   /* stop once the median is known to this fraction */
  double timeout;
  double warm_up;
  double threshold; /* the fraction by which two times may differ and be the same */
} kernscope_options;

kernscope_options kernscope_default_options(void);

/* ---- Timers. Starting, stopping and reading wait for the context's work. */

typedef struct kernscope_timer kernscope_timer;

typedef struct {
  double time;
  uint64_t cycles, kernels;
  kernscope_source source; /* KERNSCOPE_EVENTS under another profiler */
} kernscope_reading;

/* Wherever options are taken, NULL stands for the defaults. */
int kernscope_timer_create(const kernscope_options* options, kernscope_timer** timer);
int kernscope_timer_start(kernscope_timer* timer);
int kernscope_timer_stop(kernscope_timer* timer);
int kernscope_timer_read(kernscope_timer* timer, kernscope_reading* reading);
int kernscope_timer_reset(kernscope_timer* timer);
void kernscope_timer_destroy(kernscope_timer* timer);

/* ---- Benchmarks */

/* Anything but 0 fails the benchmark. */
typedef int (*kernscope_step)(void* data);

/* Only the body is needed; leave the rest zero. */
typedef struct {
  kernscope_step body;
  kernscope_step set_up; /* untimed, before each call */
  kernscope_step check;  /* after the first call and the last */
  void* data;
  void* graph_stream; /* the body's stream, to time the body as a captured graph */
  uint64_t elements, bytes, flops;
  kernscope_precision precision;
} kernscope_subject;

typedef struct kernscope_measurement kernscope_measurement;

/* Its pointers last as long as its measurement. */
typedef struct {
  double median, low, high; /* with its 95% interval */
  double mean, stdev, min, max;
  double span, host, wall, operations, cycles, clock_hz;
  double elements_per_second, bytes_per_second, share_of_peak_bandwidth;
  double flops_per_second, share_of_peak_flops;
  const double* samples;
  size_t sample_count;
  const char* text; /* one line, and one more for each flag */
  uint32_t flag_count;
  kernscope_source source;
} kernscope_summary;

/* The second's time over the first's. */
typedef struct {
  double value, low, high;
  kernscope_verdict verdict;
} kernscope_ratio;

int kernscope_bench(const kernscope_subject* subject, const kernscope_options* options, kernscope_measurement** measurement);
/* `measurements` is NULL, or has room for the two. */
int kernscope_compare(const kernscope_subject* first, const kernscope_subject* second, const kernscope_options* options,
                      kernscope_ratio* ratio, kernscope_measurement** measurements);
int kernscope_summarise(const kernscope_measurement* measurement, kernscope_summary* summary);
/* As JSON, the file serves `kernscope diff` and nvbench's scripts. */
int kernscope_save(const char* path, kernscope_format format, size_t count, const char* const* names,
                   const kernscope_measurement* const* measurements);
void kernscope_measurement_destroy(kernscope_measurement* measurement);

/* ---- Devices */

typedef struct {
  char name[256], uuid[40], driver[128];
  uint64_t sm_version, sm_count, clock_hz;
  uint64_t max_blocks_per_sm, max_threads_per_sm, max_threads_per_block, registers_per_sm, registers_per_block;
  uint64_t shared_bytes_per_sm, shared_bytes_per_block, max_shared_bytes_per_block;
  uint64_t memory_bytes, memory_clock_hz, memory_bus_bits, peak_bytes_per_second, l2_bytes;
  uint64_t peak_flops[6]; /* by kernscope_precision */
  uint8_t ecc, has_counters, is_active;
} kernscope_device_facts;

typedef struct {
  uint64_t clock_hz, memory_clock_hz, memory_used_bytes, memory_free_bytes;
  double power_watts, power_limit_watts;
  char throttle_reasons[160]; /* separated by commas */
  uint8_t persistence;
} kernscope_device_status;

uint32_t kernscope_device_count(kernscope_api api);
int kernscope_device_describe(kernscope_api api, uint32_t index, kernscope_device_facts* facts);
int kernscope_device_poll(kernscope_api api, uint32_t index, kernscope_device_status* status);
/* Of a CUfunction, which cudaGetFuncBySymbol gives: 900 for compute_90. */
int kernscope_ptx_version(uint32_t cuda_device, void* function, uint32_t* version);

/* These take root. The earlier state comes back on restore, exit, Ctrl-C or SIGTERM. */
typedef struct kernscope_setting kernscope_setting;
int kernscope_set_persistence(uint32_t cuda_device, int on, kernscope_setting** setting);
int kernscope_lock_clocks(uint32_t cuda_device, kernscope_clock_lock lock, kernscope_setting** setting);
void kernscope_restore(kernscope_setting* setting);

/* Ranges of this thread, for `kernscope report --view tree`. Outside a run they do nothing. */
void kernscope_range_push(const char* name);
void kernscope_range_pop(void);
void kernscope_mark(const char* name);
/* The name is one that `kernscope run --kokkos` takes, such as "no-kernels". */
int kernscope_switch_kokkos(const char* name, int on);

#ifdef __cplusplus
}
#endif
#endif
