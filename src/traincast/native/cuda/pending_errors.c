// Keeps a Python exception alive across torch's GPU trace.
//
// The trace calls into Python whenever a tensor is freed, even one freed because an exception is on its way up. That
// call fails and swallows the exception. So torch is given another interpreter to report to, whose every method sets
// the exception aside, calls the real one's, and puts it back.
#include <dlfcn.h>
#include <stdbool.h>

#include "python.h"
#include "virtual.h"

// As in c10/core/impl/PyInterpreter.h. The trace's methods return nothing and take at most three integers.
typedef struct Tracer Tracer;
typedef void (*Method)(const Tracer* self, uintptr_t, uintptr_t, uintptr_t);
struct Tracer {
  const Method* methods;
};
typedef struct {
  const Tracer* tracer;
} Interpreter;

// A registry of torch's for callbacks on allocations or frees, and the probe's own callback in it.
typedef struct {
  PyObject *callbacks, *fire, *own;
  bool (*shortcut)(uintptr_t address);  // or NULL. If it returns true, it has done the own callback's work
} Registry;

static const Interpreter* real;
static Registry registries[64];  // by slot
static __thread int current_slot;

static void forward(int slot, uintptr_t a, uintptr_t b, uintptr_t c) {
  if (!Py_IsInitialized()) return;
  const Registry* registry = &registries[slot];
  bool is_alone = registry->callbacks && PyList_Size(registry->callbacks) == 1;
  if (is_alone && registry->shortcut && registry->shortcut(b)) return;
  PyObject *type, *value, *traceback;
  int lock = PyGILState_Ensure();
  PyErr_Fetch(&type, &value, &traceback);
  if (registry->callbacks) {
    PyObject* address = PyLong_FromSize_t(b);
    Py_DecRef(PyObject_CallFunctionObjArgs(is_alone ? registry->own : registry->fire, address, NULL));
    Py_DecRef(address);
  } else {
    int outer_slot = current_slot;
    current_slot = slot;
    real->tracer->methods[slot](real->tracer, a, b, c);
    current_slot = outer_slot;
  }
  PyErr_Restore(type, value, traceback);
  PyGILState_Release(lock);
}

// Call from a callback for allocations or frees. Later ones go straight to this registry, where torch would import a
// module and look it up each time.
void traincast_call_back_directly(PyObject* callbacks, PyObject* fire, PyObject* own, bool (*shortcut)(uintptr_t)) {
  if (!real) return;
  Py_IncRef(callbacks), Py_IncRef(fire), Py_IncRef(own);
  registries[current_slot] = (Registry){callbacks, fire, own, shortcut};
}

// Which slot holds which method differs between releases, so there is a forwarder for each of the first 64.
#define EIGHT(F, high) F(high##0) F(high##1) F(high##2) F(high##3) F(high##4) F(high##5) F(high##6) F(high##7)
#define EACH_SLOT(F) \
  EIGHT(F, 00) EIGHT(F, 01) EIGHT(F, 02) EIGHT(F, 03) EIGHT(F, 04) EIGHT(F, 05) EIGHT(F, 06) EIGHT(F, 07)
#define DEFINE(octal) \
  static void slot_##octal(const Tracer* self, uintptr_t a, uintptr_t b, uintptr_t c) { forward(octal, a, b, c); }
#define LIST(octal) slot_##octal,

EACH_SLOT(DEFINE)
static const Method forwarders[] = {EACH_SLOT(LIST)};
static const Tracer forwarding_tracer = {forwarders};
static const Interpreter forwarding = {&forwarding_tracer};

// Call once the trace is on.
void traincast_keep_pending_errors(void) {
  void* c10 = dlopen("libc10.so", RTLD_NOW | RTLD_NOLOAD);
  const Interpreter** state = c10 ? dlsym(c10, "_ZN3c104impl8GPUTrace13gpuTraceStateE") : NULL;
  if (!PyErr_Fetch || !state || !*state || *state == &forwarding) return;
  real = *state;
  *state = &forwarding;
}
