#!/bin/sh
# layouts.sh HEADERS...: prints layouts.c. Each is a folder that `php-config --include-dir` names.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cat >"$work/print.c" <<'END'
#include <main/php.h>
#include "agent/runtime/php/layout.h"

#define AT(name, type, field) printf("." #name " = %zu, ", offsetof(type, field))
#define CHECK(ours, theirs) _Static_assert((ours) == (theirs), #ours " has changed")

CHECK(0, offsetof(zend_execute_data, opline));
CHECK(PHP_FRAME_FUNCTION, offsetof(zend_execute_data, func));
CHECK(PHP_FRAME_FLAGS, offsetof(zend_execute_data, This.u1.type_info));
CHECK(PHP_FRAME_PREVIOUS, offsetof(zend_execute_data, prev_execute_data));
CHECK(PHP_CALL_IS_TOP, ZEND_CALL_TOP);
CHECK(PHP_FUNCTION_NAME, offsetof(zend_function, common.function_name));
CHECK(PHP_FUNCTION_SCOPE, offsetof(zend_function, common.scope));
CHECK(PHP_BUILTIN_FUNCTION, ZEND_INTERNAL_FUNCTION);
CHECK(PHP_CLASS_NAME, offsetof(zend_class_entry, name));
CHECK(PHP_OPCODE_SIZE, sizeof(zend_op));
CHECK(PHP_OPCODE_LINE, offsetof(zend_op, lineno));
CHECK(PHP_STRING_HASH, offsetof(zend_string, h));
CHECK(PHP_STRING_LENGTH, offsetof(zend_string, len));
CHECK(PHP_STRING_TEXT, offsetof(zend_string, val));
CHECK(PHP_TABLE_BUCKETS, offsetof(HashTable, arData));
CHECK(PHP_MODULE_API, offsetof(zend_module_entry, zend_api));
CHECK(PHP_MODULE_IS_DEBUG, offsetof(zend_module_entry, zend_debug));
CHECK(PHP_MODULE_VERSION, offsetof(zend_module_entry, version));

int main(void)
{
    printf("/* %d.%d */\n{%d, ", PHP_MAJOR_VERSION, PHP_MINOR_VERSION, ZEND_MODULE_API_NO);
    AT(globals_current_frame, zend_executor_globals, current_execute_data);
    AT(globals_exception_opcode, zend_executor_globals, exception_op);
    printf(".offsets = {");
    AT(function_file, zend_op_array, filename);
    AT(function_opcodes, zend_op_array, opcodes);
    AT(function_opcode_count, zend_op_array, last);
    puts("}},");
}
END

{
    printf '/* Printed by layouts.sh. */\n#include "agent/runtime/php/layout.h"\n\n'
    echo 'const struct php_layout php_layouts[] = {'
    for headers; do
        "${CC:-cc}" -w -D_GNU_SOURCE -I. -I"$headers" -I"$headers/main" -I"$headers/Zend" \
            -I"$headers/TSRM" -o "$work/print" "$work/print.c"
        "$work/print"
    done
    echo '{0},};'
} >"$work/layouts.c"
sed 's/, }/}/g' "$work/layouts.c" | clang-format --assume-filename=agent/runtime/php/layouts.c
