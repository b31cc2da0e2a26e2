// Joins the pending lines and allocations with the allocator's history, into the text of the trace.
//
// The history has sizes, streams and the true order, but no sites, and no place among the operators.
#include "address_map.h"
#include "pending.h"
#include "python.h"

enum { ALLOC, FREE_REQUESTED, FREE_COMPLETED, SEGMENT_FREE = 4, SEGMENT_UNMAP = 6 };  // as torch numbers them

typedef struct {
  uint64_t action, device, address, size_bytes, stream;
} Event;

typedef struct {
  Text text;
  const Event* events;
  const Allocation** allocations;  // of each event, or NULL
  size_t next_event[MAX_DEVICES];  // the first that may be unwritten
  long (*current_site)(void);      // for an allocation that only the history has
} Writer;

static uint64_t stream_number(uint64_t stream) {
  static AddressMap numbers;  // each plus 1. The GIL guards it
  uint64_t* number = value_at(&numbers, stream + 1);
  return (*number = *number ?: numbers.count) - 1;
}

static void write_allocation(Writer* writer, const Event* event, const Allocation* known) {
  Allocation made = known ? *known : (Allocation){.site = writer->current_site(), .category = WORKSPACES};
  Text* text = &writer->text;
  add_text(text, "[\"alloc\""), add_field(text, event->address), add_field(text, event->size_bytes);
  add_field(text, event->device), add_field(text, stream_number(event->stream)), add_field(text, made.site);
  add_text(text, ",\""), add_text(text, made.category.name), add_text(text, made.is_optional ? "\",1]\n" : "\",0]\n");
}

static void write_empty_cache(Text* text) {
  const char* line = "[\"empty_cache\"]\n";
  size_t length = strlen(line);
  if (text->length < length || memcmp(text->bytes + text->length - length, line, length)) add_text(text, line);
}

// Writes the device's events that come before `end`.
static void write_events(Writer* writer, uint64_t device, size_t end) {
  Text* text = &writer->text;
  for (size_t* next = &writer->next_event[device]; *next < end; ++*next) {
    const Event* event = &writer->events[*next];
    if (event->device != device) continue;
    switch (event->action) {
      case ALLOC: write_allocation(writer, event, writer->allocations[*next]); break;
      case FREE_REQUESTED:
      case FREE_COMPLETED:
        add_text(text, event->action == FREE_REQUESTED ? "[\"free\"" : "[\"reusable\"");
        add_field(text, event->address), add_text(text, "]\n");
        break;
      case SEGMENT_FREE:
      case SEGMENT_UNMAP: write_empty_cache(text);
    }
  }
}

// Pairs events and allocations by address, since threads that allocate at once may be called back in another order
// than the history has. Sets each allocation's `ends` to its event's position plus 1.
static void pair(Writer* writer, size_t event_count, const Pending* pending, size_t* ends) {
  AddressMap first = {0};  // the earliest unpaired allocation at each address, counted from 1
  size_t* following = calloc(pending->allocation_count + 1, sizeof *following);
  if (!following) abort();
  for (size_t number = pending->allocation_count; number; number--) {
    uint64_t* earliest = value_at(&first, pending->allocations[number - 1].address);
    following[number] = *earliest, *earliest = number;
  }
  for (size_t i = 0; i < event_count; i++) {
    uint64_t* earliest = writer->events[i].action == ALLOC ? value_at(&first, writer->events[i].address) : NULL;
    if (!earliest || !*earliest) continue;
    writer->allocations[i] = &pending->allocations[*earliest - 1], ends[*earliest - 1] = i + 1;
    *earliest = following[*earliest];
  }
  free(first.slots), free(following);
}

// Takes all that is pending, and returns it as bytes. `events` are the allocator's since the last call.
PyObject* traincast_take_lines(const Event* events, size_t event_count, long (*current_site)(void)) {
  Pending pending = take_pending();
  Writer writer = {
      .events = events, .allocations = calloc(event_count + 1, sizeof(void*)), .current_site = current_site};
  size_t *ends = calloc(pending.allocation_count + 1, sizeof *ends), copied = 0;
  if (!writer.allocations || !ends) abort();
  pair(&writer, event_count, &pending, ends);
  for (size_t i = 0; i < pending.allocation_count; i++) {
    add_bytes(&writer.text, pending.text.bytes + copied, pending.allocations[i].text_length - copied);
    copied = pending.allocations[i].text_length;
    if (ends[i]) write_events(&writer, events[ends[i] - 1].device, ends[i]);
  }
  add_bytes(&writer.text, pending.text.bytes + copied, pending.text.length - copied);
  for (uint64_t device = 0; device < MAX_DEVICES; device++) write_events(&writer, device, event_count);
  PyObject* lines = PyBytes_FromStringAndSize(writer.text.bytes, writer.text.length);
  free(writer.text.bytes), free(writer.allocations), free(ends), free(pending.text.bytes), free(pending.allocations);
  return lines;
}
