// Kernels for AMD's GPUs, with calls that are inlined two deep.
#define DEVICE __attribute__((device, always_inline)) inline
#define LANE __builtin_amdgcn_workitem_id_x()

DEVICE unsigned follow(const unsigned* links, unsigned at) {
  return links[at];  // load
}
DEVICE unsigned two_steps(const unsigned* links, unsigned at) {
  at = follow(links, at);  // first step
  return follow(links, at + 1);
}
extern "C" __attribute__((global)) void latency(unsigned* links, int steps) {
  unsigned at = LANE;
  for (int i = 0; i < steps; i++) at = two_steps(links, at);  // loop
  links[LANE] = at;
}

template <int STEPS> __attribute__((global)) void chain(float* out) {
  float x = LANE;
  for (int i = 0; i < STEPS; i++) x = x * x + 0.25f;  // multiply
  out[LANE] = x;
}
template __attribute__((global)) void chain<9>(float*);
