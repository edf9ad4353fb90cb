/* Uses every kind of NVTX range, and prints the levels that it is given. */
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void* worker(void* range) {
  nvtxNameOsThreadA(gettid(), "loader");
  nvtxRangePushA("read");
  nvtxRangeEnd(*(nvtxRangeId_t*)range);
  nvtxRangePop();
  return NULL;
}

int main(void) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
  nvtxEventAttributes_t registered = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  nvtxEventAttributes_t plain = registered;
  registered.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  registered.message.registered = nvtxDomainRegisterStringW(domain, L"sweep");
  plain.messageType = NVTX_MESSAGE_TYPE_ASCII;
  plain.message.ascii = "a, b";

  printf("%d", nvtxRangePushA("step"));
  printf(" %d", nvtxRangePushW(L"größe"));
  printf(" %d", nvtxDomainRangePushEx(domain, &registered));
  nvtxMarkEx(&plain);
  printf(" %d", nvtxDomainRangePop(nvtxDomainCreateW(L"solver")));
  printf(" %d", nvtxRangePop());
  nvtxRangePushA("aten::add, seq = 1, op_id = 7"), nvtxRangePop();
  nvtxRangePushA("aten::add, op_id = 8"), nvtxRangePop();
  nvtxDomainRangeEnd(domain, nvtxDomainRangeStartEx(domain, &plain));
  printf(" %d\n", nvtxRangePop());

  pthread_t thread;
  nvtxRangeId_t request = nvtxRangeStartA("request");
  pthread_create(&thread, NULL, worker, &request);
  pthread_join(thread, NULL);

  static nvtxRangeId_t in_flight[1000];
  for (int i = 0; i < 1000; i++) in_flight[i] = nvtxRangeStartA("in flight");
  for (int i = 0; i < 1000; i++) nvtxRangeEnd(in_flight[i]);
  return 0;
}
