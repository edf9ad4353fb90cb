// The stand-in CUPTI's PC sampling, whose samples come from the script. Contexts 1 and 3 share a device.
#include <cupti_pcsampling.h>

#include <algorithm>
#include <deque>

#define REQUIRE(condition) \
  if (!(condition)) abort();
#define DONE return CUPTI_SUCCESS; }

struct Hit { uint32_t code; const char* function; uint64_t offset; std::string reason; uint32_t samples; };
static const auto& reasons = *new std::vector<std::string>{"wait", "barrier", "selected", "imc_miss", "lg_throttle", "long_scoreboard"};
static struct Places { CUcontext context; CUpti_PCSamplingData* standing; std::deque<Hit> ready, late; }& places = *new Places();

// As in CUPTI, each sample is also in the total (index 100) and may be in its reason's twin.
static void deliver(std::deque<Hit>& hits, CUpti_PCSamplingData& data) {
  REQUIRE(data.size == sizeof data)
  data.totalNumPcs = data.droppedSamples = data.nonUsrKernelsTotalSamples = data.hardwareBufferFull = 0;
  for (; !hits.empty() && data.totalNumPcs < data.collectNumPcs; hits.pop_front()) {
    const Hit& hit = hits.front();
    data.droppedSamples += hit.samples * (hit.reason == "dropped");
    data.nonUsrKernelsTotalSamples += hit.samples * (hit.reason == "elsewhere");
    data.hardwareBufferFull |= hit.reason == "full";
    if (!*hit.function) continue;
    auto& place = data.pPcData[data.totalNumPcs++];
    const uint32_t index = 2 * (std::find(reasons.begin(), reasons.end(), hit.reason) - reasons.begin());
    place.cubinCrc = hit.code, place.pcOffset = hit.offset, place.functionName = (char*)hit.function, place.stallReasonCount = 3;
    place.stallReason[0] = {100, hit.samples}, place.stallReason[1] = {index, hit.samples}, place.stallReason[2] = {index + 1, hit.samples};
  }
  data.remainingNumPcs = hits.size();
}

extern "C" {
CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* device) { *device = (uintptr_t(context) - 1) % 2; DONE
CUptiResult cuptiGetCubinCrc(CUpti_GetCubinCrcParams* p) {
  p->cubinCrc = std::hash<std::string_view>()({(const char*)p->cubin, p->cubinSize}) >> 34;
DONE
CUptiResult cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams* p) { MAY_FAIL REQUIRE(!std::exchange(places.context, p->ctx)) DONE
CUptiResult cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams* p) { MAY_FAIL
  REQUIRE(std::exchange(places.context, nullptr) == p->ctx)
  if (places.standing) deliver(places.late, *std::exchange(places.standing, nullptr));
DONE
CUptiResult cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams* p) { MAY_FAIL *p->numStallReasons = 2 * reasons.size() + 1; DONE
CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams* p) { MAY_FAIL
  p->stallReasonIndex[0] = 100, strcpy(p->stallReasons[0], "smsp__pcsamp_sample_count");
  for (uint32_t i = 0; i + 1 < p->numStallReasons; i++) {
    const std::string name = "smsp__pcsamp_warps_issue_stalled_" + reasons[i / 2] + (i % 2 ? "_not_issued" : "");
    p->stallReasonIndex[i + 1] = i, strncpy(p->stallReasons[i + 1], name.c_str(), CUPTI_STALL_REASON_STRING_SIZE);
  }
DONE
CUptiResult cuptiPCSamplingSetConfigurationAttribute(CUpti_PCSamplingConfigurationInfoParams* p) { MAY_FAIL
  for (size_t i = 0; i < p->numAttributes; i++) {
    const auto& [type, _, value] = p->pPCSamplingConfigurationInfo[i];
    if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER) places.standing = (CUpti_PCSamplingData*)value.samplingDataBufferData.samplingDataBuffer;
    if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD) REQUIRE(value.samplingPeriodData.samplingPeriod == 16)
    if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE) REQUIRE(value.collectionModeData.collectionMode == CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS)
  }
DONE
CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams* p) { MAY_FAIL
  REQUIRE(p->ctx == places.context && places.standing)
  deliver(places.ready, *(CUpti_PCSamplingData*)p->pcSamplingData);
DONE

void standin_hit(uint32_t code, const char* function, uint32_t offset, const char* reason, uint32_t samples, bool late) {
  std::lock_guard<std::recursive_mutex> held(state.lock);
  (late ? places.late : places.ready).push_back({code, state.names.insert(function).first->c_str(), offset, reason, samples});
}
// The code is valid only during the callback.
uint32_t standin_load(const char* code, size_t bytes) {
  std::string copy(code, bytes);
  CUpti_ModuleResourceData module = {1, bytes, copy.data()};
  CUpti_ResourceData data = {CUcontext(1), {}, &module};
  notify(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED, &data);
  copy.assign(bytes, 0);
  CUpti_GetCubinCrcParams checksum = {sizeof checksum, bytes, code};
  return cuptiGetCubinCrc(&checksum), checksum.cubinCrc;
}
}
