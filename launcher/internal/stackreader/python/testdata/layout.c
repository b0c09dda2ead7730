// Prints, as JSON, the layout that an interpreter's own headers give.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_ceval.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define SHOW(name, value) printf("\"%s\": %zu, ", #name, (size_t)(value))
#define FIELD(name, type, field) SHOW(name, offsetof(type, field))

_Static_assert(offsetof(PyObject, ob_type) == 8, "objectType");
_Static_assert(offsetof(PyBytesObject, ob_base.ob_size) == 16 && offsetof(PyASCIIObject, length) == 16, "objectLength");
_Static_assert(offsetof(PyBytesObject, ob_sval) == 32, "bytesData");
_Static_assert(offsetof(PyASCIIObject, state) == 32, "stringState");
#if PY_MINOR_VERSION >= 11
_Static_assert(offsetof(PyThreadState, thread_id) == offsetof(PyThreadState, native_thread_id) - 8, "threadIDs");
#endif
#if PY_MINOR_VERSION >= 14
_Static_assert(FRAME_OWNED_BY_INTERPRETER == 3 && FRAME_OWNED_BY_CSTACK > 3, "firstInternalOwner");
#elif PY_MINOR_VERSION >= 12
_Static_assert(FRAME_OWNED_BY_CSTACK == 3, "firstInternalOwner");
#endif

int main(void) {
	printf("{");
	FIELD(FirstInterpreter, _PyRuntimeState, interpreters.head);
	FIELD(NextInterpreter, PyInterpreterState, next);
	FIELD(NextThread, PyThreadState, next);
	FIELD(File, PyCodeObject, co_filename);
	FIELD(Name, PyCodeObject, co_name);
	FIELD(FirstLine, PyCodeObject, co_firstlineno);
	FIELD(Lines, PyCodeObject, co_linetable);
	SHOW(ASCIIData, sizeof(PyASCIIObject));
	SHOW(WideData, sizeof(PyCompactUnicodeObject));

#if PY_MINOR_VERSION <= 11
	FIELD(GILHolder, _PyRuntimeState, ceval.gil.last_holder);
	FIELD(GILLocked, _PyRuntimeState, ceval.gil.locked);
#elif PY_MINOR_VERSION == 12
	FIELD(GIL, PyInterpreterState, ceval.gil);
	FIELD(GILHolder, struct _gil_runtime_state, last_holder);
	FIELD(GILLocked, struct _gil_runtime_state, locked);
#else
	FIELD(GILHolder, PyInterpreterState, _gil.last_holder);
	FIELD(GILLocked, PyInterpreterState, _gil.locked);
#endif

#if PY_MINOR_VERSION <= 12
	FIELD(SignalPending, _PyRuntimeState, ceval.signals_pending);
#else
	FIELD(SignalPending, PyThreadState, eval_breaker);
	_Static_assert(_PY_SIGNALS_PENDING_BIT == 2, "signalPendingBit");
#endif

#if PY_MINOR_VERSION == 10
	FIELD(FirstThread, PyInterpreterState, tstate_head);
	FIELD(ThreadID, PyThreadState, thread_id);
	FIELD(Frame, PyThreadState, frame);
	FIELD(Caller, PyFrameObject, f_back);
	FIELD(Code, PyFrameObject, f_code);
	FIELD(Instruction, PyFrameObject, f_lasti);
	FIELD(Status, PyFrameObject, f_state);
	FIELD(Locals, PyFrameObject, f_localsplus);
	FIELD(LocalNames, PyCodeObject, co_varnames);
#else
	FIELD(FirstThread, PyInterpreterState, threads.head);
	FIELD(ThreadID, PyThreadState, native_thread_id);
	FIELD(Caller, _PyInterpreterFrame, previous);
	FIELD(Status, _PyInterpreterFrame, owner);
	FIELD(Locals, _PyInterpreterFrame, localsplus);
	FIELD(LocalNames, PyCodeObject, co_localsplusnames);
	FIELD(Bytecode, PyCodeObject, co_code_adaptive);
#if PY_MINOR_VERSION <= 12
	FIELD(Frame, PyThreadState, cframe);
	FIELD(CurrentFrame, _PyCFrame, current_frame);
	FIELD(Code, _PyInterpreterFrame, f_code);
	FIELD(Instruction, _PyInterpreterFrame, prev_instr);
#else
	FIELD(Frame, PyThreadState, current_frame);
	FIELD(Code, _PyInterpreterFrame, f_executable);
	FIELD(Instruction, _PyInterpreterFrame, instr_ptr);
#endif
#endif
	printf("\"Minor\": %d}\n", PY_MINOR_VERSION);
}
