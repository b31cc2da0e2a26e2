// The little of Python's C API that is used here, which is the same from 3.9 on.
//
// It is declared weak, since the library is also loaded into programs that are not Python.
#pragma once
#include <stddef.h>
#include <sys/types.h>

typedef struct PyObject PyObject;
typedef struct {
  const char* name;
  PyObject* (*function)(PyObject* self, PyObject* argument);
  int flags;
  const char* documentation;
} PyMethodDef;
enum { METH_NOARGS = 4 };

#define WEAK extern __attribute__((weak))
WEAK PyObject _Py_NoneStruct, _Py_FalseStruct;
WEAK int Py_IsInitialized(void);
WEAK int PyGILState_Ensure(void);
WEAK void PyGILState_Release(int);
WEAK void Py_IncRef(PyObject*);
WEAK void Py_DecRef(PyObject*);  // takes NULL too
WEAK PyObject* PyUnicode_FromString(const char*);
WEAK PyObject* PyObject_CallFunctionObjArgs(PyObject*, ...);
WEAK PyObject* PyObject_GetItem(PyObject*, PyObject*);
WEAK PyObject* PyCFunction_NewEx(const PyMethodDef*, PyObject*, PyObject*);
WEAK void PyErr_Fetch(PyObject**, PyObject**, PyObject**);
WEAK void PyErr_Restore(PyObject*, PyObject*, PyObject*);
WEAK void PyErr_NormalizeException(PyObject**, PyObject**, PyObject**);
WEAK int PyException_SetTraceback(PyObject*, PyObject*);
WEAK PyObject* PyBytes_FromStringAndSize(const char*, ssize_t);
WEAK char* PyBytes_AsString(PyObject*);
WEAK PyObject* PyLong_FromSize_t(size_t);
WEAK PyObject* PyLong_FromLong(long);
WEAK long PyLong_AsLong(PyObject*);
WEAK size_t PyLong_AsSize_t(PyObject*);
WEAK PyObject* PyTuple_New(ssize_t);
WEAK PyObject* PyTuple_Pack(ssize_t, ...);
WEAK PyObject* PyTuple_GetItem(PyObject*, ssize_t);
WEAK int PyTuple_SetItem(PyObject*, ssize_t, PyObject*);
WEAK ssize_t PyList_Size(PyObject*);
WEAK int PyList_Append(PyObject*, PyObject*);
WEAK PyObject* PyEval_GetFrame(void);
WEAK PyObject* PyFrame_GetBack(PyObject*);
WEAK PyObject* PyFrame_GetCode(PyObject*);
WEAK int PyFrame_GetLineNumber(PyObject*);
#undef WEAK

#define PY_NONE (&_Py_NoneStruct)
#define PY_FALSE (&_Py_FalseStruct)
