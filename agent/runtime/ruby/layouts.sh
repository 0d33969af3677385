#!/bin/sh
# layouts.sh VERSION RUBY SOURCES...: prints layouts.c. For each version that moved something, give
# an installed ruby of its series, for the configuration, and a folder with that version's vm_core.h.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cat >"$work/print.c" <<'END'
#include "vm_core.h"
#include "iseq.h"
#include "internal/class.h"
#include "internal/imemo.h"
#include "agent/runtime/ruby/layout.h"

#define SET(name, value) printf("." #name " = %zu, ", (size_t)(value))
#define AT(name, type, field) SET(name, offsetof(type, field))
#define CHECK(ours, theirs) _Static_assert((ours) == (theirs), #ours " has changed")
#define MEMO(type) (T_IMEMO | (type) << FL_USHIFT)
#define SERIES (10 * RUBY_API_VERSION_MAJOR + RUBY_API_VERSION_MINOR)
#include <ruby/version.h>

typedef struct rb_iseq_constant_body body;

CHECK(RUBY_TYPE_MASK, T_MASK);
CHECK(RUBY_TYPE_CLASS, T_CLASS);
CHECK(RUBY_TYPE_MODULE, T_MODULE);
CHECK(RUBY_TYPE_STRING, T_STRING);
CHECK(RUBY_TYPE_ARRAY, T_ARRAY);
CHECK(RUBY_MEMO_MASK, T_MASK | IMEMO_MASK << FL_USHIFT);
CHECK(RUBY_MEMO_SVAR, MEMO(imemo_svar));
CHECK(RUBY_MEMO_METHOD, MEMO(imemo_ment));
CHECK(RUBY_MEMO_ISEQ, MEMO(imemo_iseq));
CHECK(RUBY_STRING_IS_APART, RSTRING_NOEMBED);
CHECK(RUBY_STRING_POINTER, offsetof(struct RString, as.heap.ptr));
CHECK(RUBY_ARRAY_IS_EMBEDDED, RARRAY_EMBED_FLAG);
CHECK(RUBY_ARRAY_LENGTH, offsetof(struct RArray, as.heap.len));
CHECK(RUBY_ARRAY_POINTER, offsetof(struct RArray, as.heap.ptr));
CHECK(RUBY_SVAR_METHOD, offsetof(struct vm_svar, cref_or_me));
CHECK(RUBY_METHOD_DEFINITION, offsetof(rb_method_entry_t, def));
CHECK(RUBY_METHOD_OWNER, offsetof(rb_method_entry_t, owner));
CHECK(RUBY_ISEQ_BODY, offsetof(rb_iseq_t, body));
CHECK(RUBY_BODY_SIZE, offsetof(body, iseq_size));
CHECK(RUBY_BODY_BYTECODE, offsetof(body, iseq_encoded));
CHECK(RUBY_LOCATION_BASE_LABEL, offsetof(rb_iseq_location_t, base_label));
CHECK(RUBY_LOCATION_LABEL, offsetof(rb_iseq_location_t, label));
CHECK(RUBY_LINE_ENTRY_SIZE, sizeof(struct iseq_insn_info_entry));
CHECK(RUBY_VM_RACTORS, offsetof(rb_vm_t, ractor.set));
CHECK(RUBY_VM_MAIN_RACTOR, offsetof(rb_vm_t, ractor.main_ractor));
CHECK(RUBY_VM_MAIN_THREAD, offsetof(rb_vm_t, ractor.main_thread));
CHECK(0, offsetof(rb_thread_t, lt_node));
CHECK(RUBY_THREAD_RACTOR, offsetof(rb_thread_t, ractor));
CHECK(RUBY_THREAD_VM, offsetof(rb_thread_t, vm));
CHECK(RUBY_CONTEXT_STACK_WORDS, offsetof(rb_execution_context_t, vm_stack_size));
CHECK(RUBY_CONTEXT_FRAME, offsetof(rb_execution_context_t, cfp));
CHECK(RUBY_FRAME_ISEQ, offsetof(rb_control_frame_t, iseq));
CHECK(RUBY_FRAME_ENVIRONMENT, offsetof(rb_control_frame_t, ep));
CHECK(RUBY_MAGIC_MASK, VM_FRAME_MAGIC_MASK);
CHECK(RUBY_MAGIC_METHOD, VM_FRAME_MAGIC_METHOD);
CHECK(RUBY_MAGIC_C_FUNCTION, VM_FRAME_MAGIC_CFUNC);
CHECK(RUBY_MAGIC_C_BLOCK, VM_FRAME_MAGIC_IFUNC);
CHECK(RUBY_MAGIC_DUMMY, VM_FRAME_MAGIC_DUMMY);
CHECK(RUBY_FRAME_HAS_NO_PARENT, VM_ENV_FLAG_LOCAL);
CHECK(RUBY_FRAME_IS_FINISH, VM_FRAME_FLAG_FINISH);
CHECK(RUBY_FRAME_IS_BLOCK_METHOD, VM_FRAME_FLAG_BMETHOD);

