// A short way through the probe for an operator whose signature it has met before.
//
// The probe's kernel is in Python, and turning arguments into Python objects and back takes several times as long as
// the operator. So this kernel stands in front. It shows the probe a call's signature, and if that is known it passes
// the call straight on. probe/recording/known_calls.py is the other half.
//
// It stays off, and every call takes the long way, on a release of torch that lacks something that it needs.
#include <dlfcn.h>

#include "pending.h"
#include "python.h"
#include "signatures.h"

#define OPERATOR_SLOTS 16384  // several times the operators that torch has

// c10::OperatorHandle, c10::BoxedKernel and the beginning of torch::CppFunction.
typedef struct {
  const void *entry, *iterator;
} Handle;
typedef void (*Kernel)(void* functor, const Handle* handle, uint64_t keys, Values* stack);
typedef struct {
  void* functor;
  Kernel function;
} BoxedKernel;
typedef struct {
  uintptr_t dispatch_key;
  BoxedKernel kernel;
} CppFunction;

typedef struct {
  const void* entry;
  int argument_count, result_count;
} Operator;

static Operator operators[OPERATOR_SLOTS];
static Kernel long_way;
static BoxedKernel redispatch;
static bool is_registering, is_on;
static uintptr_t sample_address;
static struct {
  int probe, python, backend_select, pre_dispatch;
} key;
static struct {
  PyObject *before, *after, *learn, *doubt, *fail, *flush, *set_eval_frame, *errors;
} probe;

static void* (*get_dispatcher)(void);
static void (*find_operator)(Handle* found, void* dispatcher, const char* name, const char* overload);
static const BoxedKernel* (*kernel_for_key)(const void* entry, void* dispatcher, uint16_t key);
static bool (*is_excluded)(uint16_t key);
static void (*set_excluded)(uint16_t key, bool excluded);
static int8_t (*get_default_dtype)(void);
static void* (*get_context)(void);
static bool (*uses_cudnn)(void* context);

static Operator* slot_for(const void* entry) {
  size_t index = (uintptr_t)entry * 0x9E3779B97F4A7C15 >> 32;
  for (;; index++) {
    Operator* slot = &operators[index % OPERATOR_SLOTS];
    const void* held = __atomic_load_n(&slot->entry, __ATOMIC_ACQUIRE);
    if (!held || held == entry) return slot;
  }
}

// Calls the probe, out of Dynamo's sight, and lets go of the arguments. Those that are NULL are left out. No exception
// can be raised from here, so it is left for the long way.
static PyObject* call_probe(PyObject* function, PyObject* first, PyObject* second) {
  PyObject *under_way[3], *error[3];
  PyErr_Fetch(&under_way[0], &under_way[1], &under_way[2]);
  PyObject* compiler = PyObject_CallFunctionObjArgs(probe.set_eval_frame, PY_NONE, NULL);
  PyObject* result = PyObject_CallFunctionObjArgs(function, first, second, NULL);
  if (!result) {
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    PyErr_NormalizeException(&error[0], &error[1], &error[2]);
    if (error[2]) PyException_SetTraceback(error[1], error[2]);
    PyList_Append(probe.errors, error[1]);
    Py_DecRef(error[0]), Py_DecRef(error[1]), Py_DecRef(error[2]);
  }
  if (compiler != PY_NONE) Py_DecRef(PyObject_CallFunctionObjArgs(probe.set_eval_frame, compiler, NULL));
  Py_DecRef(compiler), Py_DecRef(first), Py_DecRef(second);
  PyErr_Restore(under_way[0], under_way[1], under_way[2]);
  return result;
}

static PyObject* bytes_of(const Signature* signature) {
  return PyBytes_FromStringAndSize((char*)signature->words.items, signature->words.count * sizeof(uint64_t));
}

static PyObject* addresses_of(const Signature* signature) {
  PyObject* addresses = PyTuple_New(signature->addresses.count);
  for (size_t i = 0; i < signature->addresses.count; i++)
    PyTuple_SetItem(addresses, i, PyLong_FromSize_t(signature->addresses.items[i]));
  return addresses;
}

static size_t checksum_of(const Signature* signature) {
  uint64_t sum = 1;
  for (size_t i = 0; i < signature->words.count; i++)
    sum = (sum ^ sum >> 29 ^ signature->words.items[i]) * 0x9E3779B97F4A7C15;
  return sum | 1;  // 0 stands for none
}

// A call that is under way. Calls nest only where Python code in one turns the probe's key on again.
typedef struct Call {
  struct Call* outer;
  Signature* signature;
  bool is_recorded;
  long number, site, launches_before;
  size_t checksum;    // that its results should have, or 0 if they need not be read
  Category category;  // of its results
  PyObject* ticket;   // what the probe wants back when the call ends, or NULL
} Call;
static __thread Call* current;

bool traincast_is_in_shortcut(void) { return current; }

