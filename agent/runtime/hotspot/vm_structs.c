#include "agent/runtime/hotspot/vm_structs.h"

#include "common/text.h"

#define ROW_LIMIT 8192
#define NAME_SIZE 48
#define AT(member) offsetof(struct vm_structs, member)

/* A type's size has no member. Where names have changed over the versions, each has a row. */
static const struct wanted_field {
    const char *type, *member;
    size_t place;
    bool is_optional;
} wanted[] = {
    {"Abstract_VM_Version", "_s_vm_release", AT(release), false},
    {"Abstract_VM_Version", "_vm_major_version", AT(major_version), false},
    {"AbstractInterpreter", "_code", AT(interpreter), false},
    {"PerfMemory", "_prologue", AT(perf_data), true},
    {"StubRoutines", "_call_stub_return_address", AT(call_stub_return), false},
    {"CodeCache", "_heap", AT(only_heap), true},
    {"CodeCache", "_heaps", AT(heaps), true},
    {"GenericGrowableArray", "_len", AT(array_length), false},
    {"GrowableArrayBase", "_len", AT(array_length), false},
    {"GrowableArray<int>", "_data", AT(array_data), false},
    {"StubQueue", "_stub_buffer", AT(queue_start), false},
    {"StubQueue", "_buffer_limit", AT(queue_size), false},
    {"CodeHeap", "_memory", AT(heap_memory), false},
    {"CodeHeap", "_segmap", AT(heap_segment_map), false},
    {"CodeHeap", "_log2_segment_size", AT(heap_segment_shift), false},
    {"VirtualSpace", "_low_boundary", AT(space_start), false},
    {"VirtualSpace", "_high_boundary", AT(space_end), false},
    {"HeapBlock", NULL, AT(block_size), false},
    {"HeapBlock::Header", "_used", AT(block_is_used), false},
    {"CodeBlob", "_name", AT(blob_name), false},
    {"CodeBlob", "_size", AT(blob_size), false},
    {"CodeBlob", "_frame_size", AT(blob_frame_size), false},
    {"CodeBlob", "_code_begin", AT(blob_code), false},
    {"CodeBlob", "_code_offset", AT(blob_code), false},
    {"CodeBlob", "_data_offset", AT(blob_data), false},
    {"CodeBlob", "_mutable_data", AT(blob_mutable_data), true},
    {"CodeBlob", "_relocation_size", AT(blob_relocation_size), true},
    {"nmethod", "_method", AT(nmethod_method), false},
    {"CompiledMethod", "_method", AT(nmethod_method), false},
    {"nmethod", "_compile_id", AT(nmethod_id), false},
    {"nmethod", "_verified_entry_point", AT(nmethod_entry), false},
    {"nmethod", "_verified_entry_offset", AT(nmethod_entry), false},
    {"nmethod", "_deoptimize_offset", AT(nmethod_deopt_handler), false},
    {"nmethod", "_deopt_handler_offset", AT(nmethod_deopt_handler), false},
    {"CompiledMethod", "_deopt_handler_begin", AT(nmethod_deopt_handler), false},
    {"nmethod", "_deoptimize_mh_offset", AT(nmethod_deopt_mh_handler), true},
    {"nmethod", "_deopt_mh_handler_offset", AT(nmethod_deopt_mh_handler), true},
    {"CompiledMethod", "_deopt_mh_handler_begin", AT(nmethod_deopt_mh_handler), true},
    {"nmethod", "_orig_pc_offset", AT(nmethod_original_pc), false},
    {"nmethod", "_metadata_offset", AT(nmethod_metadata), true},
    {"nmethod", "_scopes_data_offset", AT(nmethod_scopes), false},
    {"CompiledMethod", "_scopes_data_begin", AT(nmethod_scopes), false},
    {"nmethod", "_scopes_pcs_offset", AT(nmethod_pcs), false},
    {"nmethod", "_dependencies_offset", AT(nmethod_dependencies), true},
    {"nmethod", "_immutable_data", AT(nmethod_immutable_data), true},
    {"Method", "_constMethod", AT(method_constant), false},
    {"ConstMethod", NULL, AT(constant_size), false},
    {"ConstMethod", "_constants", AT(constant_pool), false},
    {"ConstMethod", "_flags", AT(constant_flags), false},
    {"ConstMethod", "_flags._flags", AT(constant_flags), false},
    {"ConstMethod", "_constMethod_size", AT(constant_words), false},
    {"ConstMethod", "_code_size", AT(constant_code_size), false},
    {"ConstMethod", "_name_index", AT(constant_name), false},
    {"ConstMethod", "_signature_index", AT(constant_signature), false},
    {"ConstantPool", NULL, AT(pool_size), false},
    {"ConstantPool", "_pool_holder", AT(pool_holder), false},
    {"ConstantPool", "_source_file_name_index", AT(pool_file), true},
    {"InstanceKlass", "_source_file_name_index", AT(class_file), true},
    {"Klass", "_name", AT(class_name), false},
    {"Symbol", "_length", AT(symbol_length), false},
    {"Symbol", "_length_and_refcount", AT(symbol_length), false},
    {"Symbol", "_body", AT(symbol_body), false},
};

