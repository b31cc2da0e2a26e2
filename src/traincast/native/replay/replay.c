// memory/replay.py's loop and memory/allocator.py, for torch's default settings alone. A search for the least memory
// replays a timeline dozens of times. The Python is the definition, and a test holds this equal to it.
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define MIB ((int64_t)1 << 20)

enum { ALLOCATE, FREE, REUSE, EMPTY_CACHE, CONFIGURE, CHECK };

typedef struct {
  const int64_t *kinds, *indices;                     // of each event
  const int64_t *sizes_bytes, *streams, *workspaces;  // of each allocation; the last is -1 unless it is optional
  int64_t event_count;
} Timeline;

typedef struct {
  int64_t allocated_bytes, reserved_bytes;
} Totals;

typedef struct {
  int64_t passed, peak_allocated_bytes, peak_reserved_bytes, peak_event, workspaces_dropped, refused_bytes;
} Outcome;

typedef struct Block Block;

// A pool's free blocks are sorted into bins by size, and within a bin into a treap by size and then address. Most bins
// have one block or none, so the best fit is found in a few steps.
enum { BIN_BITS = 5, BIN_COUNT = 64 << BIN_BITS };

typedef struct {
  Block* bins[BIN_COUNT];
  uint64_t filled[BIN_COUNT / 64];  // a bit for each bin
} Pool;

struct Block {
  int64_t address, size;
  Block *before, *after;  // in its segment
  Block *lower, *higher;  // in its bin
  Pool* pool;
  bool in_use;
};

typedef struct {
  Pool* pools;            // the large and the small one of each stream
  Block *unused, *spare;  // those never used, and a chain of those that were merged away
  int64_t pool_count, limit_bytes, reserved_bytes, peak_reserved_bytes, refused_bytes, next_address;
} Allocator;

static int64_t round_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

static unsigned bin_of(int64_t size) {
  unsigned shift = 63 - __builtin_clzll(size) - BIN_BITS;
  return (shift << BIN_BITS) + (size >> shift);
}

static bool is_lower(const Block* one, const Block* other) {
  return one->size < other->size + (one->address < other->address);
}

static uint64_t priority_of(const Block* block) { return (uint64_t)block->address / 512 * 0x9E3779B97F4A7C15; }

static void add(Block* block) {
  unsigned bin = bin_of(block->size);
  block->pool->filled[bin / 64] |= (uint64_t)1 << bin % 64;
  Block **link = &block->pool->bins[bin], **lower = &block->lower, **higher = &block->higher;
  while (*link && priority_of(*link) > priority_of(block))
    link = is_lower(block, *link) ? &(*link)->lower : &(*link)->higher;
  for (Block* rest = *link; rest;) {
    if (is_lower(rest, block))
      *lower = rest, lower = &rest->higher, rest = rest->higher;
    else
      *higher = rest, higher = &rest->lower, rest = rest->lower;
  }
  *lower = *higher = NULL, *link = block;
}

static void unlink_at(Block** link) {
  Block *lower = (*link)->lower, *higher = (*link)->higher;
  while (lower && higher) {
    if (priority_of(lower) > priority_of(higher))
      *link = lower, link = &lower->higher, lower = lower->higher;
    else
      *link = higher, link = &higher->lower, higher = higher->lower;
  }
  *link = lower ? lower : higher;
}

static void note_if_empty(Pool* pool, unsigned bin) {
  pool->filled[bin / 64] &= ~((uint64_t)!pool->bins[bin] << bin % 64);
}

static Block* take(Block* block) {
  unsigned bin = bin_of(block->size);
  Block** link = &block->pool->bins[bin];
  while (*link != block) link = is_lower(block, *link) ? &(*link)->lower : &(*link)->higher;
  unlink_at(link);
  note_if_empty(block->pool, bin);
  return block;
}

// The first bin from this one on that has a block, or BIN_COUNT.
static unsigned next_filled(const Pool* pool, unsigned bin) {
  for (; bin < BIN_COUNT; bin = bin / 64 * 64 + 64)
    if (pool->filled[bin / 64] >> bin % 64) return bin + __builtin_ctzll(pool->filled[bin / 64] >> bin % 64);
  return BIN_COUNT;
}

static Block* best_fit(const Pool* pool, int64_t size) {
  Block* best = NULL;
  for (unsigned bin = bin_of(size); !best && (bin = next_filled(pool, bin)) < BIN_COUNT; bin++)
    for (Block* block = pool->bins[bin]; block;) block = block->size < size ? block->higher : (best = block)->lower;
  return best;
}

static Block* new_block(Allocator* allocator) {
  Block* block = allocator->spare;
  if (!block) return allocator->unused++;
  allocator->spare = block->after;
  return block;
}

static void merge_with_next(Allocator* allocator, Block* block) {
  Block* next = block->after;
  block->size += next->size;
  if ((block->after = next->after)) block->after->before = block;
  next->after = allocator->spare, allocator->spare = next;
}

static void give_back(Allocator* allocator, Block* block) {
  block->in_use = false;
  if (block->after && !block->after->in_use) take(block->after), merge_with_next(allocator, block);
  if (block->before && !block->before->in_use) merge_with_next(allocator, block = take(block->before));
  add(block);
}