// Takes what `_before` of known_calls.py returns for a known call.
static void begin_call(Call* call, PyObject* answer) {
  call->is_recorded = true, call->launches_before = traincast_kernel_launches;
  call->number = PyLong_AsLong(PyTuple_GetItem(answer, 0)), call->site = PyLong_AsLong(PyTuple_GetItem(answer, 1));
  call->checksum = PyLong_AsSize_t(PyTuple_GetItem(answer, 2));
  call->category = category_named(PyBytes_AsString(PyTuple_GetItem(answer, 3)));
  if (PyTuple_GetItem(answer, 4) != PY_NONE) Py_IncRef(call->ticket = PyTuple_GetItem(answer, 4));
  traincast_open_scope(call->site);
}

static void record_results(const Call* call, const Signature* results) {
  traincast_classify(call->category.name, results->addresses.items, results->addresses.count);
  traincast_close_scope();
  long launches = call->checksum ? traincast_kernel_launches - call->launches_before : 0;
  bool is_full = traincast_add_operator(call->number, call->site, launches, false);
  bool differs = call->checksum && call->checksum != checksum_of(results);
  if (!(differs || call->ticket || is_full)) return;
  int lock = PyGILState_Ensure();
  if (differs) Py_DecRef(call_probe(probe.doubt, bytes_of(call->signature), NULL));
  if (call->ticket) Py_DecRef(call_probe(probe.after, call->ticket, differs ? NULL : addresses_of(results)));
  if (is_full) Py_DecRef(call_probe(probe.flush, NULL, NULL));
  PyGILState_Release(lock);
}

static void record_error(const Call* call) {
  int lock = PyGILState_Ensure();
  Py_DecRef(call_probe(probe.fail, PyLong_FromSize_t(traincast_close_scope()), NULL));
  Py_DecRef(call->ticket);
  PyGILState_Release(lock);
}

// There are no results if the call threw.
static void end_call(const Signature* results) {
  Call* call = current;
  current = call->outer;
  if (call->is_recorded) results ? record_results(call, results) : record_error(call);
  free_signature(call->signature);
  set_excluded(key.probe, false);
}

// `guarded` calls a kernel, and has the call ended if that throws. It names its own handler to the unwinder, since the
// compiler's (-fexceptions) would link one more library into each of the user's processes.
__attribute__((used, visibility("hidden"))) int traincast_on_unwind(int version, int actions) {
  enum { CLEANUP_PHASE = 2, CONTINUE_UNWIND = 8 };
  if (actions & CLEANUP_PHASE) end_call(NULL);
  return CONTINUE_UNWIND;
}
__attribute__((visibility("hidden"))) void guarded(void* functor, const Handle*, uint64_t keys, Values*, Kernel);
__asm__(
    ".pushsection .text\n"
    ".globl guarded\n"
    ".hidden guarded\n"
    "guarded:\n"
    ".cfi_startproc\n"
    ".cfi_personality 0x1b, traincast_on_unwind\n"
    "  push %rax\n"
    ".cfi_adjust_cfa_offset 8\n"
    "  call *%r8\n"
    "  pop %rax\n"
    ".cfi_adjust_cfa_offset -8\n"
    "  ret\n"
    ".cfi_endproc\n"
    ".popsection");

static bool add_top(Signature* signature, const Values* stack, int count) {
  return add_values(signature, (Values){stack->end - count, stack->end});
}

// Returns the keys that come after the probe's, which is the highest. Returns 0 unless all the tensors are dense and
// no subclass or mode has a say.
static uint64_t plain_keys_after(uint64_t keys) {
  int highest = 63 - __builtin_clzll(keys), backend_count = highest - (key.probe - 1);
  uint64_t rest = keys ^ 1ull << highest, dense = 1, backend_select = 1ull << (key.backend_select - 1);
  return rest >> backend_count & ~(dense | backend_select) || is_excluded(key.python) ? 0 : rest;
}

