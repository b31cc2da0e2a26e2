// Gives huge pages, or those of one that was just freed, to the large tensors with which the probe works out values.
//
// Each would be mapped afresh, written once and freed, and faulting its pages in takes as long as the arithmetic. The
// script's own tensors are left alone: their time and RAM are measured.
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "virtual.h"

#define HUGE_PAGE_BYTES (2 * MIB)
#define MIN_BYTES (32 * MIB)
#define TRIM_BYTES (128 * MIB)  // a block of this size sets the peak, to which the holes left by smaller ones would add
#define MIN_SPARE_BYTES (4 * MIB)
#define MAX_SPARES 16

static __thread int wanted, spare_count;
static __thread void* spares[MAX_SPARES];

static void release(void* block) {
  if (wanted > 0 && spare_count < MAX_SPARES && malloc_usable_size(block) >= MIN_SPARE_BYTES)
    spares[spare_count++] = block;
  else
    free(block);
}

// Returns a spare block of about this size. If there is none, it frees as much, so that spares never raise the peak.
static void* take_spare(size_t alignment, size_t bytes) {
  for (int i = 0; i < spare_count; i++) {
    void* block = spares[i];
    size_t size = malloc_usable_size(block);
    if (size < bytes || size > bytes + bytes / 16 || (size_t)block % alignment) continue;
    spares[i] = spares[--spare_count];
    return block;
  }
  for (size_t freed = 0; freed < bytes && spare_count; free(spares[spare_count]))
    freed += malloc_usable_size(spares[--spare_count]);
  return NULL;
}

static int allocate(void** pointer, size_t alignment, size_t bytes) {
  if (bytes >= MIN_SPARE_BYTES && (*pointer = take_spare(alignment, bytes))) return 0;
  if (wanted > 0 && bytes >= TRIM_BYTES) malloc_trim(0);
  int error = posix_memalign(pointer, alignment, bytes);
  // The advice ends with a block that has a mapping to itself. In the heap it would stay, for the script's blocks too.
  if (!error && wanted > 0 && bytes >= MIN_BYTES && *pointer > sbrk(0)) {
    size_t start = ((size_t)*pointer + HUGE_PAGE_BYTES - 1) & -HUGE_PAGE_BYTES;
    madvise((void*)start, ((size_t)*pointer + bytes - start) & -HUGE_PAGE_BYTES, MADV_HUGEPAGE);
  }
  return error;
}

static void* replacement_for(const char* name) {
  return !strcmp(name, "posix_memalign") ? (void*)allocate : !strcmp(name, "free") ? (void*)release : NULL;
}

static void take_allocations(void) { redirect_imports_of("libc10.so", replacement_for); }

// Called with +1 and -1 around this thread's work, once torch is loaded.
void traincast_want_huge_pages(int change) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, take_allocations);
  wanted += change;
  while (!wanted && spare_count) free(spares[--spare_count]);
}
