// Walks Python's stack, as probe/sites.py must for every operator.
#include "python.h"

enum { HIDDEN, MODULE_CALL, LIBRARY, SCRIPT };  // as in sites.py
enum { KIND, LINES };                           // of what it knows of a code object

static PyObject *codes, *classify;

// Returns a reference that `codes` holds, or NULL with an exception.
static PyObject* entry_for(PyObject* frame) {
  PyObject *code = PyFrame_GetCode(frame), *id = PyLong_FromSize_t((size_t)code);
  PyObject* entry = PyDict_GetItem(codes, id);
  if (!entry) Py_DecRef(entry = PyObject_CallFunctionObjArgs(classify, code, NULL));
  Py_DecRef(id), Py_DecRef(code);
  return entry;
}

static PyObject* line_of(PyObject* frame) {
  if (!frame) return Py_BuildValue("s", "");
  PyObject* number = Py_BuildValue("i", PyFrame_GetLineNumber(frame));
  PyObject* line = PyObject_GetItem(PyTuple_GetItem(entry_for(frame), LINES), number);
  Py_DecRef(number);
  return line;
}

static PyObject* locate(PyObject* self, PyObject* unused) {
  PyObject *outside_torch = NULL, *in_script = NULL, *innermost = PY_NONE, *outermost = PY_NONE;
  for (PyObject* frame = PyEval_GetFrame(); frame; Py_DecRef(frame = PyFrame_GetBack(frame))) {  // the stack holds it
    PyObject* entry = entry_for(frame);
    if (!entry) return NULL;
    long kind = PyLong_AsLong(PyTuple_GetItem(entry, KIND));
    if (kind >= LIBRARY && !outside_torch) outside_torch = frame;
    if (kind == SCRIPT && !in_script) in_script = frame;
    if (kind == MODULE_CALL && innermost == PY_NONE) innermost = frame;
    if (kind == MODULE_CALL) outermost = frame;
  }
  PyObject* line = line_of(outside_torch);
  return line ? Py_BuildValue("NNOO", line, line_of(in_script), innermost, outermost) : NULL;
}

// Returns the function behind `sites.locate`. `classify(code)` must add to the dictionary, by the code's id.
PyObject* traincast_locator(PyObject* dictionary, PyObject* function) {
  static const PyMethodDef method = {"locate", locate, METH_NOARGS, NULL};
  Py_IncRef(codes = dictionary), Py_IncRef(classify = function);
  return PyCFunction_NewEx(&method, NULL, NULL);
}
