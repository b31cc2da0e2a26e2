// Gives huge pages to the large tensors with which the probe works out values on the host.
//
// Each is mapped afresh, written once and freed, so faulting its pages in would take as long as the arithmetic. The
// script's own tensors are left alone: their time and RAM are measured.
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "virtual.h"

#define HUGE_PAGE_BYTES (2 * MIB)
#define MIN_BYTES (32 * MIB)
#define TRIM_BYTES (128 * MIB)  // a block of this size sets the peak, to which the holes left by smaller ones would add

static __thread int wanted;

static int allocate(void** pointer, size_t alignment, size_t bytes) {
  if (wanted > 0 && bytes >= TRIM_BYTES) malloc_trim(0);
  int error = posix_memalign(pointer, alignment, bytes);
  // The advice ends with a block that has a mapping to itself. In the heap it would stay, for the script's blocks too.
  if (!error && wanted > 0 && bytes >= MIN_BYTES && *pointer > sbrk(0)) {
    size_t start = ((size_t)*pointer + HUGE_PAGE_BYTES - 1) & -HUGE_PAGE_BYTES;
    madvise((void*)start, ((size_t)*pointer + bytes - start) & -HUGE_PAGE_BYTES, MADV_HUGEPAGE);
  }
  return error;
}

static void* replacement_for(const char* name) { return strcmp(name, "posix_memalign") ? NULL : allocate; }

static void take_allocations(void) { redirect_imports_of("libc10.so", replacement_for); }

// Called with +1 and -1 around this thread's work, once torch is loaded.
void traincast_want_huge_pages(int change) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, take_allocations);
  wanted += change;
}
