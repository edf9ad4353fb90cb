// A stand-in for the HIP runtime, its compiler and HSA, with two devices. It loads real code objects,
// and in place of running a kernel, waits. It finds the SDK as ROCm does.
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <utility>

#include "headers.h"

extern "C" {
void standin_register(), standin_enter(), standin_exit(int, uint64_t), standin_loaded(int, void*), standin_launched(const Launched*);
void standin_queued(Launched*), standin_allocated(uint32_t, void*, uint64_t), standin_copied(uint32_t, bool, uint64_t, uint64_t);
}

static void* sdk() {
  static void* const library = [] {
    if (!getenv("ROCP_TOOL_LIBRARIES") && !getenv("ROCPROFILER_REGISTER_LIBRARY") && !dlsym(RTLD_DEFAULT, "rocprofiler_configure")) return (void*)nullptr;
    // A copy that the program has made visible comes first.
    Dl_info own;
    const char* named = dladdr(dlsym(RTLD_DEFAULT, "standin_register"), &own) ? own.dli_fname : getenv("ROCPROFILER_REGISTER_LIBRARY");
    void* found = dlopen(named ?: "librocprofiler-sdk.so", RTLD_GLOBAL | RTLD_NOW);
    if (!found) abort();
    decltype(&standin_register)(dlsym(found, "standin_register"))();
    return found;
  }();
  return library;
}
#define TELL(name, ...) if (sdk()) decltype(&standin_##name)(dlsym(sdk(), "standin_" #name))(__VA_ARGS__)

struct Traced {
  int function;
  uint64_t start = (sdk(), now());
  Traced(int function) : function(function) { TELL(enter); }
  ~Traced() { TELL(exit, function, start); }
};
#define TRACED_AS(name) Traced call(ROCPROFILER_HIP_RUNTIME_API_ID_##name);

struct ihipModuleSymbol_t { std::string name; Launched launch; };
struct ihipModule_t { std::map<std::string, ihipModuleSymbol_t> kernels; };
struct ihipEvent_t { uint64_t time; };
static thread_local int current;
static thread_local hipError_t last_error;
static uint64_t busy_until[2], ids;

// From memory, or from `file` at an offset.
static hipModule_t load(const char* image, int file) {
  const auto& header = *(const Elf64_Ehdr*)image;
  const auto* sections = (const Elf64_Shdr*)(image + header.e_shoff);
  const uint64_t size = header.e_shoff + header.e_shnum * sizeof *sections;
  const std::string uri = "file:///some%20where#offset=0x10&size=" + std::to_string(size);
  R(callback_tracing_code_object_load_data) object = {sizeof object, ++ids};
  object.uri = uri.c_str(), object.load_base = 0x7f0000001000, object.load_delta = 0x7f0000000f00;
  std::string copy(image, size);
  if (file < 0) object.storage_type = ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_MEMORY, object.memory_base = uint64_t(copy.data()), object.memory_size = size;
  else object.storage_type = ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_FILE, object.storage_file = file;
  TELL(loaded, ROCPROFILER_CODE_OBJECT_LOAD, &object);
  copy.assign(size, 0);
  auto* module = new ihipModule_t;
  for (auto* table = sections; table < sections + header.e_shnum; table++)
    for (size_t at = 0; table->sh_type == SHT_DYNSYM && at < table->sh_size; at += sizeof(Elf64_Sym)) {
      const auto& symbol = *(const Elf64_Sym*)(image + table->sh_offset + at);
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
      const std::string name = image + sections[table->sh_link].sh_offset + symbol.st_name, descriptor = name + ".kd";
      R(callback_tracing_code_object_kernel_symbol_register_data) kernel = {sizeof kernel, ++ids, object.code_object_id, descriptor.c_str()};
      kernel.group_segment_size = 128, kernel.arch_vgpr_count = 24, kernel.accum_vgpr_count = setting("STANDIN_ACCUMULATORS", 8);
      TELL(loaded, ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER, &kernel);
      module->kernels[name] = {name, {ids, object.code_object_id, symbol.st_value + object.load_delta - object.load_base, symbol.st_size}};
    }
  return module;
}

static std::string contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