static void kernel(void* functor, const Handle* handle, uint64_t keys, Values* stack) {
  if (sample_address) {
    is_on = learn_layout(*stack, sample_address), sample_address = 0;
    redispatch = *kernel_for_key(handle->entry, get_dispatcher(), key.pre_dispatch);  // which does nothing else
  }
  const Operator* slot = slot_for(handle->entry);
  uint64_t next_keys = is_on && slot->entry ? plain_keys_after(keys) : 0;
  if (!next_keys) return long_way(functor, handle, keys, stack);
  Signature signature = EMPTY_SIGNATURE;
  append_word(&signature.words, (uintptr_t)handle->entry);
  // These switches change the types and the strides of results.
  append_word(&signature.words, (uint64_t)get_default_dtype() << 1 | uses_cudnn(get_context()));
  bool is_read = add_top(&signature, stack, slot->argument_count);
  append_word(&signature.words, (uint64_t)signature.card);
  // Single numbers on the host, such as an optimizer's counts of steps, are nothing to the probe.
  bool is_ignored = !signature.uses_card && signature.uses_host && !signature.has_host_array;
  if (!is_read || !(signature.uses_card || is_ignored)) {
    free_signature(&signature);
    return long_way(functor, handle, keys, stack);
  }

  set_excluded(key.probe, true);
  Call call = {.outer = current, .signature = &signature};
  bool is_new = false;
  if (!is_ignored) {
    int lock = PyGILState_Ensure();
    PyObject* answer = NULL;
    if (!PyList_Size(probe.errors)) answer = call_probe(probe.before, bytes_of(&signature), addresses_of(&signature));
    is_new = answer == PY_NONE;
    if (answer && !is_new && answer != PY_FALSE) begin_call(&call, answer);
    Py_DecRef(answer);
    PyGILState_Release(lock);
  }

  Signature results = EMPTY_SIGNATURE;
  if (is_ignored || call.is_recorded) {
    current = &call;
    guarded(redispatch.functor, handle, next_keys, stack, redispatch.function);
    if (call.checksum) add_top(&results, stack, slot->result_count);
    end_call(&results);
  } else {
    free_signature(&signature);
    set_excluded(key.probe, false);
    long_way(functor, handle, keys, stack);
    if (is_new) {
      size_t checksum = add_top(&results, stack, slot->result_count) ? checksum_of(&results) : 0;
      int lock = PyGILState_Ensure();
      Py_DecRef(call_probe(probe.learn, PyLong_FromSize_t(checksum), addresses_of(&results)));
      PyGILState_Release(lock);
    }
  }
  free_signature(&results);
}

// The kernel gets in as the probe's own is registered, by taking the place of the function that calls into Python.
#define IMPL "_ZNR5torch7Library5_implEPKcONS_11CppFunctionENS_17_RegisterOrVerifyE"
#define FALLBACK "_ZNR5torch7Library9_fallbackEONS_11CppFunctionE"
static void* (*register_impl)(void* library, const char* name, CppFunction* function, int verify);
static void* (*register_fallback)(void* library, CppFunction* function);

static CppFunction* with_shortcut(CppFunction* function) {
  Dl_info found;
  if (is_registering && !long_way && dladdr(function->kernel.function, &found) &&
      !strcmp(basename(found.dli_fname), "libtorch_python.so"))
    long_way = function->kernel.function;
  if (is_registering && long_way && function->kernel.function == long_way) function->kernel.function = kernel;
  return function;
}
static void* impl(void* library, const char* name, CppFunction* function, int verify) {
  return register_impl(library, name, with_shortcut(function), verify);
}
static void* fallback(void* library, CppFunction* function) {
  return register_fallback(library, with_shortcut(function));
}
static void* replacement_for(const char* name) {
  return !strcmp(name, IMPL) ? (void*)impl : !strcmp(name, FALLBACK) ? (void*)fallback : NULL;
}

// Called with 1 and 0 around the registration of the probe's kernels.
void traincast_shortcut_registering(int registering) {
  if (!register_impl && (register_fallback = torch_symbol(FALLBACK)) && (register_impl = torch_symbol(IMPL)))
    redirect_imports_of("libtorch_python.so", replacement_for);
  is_registering = registering;
}

// The next call must be the sample that `learn_layout` expects. The caller keeps the objects alive.
void traincast_shortcut_start(PyObject* const objects[8], const int keys[4], uintptr_t address) {
  memcpy(&probe, objects, sizeof probe), memcpy(&key, keys, sizeof key);
  get_dispatcher = torch_symbol("_ZN3c1010Dispatcher13realSingletonEv");
  find_operator = torch_symbol("_ZN3c1010Dispatcher17findSchemaOrThrowEPKcS2_");
  kernel_for_key =
      torch_symbol("_ZNK3c104impl13OperatorEntry25computeDispatchTableEntryERKNS_10DispatcherENS_11DispatchKeyE");
  is_excluded = torch_symbol("_ZN3c104impl28tls_is_dispatch_key_excludedENS_11DispatchKeyE");
  set_excluded = torch_symbol("_ZN3c104impl29tls_set_dispatch_key_excludedENS_11DispatchKeyEb");
  get_default_dtype = torch_symbol("_ZN3c1031get_default_dtype_as_scalartypeEv");
  get_context = torch_symbol("_ZN2at13globalContextEv");
  uses_cudnn = torch_symbol("_ZNK2at7Context16userEnabledCuDNNEv");
  if (long_way && get_dispatcher && find_operator && kernel_for_key && is_excluded && set_excluded &&
      get_default_dtype && get_context && uses_cudnn)
    sample_address = address;
}

// Lets one of torch's own operators take the shortcut. Call it with the GIL.
void traincast_shortcut_allow(const char* name, const char* overload, int argument_count, int result_count) {
  if (!is_on) return;
  Handle handle;
  find_operator(&handle, get_dispatcher(), name, overload);
  Operator* slot = slot_for(handle.entry);
  slot->argument_count = argument_count, slot->result_count = result_count;
  __atomic_store_n(&slot->entry, handle.entry, __ATOMIC_RELEASE);
}