static struct vm_field *field_of(const struct vm_structs *vm, const struct wanted_field *row)
{
    return (struct vm_field *)((char *)vm + row->place);
}

static uint64_t size_of_type(const char *type)
{
    static const struct {
        const char *name;
        uint64_t size;
    } sizes[] = {{"bool", 1},           {"u2", 2},  {"uint16_t", 2}, {"int16_t", 2},
                 {"unsigned short", 2}, {"int", 4}, {"u4", 4},       {"unsigned int", 4}};

    TABLE_EACH (known, sizes)
        if (text_equal(type, known->name))
            return known->size;
    return sizeof(uint64_t);
}

/* One of the two tables: where it is, and where a row has what. */
struct vm_table {
    uint64_t rows, stride, type, value;
    uint64_t member, member_type, address; /* 0 in that of types */
};

static uint64_t variable(struct runtime_process *process, const char *name)
{
    AUTO_FREE char *symbol = text_format("gHotSpotVM%s", name);

    return runtime_word(process, runtime_symbol(process, symbol));
}

static void read_row(struct runtime_process *process, const struct vm_table *table, uint64_t row,
                     const char *type, struct vm_structs *vm)
{
    char member[NAME_SIZE] = "", member_type[NAME_SIZE] = "";

    TABLE_EACH (field, wanted) {
        if (!text_equal(field->type, type) || !field->member != !table->member)
            continue;
        if (table->member && !*member)
            runtime_read_text(process, runtime_word(process, row + table->member), member,
                              sizeof(member));
        if (table->member && !text_equal(field->member, member))
            continue;
        if (table->member)
            runtime_read_text(process, runtime_word(process, row + table->member_type), member_type,
                              sizeof(member_type));

        uint64_t address = table->member ? runtime_word(process, row + table->address) : 0;
        struct vm_field found = {address ?: runtime_word(process, row + table->value),
                                 size_of_type(member_type)};

        if (text_equal(member, "_length_and_refcount"))
            found = (struct vm_field){found.at + sizeof(uint16_t), sizeof(uint16_t)};
        *field_of(vm, field) = found;
    }
}

static bool read_table(struct runtime_process *process, struct vm_table table,
                       struct vm_structs *vm)
{
    uint64_t count = 0, name, last_name = 0;
    char type[NAME_SIZE];

    for (uint64_t row = table.rows;
         table.stride && count < ROW_LIMIT && (name = runtime_word(process, row + table.type));
         row += table.stride) {
        if (name != last_name)
            runtime_read_text(process, last_name = name, type, sizeof(type));
        read_row(process, &table, row, type, vm);
        count++;
    }
    return count;
}

bool vm_structs_read(struct runtime_process *process, struct vm_structs *vm)
{
    struct vm_table types = {
        .rows = variable(process, "Types"),
        .stride = variable(process, "TypeEntryArrayStride"),
        .type = variable(process, "TypeEntryTypeNameOffset"),
        .value = variable(process, "TypeEntrySizeOffset"),
    };
    struct vm_table members = {
        .rows = variable(process, "Structs"),
        .stride = variable(process, "StructEntryArrayStride"),
        .type = variable(process, "StructEntryTypeNameOffset"),
        .value = variable(process, "StructEntryOffsetOffset"),
        .member = variable(process, "StructEntryFieldNameOffset"),
        .member_type = variable(process, "StructEntryTypeStringOffset"),
        .address = variable(process, "StructEntryAddressOffset"),
    };

    *vm = (struct vm_structs){0};
    return read_table(process, types, vm) && read_table(process, members, vm);
}

bool vm_structs_are_known(const struct vm_structs *vm)
{
    TABLE_EACH (field, wanted)
        if (!field->is_optional && !field_of(vm, field)->size)
            return false;
    return true;
}
