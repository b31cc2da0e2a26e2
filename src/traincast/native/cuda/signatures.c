// Reads torch's boxed values: tensors through its stable C interface, and the rest by a layout that is checked first.
#include "signatures.h"

#include <dlfcn.h>

enum { NONE_TAG = 0, TENSOR_TAG = 1, DOUBLE_TAG = 3, INT_TAG = 5 };
enum { BOOL_TAG = -4, STRING_TAG = -2, LIST_TAG = 0, DEVICE_TAG = 4 };  // from `list_tag`, which has moved before
enum { CPU = 0, CUDA = 1 };
enum { FLOAT64 = 7 };  // the last of the types of integers and reals that all releases promote
enum { FIRST_FIELD_BYTES = 16 };  // in one of torch's counted objects, after its table of methods and its counts

typedef struct {
  int8_t with_dimensions, wrapped, without_dimensions;
} ResultTypes;

static int list_tag;
static uintptr_t undefined_tensor;
// A value that holds a tensor is laid out as an at::Tensor is.
static int (*get_dtype)(const Value*, int32_t*), (*get_device_type)(const Value*, int32_t*);
static int (*get_device_index)(const Value*, int32_t*);
static int (*get_dim)(const Value*, int64_t*), (*get_storage_offset)(const Value*, int64_t*);
static int (*get_storage_size)(const Value*, int64_t*), (*get_data_ptr)(const Value*, const void**);
static int (*get_sizes)(const Value*, const int64_t**), (*get_strides)(const Value*, const int64_t**);
static ResultTypes (*update_result_types)(const Value*, const ResultTypes*);

void* torch_symbol(const char* name) {
  static void* torch;
  if (!torch) torch = dlopen("libtorch_python.so", RTLD_LAZY | RTLD_NOLOAD);
  return torch ? dlsym(torch, name) : NULL;
}

void append_word(Words* words, uint64_t word) {
  if (words->count == words->capacity) {
    words->capacity = 2 * words->capacity + 64;
    if (!(words->items = realloc(words->items, words->capacity * sizeof word))) abort();
  }
  words->items[words->count++] = word;
}

static const void* first_field(uintptr_t object) { return (const char*)object + FIRST_FIELD_BYTES; }

// A tensor begins with its storage, and that with its address.
static uintptr_t address_of(const Value* tensor) {
  uintptr_t storage = *(const uintptr_t*)first_field(tensor->payload);
  return storage ? *(const uintptr_t*)first_field(storage) : 0;
}

bool learn_layout(Values arguments, uintptr_t sample_address) {
#define FIND(name) (name = torch_symbol("aoti_torch_" #name))
  undefined_tensor = (uintptr_t)torch_symbol("_ZN3c1019UndefinedTensorImpl10_singletonE");
  update_result_types = torch_symbol("_ZN2at6native24update_result_type_stateERKNS_6TensorERKNS0_15ResultTypeStateE");
  if (!(FIND(get_dtype) && FIND(get_device_type) && FIND(get_dim) && FIND(get_storage_offset) && FIND(get_sizes) &&
        FIND(get_strides) && FIND(get_storage_size) && FIND(get_data_ptr) && FIND(get_device_index) &&
        undefined_tensor && update_result_types))
    return false;
  const Value* given = arguments.begin;
  if (arguments.end - given != 6) return false;
  list_tag = (int)given[1].tag;
  if (given[0].tag != TENSOR_TAG || given[2].tag != NONE_TAG || (int)given[4].tag != list_tag + DEVICE_TAG ||
      (int)given[5].tag != list_tag + BOOL_TAG)
    return false;
  const Values* sizes = first_field(given[1].payload);
  return sizes->end - sizes->begin == 2 && sizes->begin[1].tag == INT_TAG && sizes->begin[1].payload == 5 &&
         address_of(given) == sample_address;
}

// torch wraps the 2 of `x * 2` in a tensor. Only its rules for promoting types tell that from a real one.
static bool is_wrapped_number(const Value* tensor) { return update_result_types(tensor, &(ResultTypes){0}).wrapped; }

static bool add_tensor(Signature* signature, const Value* tensor) {
  Words* words = &signature->words;
  if (tensor->payload == undefined_tensor) return append_word(words, UINT64_MAX), true;
  int32_t dtype, device;
  int64_t dimensions, offset, storage_bytes;
  const int64_t *sizes, *strides;
  if (get_device_type(tensor, &device) || (device != CPU && device != CUDA) || get_dtype(tensor, &dtype) ||
      get_dim(tensor, &dimensions) || get_sizes(tensor, &sizes) || get_strides(tensor, &strides) ||
      get_storage_offset(tensor, &offset))
    return false;
  if (device == CPU && !dimensions && dtype > FLOAT64) return false;
  bool has_elements = true, is_number = device == CPU && !dimensions && is_wrapped_number(tensor);
  append_word(words, (uint64_t)dimensions << 32 | (uint64_t)dtype << 8 | (uint64_t)device << 1 | is_number);
  append_word(words, (uint64_t)offset);
  for (int64_t i = 0; i < dimensions; i++) {
    append_word(words, (uint64_t)sizes[i]), append_word(words, (uint64_t)strides[i]);
    has_elements &= sizes[i] > 0;
  }
  if (device == CUDA) {
    if (signature->card < 0 && get_device_index(tensor, &signature->card)) return false;
    signature->uses_card = true;
    if (has_elements) append_word(&signature->addresses, address_of(tensor));
    return true;
  }
  if (get_storage_size(tensor, &storage_bytes)) return false;
  signature->uses_host = true;
  signature->has_host_array |= storage_bytes > (int64_t)sizeof(uint64_t);
  if (!is_number) return true;
  const void* data;
  uint64_t number = 0;
  if (signature->has_host_array || get_data_ptr(tensor, &data)) return false;
  memcpy(&number, data, (size_t)storage_bytes);
  return append_word(words, number), true;
}

static bool add_value(Signature* signature, const Value* value) {
  Words* words = &signature->words;
  append_word(words, value->tag);
  switch (value->tag) {
    case NONE_TAG: return true;
    case TENSOR_TAG: return add_tensor(signature, value);
    case DOUBLE_TAG:
    case INT_TAG: return append_word(words, value->payload), true;
  }
  switch ((int)value->tag - list_tag) {
    case BOOL_TAG: return append_word(words, (uint8_t)value->payload), true;
    case LIST_TAG: return add_values(signature, *(const Values*)first_field(value->payload));
    case DEVICE_TAG:
      signature->uses_card |= (uint8_t)value->payload == CUDA;
      return append_word(words, (uint16_t)value->payload), true;
    case STRING_TAG:  // under either of libstdc++'s ABIs, a std::string begins with a pointer to its text
      for (const char* text = *(char* const*)first_field(value->payload); *text; text++) append_word(words, *text);
      return append_word(words, 0), true;
  }
  return false;
}

bool add_values(Signature* signature, Values values) {
  append_word(&signature->words, (uint64_t)(values.end - values.begin));
  for (const Value* value = values.begin; value < values.end; value++)
    if (!add_value(signature, value)) return false;
  return true;
}

void free_signature(Signature* signature) {
  free(signature->words.items), free(signature->addresses.items);
  *signature = EMPTY_SIGNATURE;
}
