#!/bin/sh
# layouts.sh PYTHON...: prints layouts.c, from the headers of each of those interpreters.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cat >"$work/print.c" <<'END'
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_pystate.h>
#if PY_MINOR_VERSION >= 9
#include <internal/pycore_interp.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_runtime.h>
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define SET(name, value) printf("." #name " = %zu, ", (size_t)(value))
#define AT(name, type, field) SET(name, offsetof(type, field))
#define END_OF(name, type, field) SET(name, offsetof(type, field) + sizeof(((type *)0)->field))

static void print_frames(void)
{
#if PY_MINOR_VERSION <= 10
    END_OF(frame_size, PyFrameObject, f_lasti);
    AT(frame_previous, PyFrameObject, f_back);
    AT(frame_code, PyFrameObject, f_code);
    AT(frame_position, PyFrameObject, f_lasti);
    AT(frame_globals, PyFrameObject, f_globals);
#else
    END_OF(frame_size, _PyInterpreterFrame, owner);
    AT(frame_previous, _PyInterpreterFrame, previous);
    AT(code_qualified_name, PyCodeObject, co_qualname);
    AT(code_bytecode, PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION == 10
    AT(thread_cframe, PyThreadState, cframe);
    AT(cframe_previous, CFrame, previous);
#elif PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
    AT(thread_cframe, PyThreadState, cframe);
    AT(cframe_previous, _PyCFrame, previous);
    AT(cframe_frame, _PyCFrame, current_frame);
    AT(frame_code, _PyInterpreterFrame, f_code);
    AT(frame_position, _PyInterpreterFrame, prev_instr);
#elif PY_MINOR_VERSION >= 13
    AT(frame_code, _PyInterpreterFrame, f_executable);
    AT(frame_position, _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION == 11
    AT(frame_is_entry, _PyInterpreterFrame, is_entry);
#elif PY_MINOR_VERSION >= 12
    AT(frame_owner, _PyInterpreterFrame, owner);
    AT(code_version, PyCodeObject, co_version);
#endif
#if PY_MINOR_VERSION <= 9
    AT(code_lines, PyCodeObject, co_lnotab);
    END_OF(code_size, PyCodeObject, co_lnotab);
#else
    AT(code_lines, PyCodeObject, co_linetable);
    END_OF(code_size, PyCodeObject, co_linetable);
#endif
    AT(code_first_line, PyCodeObject, co_firstlineno);
    AT(code_file, PyCodeObject, co_filename);
    AT(code_name, PyCodeObject, co_name);
    SET(text_characters, sizeof(PyASCIIObject));
}

/* Up to 3.11 the GIL is in the runtime's state, and in 3.8 the collector too. */
static void print_moving(void)
{
#if PY_MINOR_VERSION >= 13
    AT(interpreters, _Py_DebugOffsets, runtime_state.interpreters_head);
    AT(interpreter_next, _Py_DebugOffsets, interpreter_state.next);
    AT(interpreter_threads, _Py_DebugOffsets, interpreter_state.threads_head);
    AT(thread_next, _Py_DebugOffsets, thread_state.next);
    AT(thread_id, _Py_DebugOffsets, thread_state.thread_id);
    AT(thread_frame, _Py_DebugOffsets, thread_state.current_frame);
    AT(collector, _Py_DebugOffsets, interpreter_state.gc);
    AT(collector_is_running, _Py_DebugOffsets, gc.collecting);
    AT(gil_holder, _Py_DebugOffsets, interpreter_state.gil_runtime_state_holder);
    printf("}, .is_published = true, ");
#else
    AT(interpreters, _PyRuntimeState, interpreters.head);
    AT(interpreter_next, PyInterpreterState, next);
    AT(thread_next, PyThreadState, next);
    AT(thread_id, PyThreadState, thread_id);
#if PY_MINOR_VERSION <= 10
    AT(interpreter_threads, PyInterpreterState, tstate_head);
    AT(thread_frame, PyThreadState, frame);
#else
    AT(interpreter_threads, PyInterpreterState, threads.head);
#endif
#if PY_MINOR_VERSION == 8
    AT(collector, _PyRuntimeState, gc);
#else
    AT(collector, PyInterpreterState, gc);
#endif
    AT(collector_is_running, struct _gc_runtime_state, collecting);
#if PY_MINOR_VERSION <= 11
    AT(gil_holder, _PyRuntimeState, ceval.gil.last_holder);
#else
    AT(gil_holder, PyInterpreterState, _gil.last_holder);
#endif
    printf("}, ");
    AT(collector_first_generation, struct _gc_runtime_state, generation0);
#endif
}

int main(void)
{
    printf("{%d, .offsets = {", PY_MINOR_VERSION);
    print_frames();
    printf("}, .moving = {");
    print_moving();
    SET(wide_text_characters, sizeof(PyCompactUnicodeObject));
#if PY_MINOR_VERSION <= 10
    AT(function_code, PyFunctionObject, func_code);
    AT(function_qualified_name, PyFunctionObject, func_qualname);
    AT(function_attributes, PyFunctionObject, func_dict);
#endif
    puts("},");
}
END

{
    printf '/* Printed by layouts.sh. */\n#include "agent/runtime/cpython/layout.h"\n\n'
    echo 'const struct cpython_layout cpython_layouts[] = {'
    for python; do
        headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
        "${CC:-cc}" -w -I"$headers" -I"$headers/internal" -I"$headers/internal/mimalloc" -o "$work/print" "$work/print.c"
        "$work/print"
    done
    echo '{0},};'
} | sed 's/, }/}/g' | clang-format --assume-filename=agent/runtime/cpython/layouts.c
