// Listens to torch's caching allocator, whose own history is slow to keep and slower to read.
//
// The method that takes a listener is not exported, so it is looked up in the library's table of symbols.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "python.h"
#include "signatures.h"

#define ATTACH "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator27attachAllocatorTraceTrackerE"

// The beginning of torch's TraceEntry, and a std::function that holds nothing.
typedef struct {
  int32_t action;
  int8_t device;
  uintptr_t address, context[2], stream, bytes;
} Entry;
typedef struct {
  uintptr_t held[2];
  bool (*manage)(void);
  void (*invoke)(const void* held, const Entry* entry);
} Listener;

static Words events;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool manage_nothing(void) { return false; }

static void listen_to(const void* held, const Entry* entry) {
  const uint64_t words[] = {entry->action, entry->device, entry->address, entry->bytes, entry->stream};
  pthread_mutex_lock(&lock);
  for (size_t i = 0; i < sizeof words / sizeof *words; i++) append_word(&events, words[i]);
  pthread_mutex_unlock(&lock);
}

// Returns the offset of the function whose name has this beginning, or 0. A part that was split off has a suffix.
static uintptr_t offset_in(const char* file, const char* beginning) {
  const ElfW(Ehdr)* header = (const void*)file;
  const ElfW(Shdr)* sections = (const void*)(file + header->e_shoff);
  for (int i = 0; i < header->e_shnum; i++) {
    if (sections[i].sh_type != SHT_SYMTAB) continue;
    const ElfW(Sym)* symbols = (const void*)(file + sections[i].sh_offset);
    for (size_t j = 0; j < sections[i].sh_size / sizeof *symbols; j++) {
      const char* name = file + sections[sections[i].sh_link].sh_offset + symbols[j].st_name;
      if (!strncmp(name, beginning, strlen(beginning)) && !strchr(name, '.')) return symbols[j].st_value;
    }
  }
  return 0;
}

// Call once CUDA has started, with torch's native allocator. It does nothing if the library is stripped.
void traincast_listen_to_allocator(void) {
  void** allocator = torch_symbol("_ZN3c104cuda20CUDACachingAllocator9allocatorE");
  Dl_info library;
  int descriptor = allocator && dladdr(allocator, &library) ? open(library.dli_fname, O_RDONLY | O_CLOEXEC) : -1;
  if (descriptor < 0) return;
  size_t bytes = (size_t)lseek(descriptor, 0, SEEK_END);
  char* file = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  if (file == MAP_FAILED) return;
  uintptr_t offset = offset_in(file, ATTACH);
  munmap(file, bytes);
  void (*attach)(void* allocator, Listener*) = (void*)((char*)library.dli_fbase + offset);
  if (offset) attach(*allocator, &(Listener){.manage = manage_nothing, .invoke = listen_to});
}

// Returns the events since the last call, as bytes: five words for each.
PyObject* traincast_take_allocator_events(void) {
  pthread_mutex_lock(&lock);
  Words taken = events;
  events = (Words){0};
  pthread_mutex_unlock(&lock);
  PyObject* bytes = PyBytes_FromStringAndSize((char*)taken.items, taken.count * sizeof *taken.items);
  free(taken.items);
  return bytes;
}