static void release_segments(Allocator* allocator, Block** link) {
  Block* block = *link;
  if (!block) return;
  release_segments(allocator, &block->lower), release_segments(allocator, &block->higher);
  if (!block->before && !block->after) allocator->reserved_bytes -= block->size, unlink_at(link);
}

static void empty_cache(Allocator* allocator) {
  for (Pool* pool = allocator->pools; pool < allocator->pools + allocator->pool_count; pool++)
    for (unsigned bin = bin_of(2 * MIB); (bin = next_filled(pool, bin)) < BIN_COUNT; bin++)
      release_segments(allocator, &pool->bins[bin]), note_if_empty(pool, bin);
}

static bool reserve(Allocator* allocator, int64_t size) {
  int64_t wanted_bytes = allocator->reserved_bytes + size;
  if (wanted_bytes > allocator->limit_bytes) {
    if (wanted_bytes < allocator->refused_bytes) allocator->refused_bytes = wanted_bytes;
    return false;
  }
  allocator->reserved_bytes = wanted_bytes;
  if (wanted_bytes > allocator->peak_reserved_bytes) allocator->peak_reserved_bytes = wanted_bytes;
  return true;
}

static Block* grow(Allocator* allocator, Pool* pool, int64_t size) {
  int64_t segment_bytes = size <= MIB ? 2 * MIB : size < 10 * MIB ? 20 * MIB : round_up(size, 2 * MIB);
  if (!reserve(allocator, segment_bytes)) {
    empty_cache(allocator);
    if (!reserve(allocator, segment_bytes)) return NULL;
  }
  Block* block = new_block(allocator);
  *block = (Block){.address = allocator->next_address, .size = segment_bytes, .pool = pool};
  allocator->next_address += segment_bytes;
  return block;
}

static Block* allocate(Allocator* allocator, int64_t size_bytes, int64_t stream) {
  int64_t size = round_up(size_bytes, 512);
  Pool* pool = &allocator->pools[2 * stream + (size <= MIB)];
  Block* block = best_fit(pool, size);
  if (!(block = block ? take(block) : grow(allocator, pool, size))) return NULL;
  if (block->size - size > (size <= MIB ? 0 : MIB)) {
    Block* rest = new_block(allocator);
    *rest = (Block){block->address + size, block->size - size, block, block->after, .pool = pool};
    if (rest->after) rest->after->before = rest;
    block->after = rest, block->size = size;
    add(rest);
  }
  block->in_use = true;
  return block;
}

static void run(Allocator* allocator, const Timeline* timeline, Block** blocks, bool* dropped, int64_t* block_bytes,
                Totals* totals, Outcome* outcome) {
  int64_t allocated_bytes = 0;
  for (int64_t event = 0; event < timeline->event_count; event++) {
    int64_t kind = timeline->kinds[event], index = timeline->indices[event];
    if (kind == ALLOCATE) {
      int64_t workspace = timeline->workspaces[index];
      if (workspace >= 0 && dropped[workspace]) continue;
      if ((blocks[index] = allocate(allocator, timeline->sizes_bytes[index], timeline->streams[index]))) {
        allocated_bytes += block_bytes[index] = blocks[index]->size;
        if (allocated_bytes > outcome->peak_allocated_bytes)
          outcome->peak_allocated_bytes = allocated_bytes, outcome->peak_event = event;
      } else if (workspace >= 0) {
        outcome->workspaces_dropped = dropped[workspace] = true;
      } else {
        return;
      }
    } else if (kind == FREE) {
      allocated_bytes -= block_bytes[index];
    } else if (kind == REUSE && blocks[index]) {
      give_back(allocator, blocks[index]);
      blocks[index] = NULL;
    } else if (kind == CHECK) {
      totals[index] = (Totals){allocated_bytes, allocator->reserved_bytes};
    } else if (kind == EMPTY_CACHE) {
      empty_cache(allocator);
    }
  }
  outcome->passed = true;
}

// Every size is positive. `block_bytes` and `outcome` start as zeros. Returns false if the host has no memory for it.
bool replay_timeline(const int64_t* kinds, const int64_t* indices, const int64_t* sizes_bytes, const int64_t* streams,
                     const int64_t* workspaces, int64_t* block_bytes, Totals* totals, Outcome* outcome,
                     int64_t event_count, int64_t count, int64_t stream_count, int64_t limit_bytes) {
  Timeline timeline = {kinds, indices, sizes_bytes, streams, workspaces, event_count};
  // An event makes at most a segment and a remainder. Few of these pages are ever touched.
  Block* all_blocks = malloc((2 * event_count + 1) * sizeof(Block));
  Block** blocks = calloc(count + 1, sizeof(Block*));
  bool* dropped = calloc(count + 1, sizeof(bool));
  Allocator allocator = {.pools = calloc(2 * stream_count + 1, sizeof(Pool)), .unused = all_blocks,
                         .pool_count = 2 * stream_count, .limit_bytes = limit_bytes, .refused_bytes = INT64_MAX};
  bool has_memory = all_blocks && blocks && dropped && allocator.pools;
  if (has_memory) run(&allocator, &timeline, blocks, dropped, block_bytes, totals, outcome);
  outcome->peak_reserved_bytes = allocator.peak_reserved_bytes, outcome->refused_bytes = allocator.refused_bytes;
  free(all_blocks), free(blocks), free(dropped), free(allocator.pools);
  return has_memory;
}
