// The part of a process's trace that is yet to be written.
#pragma once
#include <stdbool.h>

#include "virtual.h"

#pragma GCC visibility push(hidden)

typedef struct {
  char* bytes;
  size_t length, capacity;
} Text;

typedef struct {
  char name[16];
} Category;

// What is known at the moment of an allocation. Its size and stream are in the allocator's history.
typedef struct {
  uintptr_t address;
  size_t text_length;  // of the lines that came before it
  uint64_t scope;      // the number of the scope that has yet to classify it, or 0
  long site;
  Category category;
  bool is_optional;
} Allocation;

typedef struct {
  Text text;
  Allocation* allocations;
  size_t allocation_count, allocation_capacity, line_count;
} Pending;

#define WORKSPACES ((Category){"workspaces"})

void add_bytes(Text* text, const char* bytes, size_t length);
void add_field(Text* text, uint64_t number);  // a comma, and the number
static inline void add_text(Text* text, const char* string) { add_bytes(text, string, strlen(string)); }
Category category_named(const char* name);
Pending take_pending(void);  // the caller frees its text and its allocations

#pragma GCC visibility pop

// A scope collects what one operator allocates. Each thread has its own.
void traincast_open_scope(long site);
size_t traincast_close_scope(void);  // returns the bytes that the allocator refused in it, or 0
void traincast_classify(const char* category, const uint64_t* addresses, size_t count);
bool traincast_add_operator(long call, long site, long launches, bool is_replayed);  // returns whether to flush
