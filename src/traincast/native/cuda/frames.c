// Walks Python's stack, as probe/sites.py must for every operator.
#include "address_map.h"
#include "python.h"

enum { HIDDEN, MODULE_CALL, LIBRARY, SCRIPT, KIND_COUNT };  // as in sites.py
enum { KIND, LINES };                                       // of what it knows of a code object

static PyObject *classify, *no_line;
// By code object: its lines, which sites.py keeps alive with it, plus its kind. The GIL guards it.
static AddressMap codes;

// Returns 0 with an exception.
static uintptr_t entry_for(PyObject* frame) {
  PyObject *code = PyFrame_GetCode(frame), *known = NULL;
  uintptr_t entry = *value_at(&codes, (uintptr_t)code);
  if (!entry && (known = PyObject_CallFunctionObjArgs(classify, code, NULL))) {
    entry = (uintptr_t)PyTuple_GetItem(known, LINES) + PyLong_AsLong(PyTuple_GetItem(known, KIND));
    *value_at(&codes, (uintptr_t)code) = entry;
  }
  Py_DecRef(known), Py_DecRef(code);
  return entry;
}

static PyObject* line_of(PyObject* frame) {
  if (!frame) return Py_IncRef(no_line), no_line;
  PyObject* number = PyLong_FromLong(PyFrame_GetLineNumber(frame));
  PyObject* line = PyObject_GetItem((PyObject*)(entry_for(frame) / KIND_COUNT * KIND_COUNT), number);
  Py_DecRef(number);
  return line;
}

static PyObject* locate(PyObject* self, PyObject* unused) {
  PyObject *outside_torch = NULL, *in_script = NULL, *innermost = PY_NONE, *outermost = PY_NONE;
  for (PyObject* frame = PyEval_GetFrame(); frame; Py_DecRef(frame = PyFrame_GetBack(frame))) {  // the stack holds it
    uintptr_t entry = entry_for(frame), kind = entry % KIND_COUNT;
    if (!entry) return NULL;
    if (kind >= LIBRARY && !outside_torch) outside_torch = frame;
    if (kind == SCRIPT && !in_script) in_script = frame;
    if (kind == MODULE_CALL && innermost == PY_NONE) innermost = frame;
    if (kind == MODULE_CALL) outermost = frame;
  }
  PyObject *line = line_of(outside_torch), *script_line = line ? line_of(in_script) : NULL;
  PyObject* found = script_line ? PyTuple_Pack(4, line, script_line, innermost, outermost) : NULL;
  Py_DecRef(line), Py_DecRef(script_line);
  return found;
}

// Returns the function behind `sites.locate`. `classify(code)` must keep the code and what it returns alive.
PyObject* traincast_locator(PyObject* function) {
  static const PyMethodDef method = {"locate", locate, METH_NOARGS, NULL};
  Py_IncRef(classify = function), no_line = PyUnicode_FromString("");
  return PyCFunction_NewEx(&method, NULL, NULL);
}