static void print_captured(void)
{
    AT(thread_context, rb_thread_t, ec);
#if SERIES == 31
    AT(thread_id, rb_thread_t, thread_id);
#else
    AT(thread_native, rb_thread_t, nt);
    AT(thread_id, struct rb_native_thread, thread_id);
#endif
    AT(context_thread, rb_execution_context_t, thread_ptr);
    SET(frame_size, sizeof(rb_control_frame_t));
    AT(method_serial, rb_method_definition_t, method_serial);
    AT(body_location, body, location.pathobj);
    AT(string_embedded, struct RString, as.embed.ary);
}

static void print_classes(void)
{
    SET(class_is_singleton, FL_SINGLETON);
#if SERIES == 31
    AT(class_extension, struct RClass, ptr);
    AT(extension_variables, rb_classext_t, iv_tbl);
#elif SERIES == 32
    SET(class_variables, sizeof(struct RClass) + offsetof(rb_classext_t, iv_ptr));
    SET(shape_size, sizeof(rb_shape_t));
    AT(shape_name, rb_shape_t, edge_name);
    AT(shape_count, rb_shape_t, next_iv_index);
    AT(shape_parent, rb_shape_t, parent_id);
#else
    AT(class_name, struct RClass_and_rb_classext_t, classext.classpath);
    AT(class_attached, struct RClass_and_rb_classext_t, classext.as.singleton_class.attached_object);
#endif
}

int main(void)
{
    printf(".offsets = {");
    print_captured();
    printf("}, ");
    AT(context_machine_stack, rb_execution_context_t, machine.stack_start);
    AT(method_name, rb_method_definition_t, original_id);
    SET(last_operator, tLAST_OP_ID);
    AT(body_lines, body, insns_info.body);
    AT(body_line_count, body, insns_info.size);
    AT(body_line_ranks, body, insns_info.succ_index_table);
    print_classes();
    puts("},");
}
END

{
    printf '/* Printed by layouts.sh. */\n#include "agent/runtime/ruby/layout.h"\n\n'
    echo 'const struct ruby_layout ruby_layouts[] = {'
    while [ $# -gt 0 ]; do
        public=$("$2" -e 'print RbConfig::CONFIG["rubyhdrdir"]')
        machine=$("$2" -e 'print RbConfig::CONFIG["rubyarchhdrdir"]')
        "${CC:-cc}" -w -O -I. -I"$3" -I"$public" -I"$machine" -o "$work/print" "$work/print.c"
        echo "{$1," | tr . ,
        "$work/print"
        shift 3
    done
    echo '{0},};'
} >"$work/layouts.c"
sed 's/, }/}/g' "$work/layouts.c" | clang-format --assume-filename=agent/runtime/ruby/layouts.c