extern "C" {
long standin_nanos = 200000;
double standin_rates[6] = {1, 0.1, 0, 0.5, 500, 300};

int start_hsa() asm("hsa_init");
int start_hsa() { return sdk(), 0; }
const char* hipGetErrorName(hipError_t) { return "hipErrorOfStandIn"; }
hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
hipError_t hipRuntimeGetVersion(int* version) { return *version = HIP_VERSION, hipSuccess; }
hipError_t hipGetDeviceCount(int* count) { return sdk(), *count = 2, hipSuccess; }
hipError_t hipGetDevice(int* device) { TRACED_AS(hipGetDevice) return *device = current, hipSuccess; }
hipError_t hipSetDevice(int device) { return device < 2 ? (current = device, hipSuccess) : hipErrorInvalidDevice; }
hipError_t hipDeviceGetName(char* name, int size, hipDevice_t) { return snprintf(name, size, "Stand-in Instinct"), hipSuccess; }
hipError_t hipDeviceGetPCIBusId(char* id, int size, int device) { return snprintf(id, size, "0001:c%d:00.0", 1 + device), hipSuccess; }
hipError_t hipDeviceTotalMem(size_t* bytes, hipDevice_t) { return *bytes = 64ul << 30, hipSuccess; }
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
  const std::map<int, int> known = {{hipDeviceAttributeMultiprocessorCount, 100}, {hipDeviceAttributeClockRate, 2000000}, {hipDeviceAttributeL2CacheSize, 8 << 20}};
  return known.count(attribute) ? (*value = known.at(attribute), hipSuccess) : hipErrorInvalidValue;
}
hipError_t hipDeviceSynchronize() {
  TRACED_AS(hipDeviceSynchronize)
  while (now() < busy_until[current]) usleep(20);
  return hipSuccess;
}
hipError_t hipMalloc(void** address, size_t bytes) {
  TRACED_AS(hipMalloc)
  *address = bytes > setting("STANDIN_MEMORY", 64l << 30) ? nullptr : calloc(1, bytes);
  TELL(allocated, current, *address, bytes);
  return *address ? hipSuccess : last_error = hipErrorOutOfMemory;
}
hipError_t hipFree(void* address) {
  TRACED_AS(hipFree)
  TELL(allocated, current, address, 0);
  return free(address), hipSuccess;
}
hipError_t hipMemcpyHtoD(hipDeviceptr_t target, const void* source, size_t bytes) {
  TRACED_AS(hipMemcpyHtoD)
  memcpy(target, source, bytes);
  TELL(copied, current, true, bytes, call.start);
  return hipSuccess;
}
hipError_t hipMemcpyDtoH(void* target, hipDeviceptr_t source, size_t bytes) {
  TRACED_AS(hipMemcpyDtoH)
  memcpy(target, source, bytes);
  TELL(copied, current, false, bytes, call.start);
  return hipSuccess;
}
hipError_t hipModuleLoadData(hipModule_t* module, const void* image) { return *module = load((const char*)image, -1), hipSuccess; }
// The file has 16 bytes before its code object.
hipError_t hipModuleLoad(hipModule_t* module, const char* path) {
  const int file = open(path, O_RDONLY);
  *module = load(contents(path).substr(16).data(), file);
  return close(file), hipSuccess;
}
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) { return *function = &module->kernels.at(name), hipSuccess; }
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned,
                                 hipStream_t, void** arguments, void**) {
  TRACED_AS(hipModuleLaunchKernel)
  const auto word = [&](int i) { return *(uint64_t*)arguments[i]; };
  if (function->name == "clear") memset((void*)word(0), 0, 8 * word(1));
  for (uint64_t i = 0; function->name == "count_above" && i < std::min<uint64_t>(word(1), blocks * threads); i++)
    ((uint64_t*)word(3))[i % word(4)] += ((uint64_t*)word(0))[i] > word(2);
  Launched launch = function->launch;
  launch.device = current, launch.blocks = blocks, launch.threads = threads;
  memcpy(launch.rates, standin_rates, sizeof standin_rates);
  const long nanos = function->name == "kernscope_empty_cache" ? 16l * blocks * threads / standin_rates[4] : standin_nanos;
  // Locked, or a reading could miss a kernel that has begun, and the next one would count it.
  const int activity = open(getenv("STANDIN_ACTIVITY") ?: "/dev/null", O_WRONLY | O_CREAT | O_APPEND, 0600);
  flock(activity, LOCK_EX);
  launch.start = std::max(now() + 5000, busy_until[current] + 1000), busy_until[current] = launch.end = launch.start + nanos;
  TELL(queued, &launch);
  if (write(activity, &launch, sizeof launch) < 0 || flock(activity, LOCK_UN) || close(activity)) abort();
  TELL(launched, &launch);
  return hipSuccess;
}
hipError_t hipEventCreate(hipEvent_t* event) { return *event = new ihipEvent_t, hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t event) { return delete event, hipSuccess; }
// As if the kernels were on a stream that the default one does not wait for.
hipError_t hipEventRecord(hipEvent_t event, hipStream_t) { return event->time = now(), hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t) { return hipSuccess; }
hipError_t hipEventElapsedTime(float* millis, hipEvent_t start, hipEvent_t end) { return *millis = (end->time - start->time) / 1e6, hipSuccess; }

// A program is its source, and then its code, which STANDIN_COMPILER makes.
int hiprtcCreateProgram(std::string** program, const char* source, const char*, int, const char**, const char**) { return *program = new std::string(source), 0; }
int hiprtcCompileProgram(std::string* program, int, const char** options) {
  const std::string path = getenv("STANDIN_ACTIVITY") + std::to_string(getpid());
  std::ofstream(path) << *program;
  const std::string command = std::string("unset LD_PRELOAD; ") + getenv("STANDIN_COMPILER") + " " + options[0] + " " + path + " -o " + path + ".out";
  return system(command.c_str()) ? 6 : (*program = contents(path + ".out"), 0);
}
int hiprtcGetCodeSize(std::string* program, size_t* bytes) { return *bytes = program->size(), 0; }
int hiprtcGetCode(std::string* program, char* code) { return program->copy(code, program->size()), 0; }
int hiprtcDestroyProgram(std::string** program) { return delete *program, 0; }
}
