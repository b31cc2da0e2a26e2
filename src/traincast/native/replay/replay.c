// memory/replay.py's loop and memory/allocator.py, for torch's default settings alone. A search for the least memory
// replays a timeline dozens of times. The Python is the definition, and a test holds this equal to it.
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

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

typedef struct {
  int64_t size, address;  // the block's, so that a search stays in the cache
  Block* block;
} Entry;

typedef struct {
  Entry* free;  // by size, then address
  int64_t count, room;
} Pool;

struct Block {
  int64_t address, size;
  Block *before, *after;
  Pool* pool;
  bool in_use;
};

typedef struct {
  Pool* pools;  // the large and the small one of each stream
  Block *unused, *spare;  // those never used, and a chain of those that were merged away
  int64_t pool_count, limit_bytes, reserved_bytes, peak_reserved_bytes, refused_bytes, next_address;
} Allocator;

static int64_t round_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

static bool is_before(const Entry* entry, int64_t size, int64_t address) {
  return entry->size < size + (entry->address < address);
}

// Without branches, which the processor could not predict.
static int64_t position_of(const Pool* pool, int64_t size, int64_t address) {
  if (!pool->count) return 0;
  const Entry* first = pool->free;
  for (int64_t count = pool->count; count > 1; count -= count / 2)
    first += count / 2 & -(int64_t)is_before(first + count / 2 - 1, size, address);
  return first - pool->free + is_before(first, size, address);
}

static int64_t position_of_block(const Block* block) { return position_of(block->pool, block->size, block->address); }

static void add(Block* block) {
  Pool* pool = block->pool;
  int64_t position = position_of_block(block);
  memmove(pool->free + position + 1, pool->free + position, (pool->count++ - position) * sizeof(Entry));
  pool->free[position] = (Entry){block->size, block->address, block};
}

static void take(Pool* pool, int64_t position) {
  memmove(pool->free + position, pool->free + position + 1, (--pool->count - position) * sizeof(Entry));
}

// Takes the entry at this position and adds the block, which mostly belongs close by.
static void exchange(int64_t position, Block* block) {
  Entry *entry = block->pool->free + position, *first = block->pool->free, *last = first + block->pool->count - 1;
  for (; entry > first && !is_before(entry - 1, block->size, block->address); entry--) entry[0] = entry[-1];
  for (; entry < last && is_before(entry + 1, block->size, block->address); entry++) entry[0] = entry[1];
  *entry = (Entry){block->size, block->address, block};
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
  bool joins_before = block->before && !block->before->in_use, joins_after = block->after && !block->after->in_use;
  if (!joins_before && !joins_after) {
    add(block);
    return;
  }
  if (joins_before && joins_after) take(block->pool, position_of_block(block->before));
  int64_t position = position_of_block(joins_after ? block->after : block->before);
  if (joins_after) merge_with_next(allocator, block);
  if (joins_before) merge_with_next(allocator, block = block->before);
  exchange(position, block);
}

