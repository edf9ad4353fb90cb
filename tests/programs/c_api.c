// Reads every struct of kernscope.h back from the stand-in driver, whose answers are known.
#include <assert.h>
#include <kernscope.h>
#include <math.h>
#include <string.h>

void standin_run(const char* name, long nanos, long reported, long graph, long status);

static int launch(void* nanos) { return standin_run("work", *(long*)nanos, *(long*)nanos, 0, 0), 0; }
static int fail(void* unused) { return (void)unused, 42; }
static int near(double found, double expected) { return fabs(found / expected - 1) < 1e-6; }

static void devices(void) {
  kernscope_device_facts f;
  kernscope_device_status s;
  uint32_t ptx;
  assert(kernscope_device_count(KERNSCOPE_CUDA) == 2 && !kernscope_device_describe(KERNSCOPE_CUDA, 1, &f));
  assert(!strcmp(f.name, "Stand-in 1") && strlen(f.uuid) == 36 && strstr(f.driver, "CUDA 13.0"));
  assert(f.sm_version == 900 && f.sm_count == 16 && f.clock_hz == 2e9 && f.max_blocks_per_sm == 106);
  assert(f.max_threads_per_sm == 39 && f.max_threads_per_block == 1 && f.registers_per_sm == 82 && f.registers_per_block == 12);
  assert(f.shared_bytes_per_sm == 81 && f.shared_bytes_per_block == 8 && f.max_shared_bytes_per_block == 97);
  assert(f.memory_bytes == 8ull << 30 && f.memory_clock_hz == 1e9 && f.memory_bus_bits == 4000);
  assert(f.peak_bytes_per_second == 1e12 && f.l2_bytes == 38 && f.peak_flops[KERNSCOPE_FP8] == 64 * f.peak_flops[KERNSCOPE_FP64]);
  assert(f.ecc && !f.is_active);
  assert(!kernscope_device_poll(KERNSCOPE_CUDA, 0, &s) && s.clock_hz == 345e6 && s.memory_clock_hz == 900e6);
  assert(s.memory_used_bytes == 1 << 20 && s.memory_free_bytes == 2 << 20 && s.power_watts == 70.5 && s.power_limit_watts == 700);
  assert(!strcmp(s.throttle_reasons, "idle") && !s.persistence);
  assert(!kernscope_ptx_version(0, &ptx, &ptx) && ptx == 860);
  assert(kernscope_device_describe(KERNSCOPE_CUDA, 2, &f) && strstr(kernscope_error(), "no device 2"));

  kernscope_setting *persistence, *lock;
  assert(!kernscope_set_persistence(0, 1, &persistence) && !kernscope_lock_clocks(0, KERNSCOPE_BASE, &lock));
  assert(!kernscope_device_poll(KERNSCOPE_CUDA, 0, &s) && s.persistence && s.clock_hz == 1100e6);
  kernscope_restore(lock), kernscope_restore(persistence);
}

int main(int argc, char** argv) {
  assert(argc == 2);
  devices();
  long ten = 10000, twenty = 20000;
  kernscope_options options = kernscope_default_options();
  assert(options.min_samples == 10 && options.max_noise == 0.005 && options.timeout == 2 && options.threshold == 0.01);
  options.cuda_device = 1;

  kernscope_subject a = {.body = launch, .set_up = launch, .data = &ten, .elements = 10, .bytes = 1000000, .flops = 8192000, .precision = KERNSCOPE_FP32};
  kernscope_subject b = {.body = launch, .data = &twenty};
  kernscope_measurement *measurement, *both[2];
  kernscope_summary s;
  assert(!kernscope_bench(&a, &options, &measurement) && !kernscope_summarise(measurement, &s));
  assert(near(s.median, 1e-5) && near(s.low, 1e-5) && near(s.high, 1e-5) && near(s.mean, 1e-5) && s.stdev < 1e-12);
  assert(near(s.min, 1e-5) && near(s.max, 1e-5) && near(s.span, 1e-5) && s.host < s.wall && s.operations == 1);
  assert(isnan(s.cycles) && s.clock_hz == 2e9 && near(s.elements_per_second, 1e6) && near(s.bytes_per_second, 1e11));
  assert(near(s.share_of_peak_bandwidth, 0.1) && near(s.flops_per_second, 8192e8) && near(s.share_of_peak_flops, 0.1));
  assert(s.sample_count >= 10 && near(s.samples[9], 1e-5) && strstr(s.text, "10.00 µs") && !s.flag_count && s.source == KERNSCOPE_RECORDS);

  kernscope_ratio ratio;
  assert(!kernscope_compare(&a, &b, &options, &ratio, both) && ratio.verdict == KERNSCOPE_SLOWER);
  assert(near(ratio.value, 2) && ratio.low < 2 && 2 < ratio.high);
  assert(!kernscope_save(argv[1], KERNSCOPE_JSON, 2, (const char*[]){"a", "b"}, (const kernscope_measurement*[]){both[0], both[1]}));
  kernscope_measurement_destroy(measurement), kernscope_measurement_destroy(both[0]), kernscope_measurement_destroy(both[1]);

  b.check = fail;
  assert(kernscope_bench(&b, &options, &measurement) && strstr(kernscope_error(), "check returned 42"));
  assert(kernscope_bench(NULL, NULL, &measurement) && strstr(kernscope_error(), "null"));

  const kernscope_timing timings[] = {KERNSCOPE_KERNEL_DURATION, KERNSCOPE_HOST_DURATION, KERNSCOPE_NO_TIMING};
  const kernscope_source sources[] = {KERNSCOPE_RECORDS, KERNSCOPE_HOST, KERNSCOPE_NO_SOURCE};
  for (int i = 0; i < 3; i++) {
    kernscope_timer* timer;
    kernscope_reading reading;
    options.timing = timings[i];
    assert(!kernscope_timer_create(&options, &timer) && !kernscope_timer_start(timer) && !kernscope_timer_stop(timer));
    assert(!kernscope_timer_reset(timer) && !kernscope_timer_read(timer, &reading));
    assert(reading.source == sources[i] && reading.time == 0 && reading.kernels == 0);
    kernscope_timer_destroy(timer);
  }
}
