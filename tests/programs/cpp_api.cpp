// kernscope.hpp on the host: results come back, and so do exceptions.
#include <cassert>
#include <kernscope.hpp>
#include <thread>

int main(int, char** argv) {
  auto sleep = [](int millis) { return [=] { std::this_thread::sleep_for(std::chrono::milliseconds(millis)); }; };
  kernscope::Options options(KERNSCOPE_HOST_DURATION);
  options.timeout = 0.5;
  const kernscope::Comparison compared = kernscope::compare(sleep(8), sleep(1), options);
  assert(compared.ratio.verdict == KERNSCOPE_FASTER && compared.first.min >= 8e-3);
  kernscope::save(argv[1], {{"nap", kernscope::bench(sleep(1), options)}}, KERNSCOPE_MARKDOWN);

  kernscope::KernelTimer timer(options);
  timer.start(), sleep(2)(), timer.stop();
  assert(timer.read().time >= 2e-3);
  for (const bool is_right : {true, false}) {
    kernscope::Subject subject(sleep(1));
    subject.check = [=] { return is_right; };
    try {
      kernscope::bench(subject, options), assert(is_right);
    } catch (const kernscope::Error&) {
      assert(!is_right);
    }
  }
  try {
    kernscope::bench([] { throw 7; }, options);
  } catch (int thrown) {
    return thrown;
  }
}