static void empty_cache(Allocator* allocator) {
  for (Pool* pool = allocator->pools; pool < allocator->pools + allocator->pool_count; pool++) {
    int64_t kept = 0;
    for (int64_t i = 0; i < pool->count; i++) {
      Block* block = pool->free[i].block;
      if (block->before || block->after)
        pool->free[kept++] = pool->free[i];
      else
        allocator->reserved_bytes -= block->size;
    }
    pool->count = kept;
  }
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

static Block* allocate(Allocator* allocator, Pool* pool, int64_t size_bytes) {
  int64_t size = round_up(size_bytes, 512), position = position_of(pool, size, -1);
  bool is_cached = position < pool->count;
  Block* block = is_cached ? pool->free[position].block : grow(allocator, pool, size);
  if (!block) return NULL;
  if (block->size - size > (size <= MIB ? 0 : MIB)) {
    Block* rest = new_block(allocator);
    *rest = (Block){block->address + size, block->size - size, block, block->after, pool, false};
    if (rest->after) rest->after->before = rest;
    block->after = rest, block->size = size;
    is_cached ? exchange(position, rest) : add(rest);
  } else if (is_cached) {
    take(pool, position);
  }
  block->in_use = true;
  return block;
}

// No event adds more than one entry. Returns false if the host has no memory for that.
static bool make_room(Pool* pool) {
  if (pool->count < pool->room) return true;
  Entry* entries = realloc(pool->free, (pool->room = 2 * pool->room + 16) * sizeof(Entry));
  if (entries) pool->free = entries;
  return entries;
}

static bool run(Allocator* allocator, const Timeline* timeline, Block** blocks, bool* dropped, int64_t* block_bytes,
                Totals* totals, Outcome* outcome) {
  int64_t allocated_bytes = 0;
  for (int64_t event = 0; event < timeline->event_count; event++) {
    int64_t kind = timeline->kinds[event], index = timeline->indices[event];
    if (kind == ALLOCATE) {
      int64_t workspace = timeline->workspaces[index], size_bytes = timeline->sizes_bytes[index];
      if (workspace >= 0 && dropped[workspace]) continue;
      Pool* pool = &allocator->pools[2 * timeline->streams[index] + (size_bytes <= MIB)];
      if (!make_room(pool)) return false;
      if ((blocks[index] = allocate(allocator, pool, size_bytes))) {
        allocated_bytes += block_bytes[index] = blocks[index]->size;
        if (allocated_bytes > outcome->peak_allocated_bytes)
          outcome->peak_allocated_bytes = allocated_bytes, outcome->peak_event = event;
      } else if (workspace >= 0) {
        outcome->workspaces_dropped = dropped[workspace] = true;
      } else {
        return true;
      }
    } else if (kind == FREE) {
      allocated_bytes -= block_bytes[index];
    } else if (kind == REUSE && blocks[index]) {
      if (!make_room(blocks[index]->pool)) return false;
      give_back(allocator, blocks[index]);
      blocks[index] = NULL;
    } else if (kind == CHECK) {
      totals[index] = (Totals){allocated_bytes, allocator->reserved_bytes};
    } else if (kind == EMPTY_CACHE) {
      empty_cache(allocator);
    }
  }
  outcome->passed = true;
  return true;
}

// `block_bytes` and `outcome` start as zeros. Returns false if the host has no memory for it.
bool traincast_replay(const int64_t* kinds, const int64_t* indices, const int64_t* sizes_bytes, const int64_t* streams,
                      const int64_t* workspaces, int64_t* block_bytes, Totals* totals, Outcome* outcome,
                      int64_t event_count, int64_t count, int64_t stream_count, int64_t limit_bytes) {
  Timeline timeline = {kinds, indices, sizes_bytes, streams, workspaces, event_count};
  // An event makes at most a segment and a remainder. Few of these pages are ever touched.
  Block* all_blocks = malloc((2 * event_count + 1) * sizeof(Block));
  Block** blocks = calloc(count + 1, sizeof(Block*));
  bool* dropped = calloc(count + 1, sizeof(bool));
  Allocator allocator = {.pools = calloc(2 * stream_count + 1, sizeof(Pool)), .unused = all_blocks,
                         .pool_count = 2 * stream_count, .limit_bytes = limit_bytes, .refused_bytes = INT64_MAX};
  bool has_memory = all_blocks && blocks && dropped && allocator.pools &&
                    run(&allocator, &timeline, blocks, dropped, block_bytes, totals, outcome);
  outcome->peak_reserved_bytes = allocator.peak_reserved_bytes, outcome->refused_bytes = allocator.refused_bytes;
  for (int64_t i = 0; allocator.pools && i < allocator.pool_count; i++) free(allocator.pools[i].free);
  free(all_blocks), free(blocks), free(dropped), free(allocator.pools);
  return has_memory;
}
