// Keeps a process's lines and allocations until they are flushed. Python would take longer over them than torch does
// over the operators. probe/recording/pending.py is the other half, and says what each function does.
#include "pending.h"

#include <pthread.h>

#include "address_map.h"

#define FLUSH_RECORDS 50000

typedef struct Scope {
  struct Scope* outer;
  uint64_t number;
  long site, unclassified_count;
  size_t refused_bytes;
} Scope;

long traincast_operator_count;
static Pending pending;
static uint64_t taken_count, scope_count;  // ever, of allocations that were taken and of scopes
// The allocations are numbered from 1. This has twice the number of the latest at each address, plus 1 once tagged.
static AddressMap latest;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread Scope* scope;

void add_bytes(Text* text, const char* bytes, size_t length) {
  if (text->length + length >= text->capacity) {
    text->capacity = 2 * (text->length + length) + 4096;
    if (!(text->bytes = realloc(text->bytes, text->capacity))) abort();
  }
  if (length) memcpy(text->bytes + text->length, bytes, length);
  text->length += length;
}

void add_field(Text* text, uint64_t number) {
  char field[24], *end = field + sizeof field, *start = end;
  do *--start = '0' + number % 10;
  while (number /= 10);
  *--start = ',';
  add_bytes(text, start, end - start);
}

Category category_named(const char* name) {
  Category category = {0};
  memcpy(category.name, name, strnlen(name, sizeof category.name - 1));
  return category;
}

Pending take_pending(void) {
  pthread_mutex_lock(&lock);
  Pending taken = pending;
  pending = (Pending){0}, taken_count += taken.allocation_count;
  pthread_mutex_unlock(&lock);
  return taken;
}

// Another thread of the parent may have been halfway through a change, so nothing old is touched.
void traincast_start_pending_after_fork(void) {
  pending = (Pending){0}, latest = (AddressMap){0}, lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

void traincast_add_line(const char* line) {
  pthread_mutex_lock(&lock);
  add_text(&pending.text, line), add_text(&pending.text, "\n"), pending.line_count++;
  pthread_mutex_unlock(&lock);
}

bool traincast_add_operator(long call, long site, long launches, bool is_replayed) {
  pthread_mutex_lock(&lock);
  Text* text = &pending.text;
  add_text(text, "[\"op\""), add_field(text, call), add_field(text, site), add_field(text, launches);
  add_text(text, is_replayed ? ",true]\n" : "]\n");
  traincast_operator_count++;
  bool is_full = ++pending.line_count + pending.allocation_count > FLUSH_RECORDS;
  pthread_mutex_unlock(&lock);
  return is_full;
}

static void add_allocation(Allocation allocation) {
  pthread_mutex_lock(&lock);
  if (pending.allocation_count == pending.allocation_capacity) {
    pending.allocation_capacity = 2 * pending.allocation_capacity + 64;
    if (!(pending.allocations = realloc(pending.allocations, pending.allocation_capacity * sizeof allocation))) abort();
  }
  allocation.text_length = pending.text.length;
  pending.allocations[pending.allocation_count++] = allocation;
  *value_at(&latest, allocation.address) = 2 * (taken_count + pending.allocation_count);
  pthread_mutex_unlock(&lock);
}

void traincast_add_allocation(uintptr_t address, long site, const char* category) {
  if (address) add_allocation((Allocation){address, .site = site, .category = category_named(category)});
}

bool traincast_add_to_scope(uintptr_t address) {
  if (!scope || !address) return false;
  add_allocation((Allocation){address, .scope = scope->number, .site = scope->site, .category = WORKSPACES});
  return ++scope->unclassified_count;
}

// Returns the latest allocation at the address, unless that has been taken. Call it with the lock.
static Allocation* pending_at(uintptr_t address) {
  uint64_t number = address ? *value_at(&latest, address) / 2 : 0;
  return number > taken_count ? &pending.allocations[number - taken_count - 1] : NULL;
}

void traincast_open_scope(long site) {
  Scope* opened = malloc(sizeof *opened);
  if (!opened) abort();
  *opened = (Scope){scope, __atomic_add_fetch(&scope_count, 1, __ATOMIC_RELAXED), .site = site};
  scope = opened;
}

size_t traincast_close_scope(void) {
  if (!scope) return 0;  // an interrupted block may be closed by the collector, in another thread
  Scope closed = *scope;
  free(scope), scope = closed.outer;
  return closed.refused_bytes;
}

bool traincast_refuse_in_scope(size_t size_bytes) {
  if (scope) scope->refused_bytes = size_bytes;
  return scope;
}

bool traincast_has_unclassified(void) { return scope->unclassified_count; }

void traincast_classify(const char* category, const uint64_t* addresses, size_t count) {
  if (!scope->unclassified_count) return;
  pthread_mutex_lock(&lock);
  for (size_t i = 0; i < count; i++) {
    Allocation* allocation = pending_at(addresses[i]);
    if (allocation && allocation->scope == scope->number)
      allocation->category = category_named(category), allocation->scope = 0, scope->unclassified_count--;
  }
  pthread_mutex_unlock(&lock);
}

uint64_t traincast_allocation_count(void) {
  pthread_mutex_lock(&lock);
  uint64_t count = taken_count + pending.allocation_count;
  pthread_mutex_unlock(&lock);
  return count;
}

void traincast_classify_since(const char* category, uint64_t count) {
  pthread_mutex_lock(&lock);
  for (size_t i = count > taken_count ? count - taken_count : 0; i < pending.allocation_count; i++)
    pending.allocations[i].category = category_named(category);
  pthread_mutex_unlock(&lock);
}

void traincast_make_optional(uintptr_t address) {
  pthread_mutex_lock(&lock);
  Allocation* allocation = pending_at(address);
  if (allocation) allocation->is_optional = true;
  pthread_mutex_unlock(&lock);
}

bool traincast_tag(uintptr_t address) {
  if (!address) return false;
  pthread_mutex_lock(&lock);
  uint64_t* value = value_at(&latest, address);
  bool is_first = *value && !(*value & 1);
  *value |= is_first;
  pthread_mutex_unlock(&lock);
  return is_first;
}
