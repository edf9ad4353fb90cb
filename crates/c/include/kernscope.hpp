// kernscope.h for C++17: lambdas, ownership and exceptions.
#pragma once

#if __cplusplus < 201703L
#error "kernscope.hpp needs C++17"
#endif

#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernscope.h"

namespace kernscope {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Options : kernscope_options {
  explicit Options(kernscope_timing chosen = KERNSCOPE_KERNEL_DURATION) : kernscope_options(kernscope_default_options()) {
    timing = chosen;
  }
};

// Fails the benchmark by throwing, or by returning false.
struct Check : std::function<void()> {
  Check() = default;
  template <class Body, class Result = std::invoke_result_t<Body&>>
  Check(Body body) : function([body]() mutable {
    if constexpr (std::is_same_v<std::decay_t<Result>, bool>) {
      if (!body()) throw Error("the check returned false");
    } else {
      body();
    }
  }) {}
};

// A step fails the benchmark by throwing.
struct Subject {
  template <class Body, class = std::enable_if_t<std::is_invocable_v<Body&>>>
  Subject(Body launch) : body(std::move(launch)) {}

  std::function<void()> body, set_up;
  Check check;
  void* graph_stream = nullptr;
  uint64_t elements = 0, bytes = 0, flops = 0;
  kernscope_precision precision = KERNSCOPE_FP32;
};

namespace detail {

inline void require(int status) {
  if (status != 0) throw Error(kernscope_error());
}

// An exception must not cross the library, so it waits here.
struct Bridge {
  const Subject& subject;
  std::exception_ptr& thrown;

  template <auto step> static int call(void* data) noexcept {
    Bridge& bridge = *static_cast<Bridge*>(data);
    try {
      (bridge.subject.*step)();
#ifdef CUDART_VERSION
      // The runtime turns some launches down before the driver, or kernscope, sees them.
      if (cudaError_t error = cudaGetLastError()) throw Error(std::string("CUDA: ") + cudaGetErrorString(error));
#endif
      return 0;
    } catch (...) {
      bridge.thrown = std::current_exception();
      return -1;
    }
  }

  kernscope_subject plain() {
    return {call<&Subject::body>,
            subject.set_up ? call<&Subject::set_up> : nullptr,
            subject.check ? call<&Subject::check> : nullptr,
            this, subject.graph_stream, subject.elements, subject.bytes, subject.flops, subject.precision};
  }
};

}  // namespace detail

struct Measurement : kernscope_summary {
  explicit Measurement(kernscope_measurement* owned) : kernscope_summary(), handle(owned, kernscope_measurement_destroy) {
    detail::require(kernscope_summarise(owned, this));
  }
  std::shared_ptr<kernscope_measurement> handle;
};

struct Comparison {
  kernscope_ratio ratio;
  Measurement first, second;
};

inline Measurement bench(const Subject& subject, const Options& options = Options()) {
  std::exception_ptr thrown;
  detail::Bridge bridge{subject, thrown};
  const kernscope_subject plain = bridge.plain();
  kernscope_measurement* measurement = nullptr;
  const int status = kernscope_bench(&plain, &options, &measurement);
  if (thrown) std::rethrow_exception(thrown);
  detail::require(status);
  return Measurement(measurement);
}

inline Comparison compare(const Subject& first, const Subject& second, const Options& options = Options()) {
  std::exception_ptr thrown;
  detail::Bridge bridges[] = {{first, thrown}, {second, thrown}};
  const kernscope_subject plain[] = {bridges[0].plain(), bridges[1].plain()};
  kernscope_ratio ratio;
  kernscope_measurement* both[2];
  const int status = kernscope_compare(&plain[0], &plain[1], &options, &ratio, both);
  if (thrown) std::rethrow_exception(thrown);
  detail::require(status);
  return {ratio, Measurement(both[0]), Measurement(both[1])};
}

inline void save(const std::string& path, const std::vector<std::pair<std::string, Measurement>>& named,
                 kernscope_format format = KERNSCOPE_JSON) {
  std::vector<const char*> names;
  std::vector<const kernscope_measurement*> handles;
  for (const auto& [name, measurement] : named) names.push_back(name.c_str()), handles.push_back(measurement.handle.get());
  detail::require(kernscope_save(path.c_str(), format, named.size(), names.data(), handles.data()));
}

class KernelTimer {
 public:
  explicit KernelTimer(const Options& options = Options()) {
    kernscope_timer* created = nullptr;
    detail::require(kernscope_timer_create(&options, &created));
    timer_.reset(created);
  }
  void start() { detail::require(kernscope_timer_start(timer_.get())); }
  void stop() { detail::require(kernscope_timer_stop(timer_.get())); }
  void reset() { detail::require(kernscope_timer_reset(timer_.get())); }
  kernscope_reading read() {
    kernscope_reading reading;
    detail::require(kernscope_timer_read(timer_.get(), &reading));
    return reading;
  }

 private:
  std::unique_ptr<kernscope_timer, void (*)(kernscope_timer*)> timer_{nullptr, kernscope_timer_destroy};
};

struct Range {
  explicit Range(const char* name) { kernscope_range_push(name); }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range() { kernscope_range_pop(); }
};

inline kernscope_device_facts device(uint32_t index = 0, kernscope_api api = KERNSCOPE_CUDA) {
  kernscope_device_facts facts;
  detail::require(kernscope_device_describe(api, index, &facts));
  return facts;
}

}  // namespace kernscope
