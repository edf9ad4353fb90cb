// The stand-in CUPTI's counters. It aborts on a call out of order, and on a buffer that was freed.
//
// One client at a time holds a device, in any process. STANDIN_ACTIVITY.log lists each hold and release.
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <sys/file.h>

#include <algorithm>
#include <cstdio>

#define CALL(function, Parameters) \
  CUptiResult function(Parameters* p) { MAY_FAIL REQUIRE(p->structSize == Parameters##_STRUCT_SIZE)


static const char* metric_names[] = {
    "sm__cycles_elapsed", "sm__cycles_active",  "sm__issue_active",   "sm__pipe_tensor_cycles_active", "sm__warps_active",
    "dram__bytes_read",   "dram__bytes_write", "gpu__time_duration", "smsp__sass_inst_executed"};

struct Config { uint64_t mark, passes; };
constexpr uint64_t MARK = 0xc0ff1ec0ff1e;
// An image is a count, and then its samples or ranges.
struct Image { size_t count; Activity entries[1]; };

struct CUpti_Profiler_Host_Object { const uint8_t* availability; size_t passes; bool is_spent; };
struct Hold {
  int file = -1;
  size_t device;
  bool take(size_t wanted) {
    device = wanted;
    if (!getenv("STANDIN_ACTIVITY")) return true;
    file = open((getenv("STANDIN_ACTIVITY") + std::to_string(device)).c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    return !flock(file, LOCK_EX | LOCK_NB);
  }
  void log(const char* what) {
    if (file < 0) return;
    FILE* log = fopen((getenv("STANDIN_ACTIVITY") + std::string(".log")).c_str(), "a");
    fprintf(log, "%s %zu\n", what, device), fclose(log);
  }
  ~Hold() { close(file); }
};
struct CUpti_PmSampling_Object { Hold hold; const Config* config; uint64_t period, next, stopped, decodes; size_t slots; off_t read; std::vector<Activity> known; };
struct CUpti_RangeProfiler_Object { Hold hold; uintptr_t context; const Config* config; Image* image; bool replays, is_on; std::vector<Activity> ranges; };

static auto& range_profilers = *new std::set<CUpti_RangeProfiler_Object*>;
static bool is_initialised;

// Says how many times the kernel runs under a profiler.
static size_t profile_launch(uintptr_t context, const Activity& activity) {
  for (auto* profiler : range_profilers)
    if (profiler->is_on && profiler->context == context) return profiler->ranges.push_back(activity), profiler->config->passes;
  return 0;
}

// A pause between the two clocks can only make it seem smaller.
static uint64_t wall_lead() {
  uint64_t most = 0;
  for (int i = 0; i < 5; i++) {
    const uint64_t wall = now(CLOCK_REALTIME);
    most = std::max(most, wall - now());
  }
  return most;
}

extern "C" {
CALL(cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params) is_initialised = true; DONE
CALL(cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params) REQUIRE(is_initialised) p->pChipName = "GH100"; DONE
CALL(cuptiPmSamplingGetCounterAvailability, CUpti_PmSampling_GetCounterAvailability_Params)
  if (!Hold().take(p->deviceIndex)) return CUPTI_ERROR_HARDWARE_BUSY;
  p->counterAvailabilityImageSize = 64;
  if (p->pCounterAvailabilityImage) memcpy(p->pCounterAvailabilityImage, &MARK, 8);
DONE

CALL(cuptiProfilerHostInitialize, CUpti_Profiler_Host_Initialize_Params)
  p->pHostObject = new CUpti_Profiler_Host_Object{p->pCounterAvailabilityImage, 1};
DONE
CALL(cuptiProfilerHostDeinitialize, CUpti_Profiler_Host_Deinitialize_Params) delete p->pHostObject; DONE
CALL(cuptiProfilerHostGetBaseMetrics, CUpti_Profiler_Host_GetBaseMetrics_Params)
  p->ppMetricNames = metric_names, p->numMetrics = p->metricType == CUPTI_METRIC_TYPE_COUNTER ? std::size(metric_names) : 0;
DONE
CALL(cuptiProfilerHostGetMetricProperties, CUpti_Profiler_Host_GetMetricProperties_Params) p->pDescription = p->pDimUnit = "stand-in"; DONE
CALL(cuptiProfilerHostConfigAddMetrics, CUpti_Profiler_Host_ConfigAddMetrics_Params)
  REQUIRE(!std::exchange(p->pHostObject->is_spent, true))
  for (size_t i = 0; i < p->numMetrics; i++) {
    if (!strstr(p->ppMetricNames[i], ".sum") && !strstr(p->ppMetricNames[i], ".avg")) return CUPTI_ERROR_INVALID_PARAMETER;
    p->pHostObject->passes += 2 * !!strstr(p->ppMetricNames[i], "_sass_");
  }
DONE
CALL(cuptiProfilerHostGetConfigImageSize, CUpti_Profiler_Host_GetConfigImageSize_Params) p->configImageSize = sizeof(Config); DONE
CALL(cuptiProfilerHostGetConfigImage, CUpti_Profiler_Host_GetConfigImage_Params) *(Config*)p->pConfigImage = {MARK, p->pHostObject->passes}; DONE
CALL(cuptiProfilerHostGetNumOfPasses, CUpti_Profiler_Host_GetNumOfPasses_Params) p->numOfPasses = ((Config*)p->pConfigImage)->passes; DONE
CALL(cuptiProfilerHostEvaluateToGpuValues, CUpti_Profiler_Host_EvaluateToGpuValues_Params)
  const auto* image = (const Image*)p->pCounterDataImage;
  REQUIRE(p->rangeIndex < image->count && (!p->pHostObject->availability || !memcmp(p->pHostObject->availability, &MARK, 8)))
  const Activity& entry = image->entries[p->rangeIndex];
  const double nanos = entry.end - entry.start, cycles = 2 * nanos, *rates = entry.rates;
  const double values[] = {cycles, rates[0] * cycles, 100 * rates[1], 100 * rates[2], rates[3] * cycles * 132 * 64,
                           rates[4] * nanos, rates[5] * nanos, nanos, 4242};
  for (size_t i = 0; i < p->numMetrics; i++)
    for (size_t known = 0; known < std::size(values); known++)
      if (strstr(p->ppMetricNames[i], metric_names[known])) p->pMetricValues[i] = values[known];
DONE

CALL(cuptiPmSamplingEnable, CUpti_PmSampling_Enable_Params)
  auto* sampler = p->pPmSamplingObject = new CUpti_PmSampling_Object{};
  if (!sampler->hold.take(p->deviceIndex)) return delete sampler, CUPTI_ERROR_HARDWARE_BUSY;
  sampler->hold.log("hold");
DONE
CALL(cuptiPmSamplingDisable, CUpti_PmSampling_Disable_Params) p->pPmSamplingObject->hold.log("release"); delete p->pPmSamplingObject; DONE
CALL(cuptiPmSamplingSetConfig, CUpti_PmSampling_SetConfig_Params)
  REQUIRE(((const Config*)p->pConfig)->passes == 1 && p->triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL)
  p->pPmSamplingObject->config = (const Config*)p->pConfig, p->pPmSamplingObject->period = p->samplingInterval;
DONE
CALL(cuptiPmSamplingGetCounterDataSize, CUpti_PmSampling_GetCounterDataSize_Params)
  p->counterDataSize = sizeof(Image) + (p->pPmSamplingObject->slots = p->maxSamples) * sizeof(Activity);
DONE
CALL(cuptiPmSamplingCounterDataImageInitialize, CUpti_PmSampling_CounterDataImage_Initialize_Params) ((Image*)p->pCounterData)->count = 0; DONE
CALL(cuptiPmSamplingStart, CUpti_PmSampling_Start_Params) REQUIRE(p->pPmSamplingObject->config) p->pPmSamplingObject->next = now(); DONE
CALL(cuptiPmSamplingStop, CUpti_PmSampling_Stop_Params)
  if (p->pPmSamplingObject->stopped) return CUPTI_ERROR_INVALID_OPERATION;
  p->pPmSamplingObject->stopped = now();
DONE
// Samples come 30 ms late, the first reaches far back, and each image's first is wrong.
// STANDIN_DECODE_FAULT is the status that the process's 20th decoding gives, and then all of that sampler's; -1 crashes.
CALL(cuptiPmSamplingDecodeData, CUpti_PmSampling_DecodeData_Params)
  auto& sampler = *p->pPmSamplingObject;
  auto& image = *(Image*)p->pCounterDataImage;
  REQUIRE(sampler.config->mark == MARK && sampler.next)
  static int decodes;
  if (const long fault = setting("STANDIN_DECODE_FAULT", 0); fault && sampler.hold.device == 0)
    if (++decodes == 20 || !sampler.period) {
      REQUIRE(fault > 0)
      return sampler.period = 0, CUptiResult(fault);
    }
  const uint64_t until = sampler.stopped ? sampler.stopped : now() - 30000000;
  const int file = open(getenv("STANDIN_ACTIVITY"), O_RDONLY);
  for (Activity it; pread(file, &it, sizeof it, sampler.read) == sizeof it; sampler.read += sizeof it)
    if (it.device == sampler.hold.device) sampler.known.push_back(it);
  close(file);
  auto& known = sampler.known;
  known.erase(std::remove_if(known.begin(), known.end(), [&](auto& it) { return it.end < sampler.next; }), known.end());
  p->decodeStopReason = CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS;
  for (; sampler.next + sampler.period <= until; sampler.next += sampler.period) {
    Activity sample = {0, sampler.next - (sampler.decodes++ ? 0 : 600000000), sampler.next + sampler.period};
    for (const Activity& it : known)
      if (it.start < sample.end && it.end > sample.start)
        for (int i = 0; i < 6; i++)
          sample.rates[i] += it.rates[i] * (std::min(it.end, sample.end) - std::max(it.start, sample.start)) / sampler.period;
    if (!image.count) sample.rates[3] = 120;
    if (image.count < sampler.slots) image.entries[image.count++] = sample;
    else p->decodeStopReason = CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL;
  }
DONE
CALL(cuptiPmSamplingGetCounterDataInfo, CUpti_PmSampling_GetCounterDataInfo_Params) p->numCompletedSamples = ((const Image*)p->pCounterDataImage)->count; DONE
CALL(cuptiPmSamplingCounterDataGetSampleInfo, CUpti_PmSampling_CounterData_GetSampleInfo_Params)
  static const uint64_t to_wall = wall_lead() + setting("STANDIN_CLOCK_ERROR", 0);
  const Activity& sample = ((const Image*)p->pCounterDataImage)->entries[p->sampleIndex];
  p->startTimestamp = sample.start + to_wall, p->endTimestamp = sample.end + to_wall;
DONE

CALL(cuptiRangeProfilerEnable, CUpti_RangeProfiler_Enable_Params)
  auto* profiler = p->pRangeProfilerObject = new CUpti_RangeProfiler_Object{{}, uintptr_t(p->ctx)};
  if (!profiler->hold.take(profiler->context - 1)) return delete profiler, CUPTI_ERROR_HARDWARE_BUSY;
  profiler->hold.log("hold"), range_profilers.insert(profiler);
DONE
CALL(cuptiRangeProfilerDisable, CUpti_RangeProfiler_Disable_Params)
  p->pRangeProfilerObject->hold.log("release"), range_profilers.erase(p->pRangeProfilerObject), delete p->pRangeProfilerObject;
DONE
CALL(cuptiRangeProfilerGetCounterDataSize, CUpti_RangeProfiler_GetCounterDataSize_Params) p->counterDataSize = sizeof(Image) + p->maxNumOfRanges * sizeof(Activity); DONE
CALL(cuptiRangeProfilerCounterDataImageInitialize, CUpti_RangeProfiler_CounterDataImage_Initialize_Params) ((Image*)p->pCounterData)->count = 0; DONE
CALL(cuptiRangeProfilerSetConfig, CUpti_RangeProfiler_SetConfig_Params)
  auto& profiler = *p->pRangeProfilerObject;
  profiler.config = (const Config*)p->pConfig, profiler.image = (Image*)p->pCounterDataImage;
  REQUIRE(!profiler.is_on && p->range == CUPTI_AutoRange && (profiler.config->passes == 1 || p->replayMode == CUPTI_KernelReplay))
DONE
CALL(cuptiRangeProfilerStart, CUpti_RangeProfiler_Start_Params) REQUIRE(p->pRangeProfilerObject->image) p->pRangeProfilerObject->is_on = true; DONE
CALL(cuptiRangeProfilerPushRange, CUpti_RangeProfiler_PushRange_Params) abort(); DONE
CALL(cuptiRangeProfilerPopRange, CUpti_RangeProfiler_PopRange_Params) abort(); DONE
CALL(cuptiRangeProfilerStop, CUpti_RangeProfiler_Stop_Params) REQUIRE(std::exchange(p->pRangeProfilerObject->is_on, false)) DONE
CALL(cuptiRangeProfilerDecodeData, CUpti_RangeProfiler_DecodeData_Params)
  auto& profiler = *p->pRangeProfilerObject;
  REQUIRE(!profiler.is_on && profiler.config->mark == MARK)
  profiler.image->count = profiler.ranges.size();
  std::copy(profiler.ranges.begin(), profiler.ranges.end(), (Activity*)profiler.image->entries);
  profiler.ranges.clear();
DONE
CALL(cuptiRangeProfilerGetCounterDataInfo, CUpti_RangeProfiler_GetCounterDataInfo_Params) p->numTotalRanges = ((const Image*)p->pCounterDataImage)->count; DONE

}
