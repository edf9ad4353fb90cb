/* A user's own Kokkos tool, which prints what it is told. */
#include <stdint.h>
#include <stdio.h>

struct space { char name[64]; };

void kokkosp_init_library(int order, uint64_t version, uint32_t count, void* devices) { puts("tool init"); }
void kokkosp_finalize_library(void) { puts("tool finalize"); }
void kokkosp_begin_parallel_for(const char* name, uint32_t device, uint64_t* id) { *id = 77, printf("tool for %s\n", name); }
void kokkosp_end_parallel_for(uint64_t id) { printf("tool end %d\n", (int)id); }
void kokkosp_create_profile_section(const char* name, uint32_t* id) { *id = 500; }
void kokkosp_start_profile_section(uint32_t id) { printf("tool section %u\n", id); }
void kokkosp_begin_deep_copy(struct space to_space, const char* to, const void* to_data, struct space from_space,
                             const char* from, const void* from_data, uint64_t bytes) {
  printf("tool copy %s %s %s %s %d\n", to_space.name, to, from_space.name, from, (int)bytes);
}
