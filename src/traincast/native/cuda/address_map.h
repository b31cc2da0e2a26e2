// A hash table from addresses to numbers. It only grows, and its user does the locking.
#pragma once
#include <stdint.h>
#include <stdlib.h>

typedef struct {
  uintptr_t address;  // 0 in an empty slot
  uint64_t value;
} AddressSlot;

typedef struct {
  AddressSlot* slots;
  size_t count, capacity;  // which is a power of two
} AddressMap;

static inline AddressSlot* address_slot(const AddressMap* map, uintptr_t address) {
  for (size_t index = address * 0x9E3779B97F4A7C15 >> 32;; index++) {
    AddressSlot* slot = &map->slots[index & (map->capacity - 1)];
    if (!slot->address || slot->address == address) return slot;
  }
}

// Returns where the address's value is kept, until the next call. A new one is 0. Nothing may be kept for address 0.
static inline uint64_t* value_at(AddressMap* map, uintptr_t address) {
  if (2 * map->count >= map->capacity) {
    AddressMap old = *map;
    map->capacity = 2 * old.capacity ?: 64;
    if (!(map->slots = calloc(map->capacity, sizeof *map->slots))) abort();
    for (size_t i = 0; i < old.capacity; i++)
      if (old.slots[i].address) *address_slot(map, old.slots[i].address) = old.slots[i];
    free(old.slots);
  }
  AddressSlot* slot = address_slot(map, address);
  if (!slot->address) slot->address = address, map->count++;
  return &slot->value;
}
