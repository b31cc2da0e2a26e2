// An operator's arguments or results, read from torch's boxed stack without making Python objects of them.
#pragma once
#include <stdbool.h>

#include "virtual.h"

#pragma GCC visibility push(hidden)

// c10::IValue, and a std::vector of them.
typedef struct {
  uintptr_t payload;
  uint32_t tag;
} Value;
typedef struct {
  const Value *begin, *end;
} Values;

typedef struct {
  uint64_t* items;
  size_t count, capacity;
} Words;

typedef struct {
  Words words;      // all that decides what an operator does, but for the data and its addresses
  Words addresses;  // of the storage of each tensor on a card that has elements
  int32_t card;     // of the first tensor that is on one, or -1
  bool uses_card, uses_host, has_host_array;  // an array is more than one number
} Signature;
#define EMPTY_SIGNATURE ((Signature){.card = -1})

void append_word(Words* words, uint64_t word);
void* torch_symbol(const char* name);  // NULL if it has none

// Finds how this release lays values out, from the arguments of `sample.new_empty([3, 5], device="cpu",
// pin_memory=False)`. Returns whether they can be read.
bool learn_layout(Values arguments, uintptr_t sample_address);
// Adds the values to the signature. Returns false at one of another kind than numbers, text, dense tensors and lists.
bool add_values(Signature* signature, Values values);
void free_signature(Signature* signature);

#pragma GCC visibility pop
