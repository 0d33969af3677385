#include "agent/runtime/hotspot/code_cache.h"

#include "agent/runtime/hotspot/method.h"
#include "agent/unwind/insn_unwind.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/text.h"

#define HEADER_SIZE 448 /* holds a block's header and any version's nmethod */
#define FREE_SEGMENT 0xff
#define HOP_LIMIT 4096
#define FRAME_SIZE_LIMIT MIB
#define PC_DESCRIPTION_SIZE 16
#define SCOPE_SIZE 15 /* of the three numbers that matter */
#define PROLOGUE_SIZE 48
#define EPILOGUE_SIZE 64
#define STUB_REACH 2048
#define PATH_SIZE 1024
#define JUMP_LIMIT 4

static struct code_heap read_heap(struct runtime_process *process, uint64_t heap)
{
    const struct vm_structs *vm = &jvm_of(process)->vm;
    uint64_t memory = heap + vm->heap_memory.at;

    return (struct code_heap){
        {vm_get(process, memory, vm->space_start), vm_get(process, memory, vm->space_end)},
        vm_get(process, heap + vm->heap_segment_map.at, vm->space_start),
        vm_get(process, heap, vm->heap_segment_shift) % 32,
    };
}

bool code_cache_find_heaps(struct runtime_process *process)
{
    struct jvm *jvm = jvm_of(process);
    const struct vm_structs *vm = &jvm->vm;
    uint64_t list = vm_get(process, 0, vm->heaps), count = vm_get(process, list, vm->array_length);
    uint64_t first = vm->only_heap.size ? vm->only_heap.at : vm_get(process, list, vm->array_data);

    for (size_t i = 0; i < (vm->only_heap.size ? 1 : MIN(count, CODE_HEAP_LIMIT)); i++)
        jvm->heaps[i] = read_heap(process, runtime_word(process, first + i * sizeof(uint64_t)));
    return jvm->heaps[0].segment_map;
}

static const struct code_heap *heap_of(const struct jvm *jvm, uint64_t address)
{
    TABLE_EACH (heap, jvm->heaps)
        if (range_holds(heap->range, address))
            return heap;
    return NULL;
}

bool code_cache_holds(const struct jvm *jvm, uint64_t address)
{
    return heap_of(jvm, address);
}

/* Each segment of a heap has a byte that says how far to go back towards its block's start. */
static uint64_t find_block(struct runtime_process *process, uint64_t address)
{
    const struct code_heap *heap = heap_of(jvm_of(process), address);
    uint64_t segment = heap ? (address - heap->range.start) >> heap->segment_shift : 0;
    uint8_t back;

    for (int hops = 0;
         heap && hops < HOP_LIMIT && runtime_read(process, heap->segment_map + segment, &back, 1) &&
         back != FREE_SEGMENT && back <= segment;
         hops++) {
        if (!back)
            return heap->range.start + (segment << heap->segment_shift);
        segment -= back;
    }
    return 0;
}

/* Leaves the cursor at the blob. The identity is 0 if the block is free. */
static uint64_t read_header(struct runtime_process *process, uint64_t block,
                            uint8_t room[static HEADER_SIZE], struct cursor *header)
{
    const struct vm_structs *vm = &jvm_of(process)->vm;

    runtime_read(process, block, room, HEADER_SIZE);
    *header = cursor_over(room, HEADER_SIZE);

    bool is_used = vm_get_in(*header, vm->block_is_used);

    cursor_seek(header, vm->block_size.at);
    return is_used ? hash_number(vm_get_in(*header, vm->blob_size) << 32 ^
                                 vm_get_in(*header, vm->nmethod_id)) |
                         1
                   : 0;
}

/* Some versions keep an address where others keep an offset. */
static uint64_t address_in(struct cursor header, struct vm_field field, uint64_t base)
{
    return vm_get_in(header, field) + (field.size == sizeof(uint64_t) ? 0 : base);
}

static void read_pcs(struct runtime_process *process, struct code_blob *blob, uint64_t start,
                     uint64_t end)
{
    AUTO(buffer) struct buffer room = {0};
    struct cursor table = runtime_load(process, start, end - start, &room);

    blob->pcs = runtime_allocate(process, table.size / PC_DESCRIPTION_SIZE * sizeof(*blob->pcs));
    while (cursor_left(&table) >= PC_DESCRIPTION_SIZE) {
        struct cursor row = cursor_slice(&table, PC_DESCRIPTION_SIZE);
        uint32_t offset = cursor_u32(&row), scope = cursor_u32(&row);

        if (scope)
            blob->pcs[blob->pc_count++] = (struct pc_description){offset, scope};
    }
}

static bool read_nmethod(struct runtime_process *process, struct cursor header,
                         struct code_blob *blob)
{
    const struct vm_structs *vm = &jvm_of(process)->vm;
    const struct java_method *method =
        java_method_at(process, vm_get_in(header, vm->nmethod_method));
    uint64_t address = blob->block + vm->block_size.at;
    bool is_split = vm->nmethod_immutable_data.size; /* from JDK 23 */
    uint64_t tables = is_split ? vm_get_in(header, vm->nmethod_immutable_data) : address;

    if (!method)
        return false;
    blob->source = java_method_source(process, method, -1);
    blob->entry = address_in(header, vm->nmethod_entry, blob->code.start);
    blob->deopt_handlers[0] = address_in(header, vm->nmethod_deopt_handler, address);
    blob->deopt_handlers[1] = address_in(header, vm->nmethod_deopt_mh_handler, address);
    blob->original_pc = (int32_t)vm_get_in(header, vm->nmethod_original_pc);
    blob->scopes = address_in(header, vm->nmethod_scopes, tables);
    if (vm->blob_mutable_data.size)
        blob->metadata =
            vm_get_in(header, vm->blob_mutable_data) + vm_get_in(header, vm->blob_relocation_size);
    else
        blob->metadata =
            address_in(header, vm->nmethod_metadata, is_split ? blob->code.end : address);
    read_pcs(process, blob, address_in(header, vm->nmethod_pcs, tables),
             is_split ? blob->scopes : address_in(header, vm->nmethod_dependencies, tables));
    return true;
}

/* The code may be newer than the sample, and than what is known of its methods' addresses. */
static bool read_nmethod_for(struct runtime_process *process, struct cursor header,
                             struct code_blob *blob, int64_t time)
{
    const struct jvm *jvm = jvm_of(process);

    if (time < jvm->unloaded_before)
        return false;
    java_read_counters(process);
    if (!read_nmethod(process, header, blob))
        return false;
    java_read_counters(process);
    return time >= jvm->unloaded_before;
}

static enum blob_kind kind_by_name(const char *name)
{
    if (text_ends_with(name, "nmethod"))
        return BLOB_METHOD;
    if (text_equal(name, "vtable chunks") || strstr(name, "adapters") ||
        text_equal(name, "InlineCacheBuffer"))
        return BLOB_FRAMELESS;
    return text_equal(name, "SafepointBlob") ? BLOB_SAFEPOINT : BLOB_STUB;
}

/* A method's code is freed once it is out of use. Stubs stay. */
static bool is_current(struct runtime_process *process, struct code_blob *blob, int64_t time)
{
    uint8_t room[HEADER_SIZE];
    struct cursor header;

    if (blob->kind == BLOB_METHOD && !blob->is_gone && time > blob->checked_at) {
        int64_t now = clock_monotonic();

        blob->is_gone = read_header(process, blob->block, room, &header) != blob->identity;
        blob->checked_at = blob->is_gone ? blob->checked_at : now;
    }
    return blob->kind != BLOB_METHOD || time <= blob->checked_at;
}

static struct code_blob *find_blob(struct runtime_process *process, uint64_t pc, int64_t time)
{
    const struct jvm *jvm = jvm_of(process);
    uint64_t block = find_block(process, pc), key = runtime_key(CODE_BLOBS, block, 0);
    struct code_blob *known = map_get(&process->cache, key);
    uint8_t room[HEADER_SIZE];
    struct cursor header;
    char name[64];

    if (known && is_current(process, known, time))
        return known;

    struct code_blob blob = {.block = block,
                             .identity = read_header(process, block, room, &header)};
    uint64_t address = block + jvm->vm.block_size.at;

    runtime_read_text(process, vm_get_in(header, jvm->vm.blob_name), name, sizeof(name));
    blob.kind = kind_by_name(name);
    blob.code = (struct range){address_in(header, jvm->vm.blob_code, address),
                               address_in(header, jvm->vm.blob_data, address)};
    blob.frame_size = (int32_t)MIN(vm_get_in(header, jvm->vm.blob_frame_size) * sizeof(uint64_t),
                                   FRAME_SIZE_LIMIT) %
                      (int32_t)FRAME_SIZE_LIMIT;
    if (!blob.identity || !range_holds(blob.code, pc))
        return NULL;
    if (blob.kind == BLOB_METHOD) {
        if (!read_nmethod_for(process, header, &blob, time))
            return NULL;
        blob.trusted_from = known ? clock_monotonic() : jvm->unloaded_before;
    } else {
        blob.source = runtime_own_source(process, name);
    }
    known = runtime_add_entry(process, key, sizeof(blob));
    *known = blob;
    return known;
}

/* A description is of the code that ends at its offset. So is a return address. */
static const struct pc_description *find_description(const struct code_blob *blob, uint64_t end)
{
    size_t low = 0, high = blob->pc_count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (blob->pcs[middle].offset < end - blob->code.start)
            low = middle + 1;
        else
            high = middle;
    }
    return low < blob->pc_count ? &blob->pcs[low] : NULL;
}

/*
 * Unless asked for more, the JVM describes only calls and safepoints. Other code is charged to the
 * next of those that it leads to, which after a jump is not the next in memory.
 */
static const struct pc_description *
find_description_ahead(struct runtime_process *process, const struct code_blob *blob, uint64_t pc)
{
    const struct pc_description *next = find_description(blob, pc + 1);
    AUTO(buffer) struct buffer room = {0};

    for (int jumps = 0; jumps < JUMP_LIMIT && blob->pc_count; jumps++) {
        uint64_t end = next ? blob->code.start + next->offset - 1 : blob->code.end;
        struct instruction last =
            insn_find_way_out(runtime_load(process, pc, MIN(end - pc, PATH_SIZE), &room));

        if (last.flow == FLOW_RETURN)
            return NULL;
        if (last.flow != FLOW_JUMP || !range_holds(blob->code, pc + last.target))
            break;
        pc += last.target;
        next = find_description(blob, pc + 1);
    }
    return next;
}

/*
 * Each scope is a method that was inlined in the next: that scope, the method, and the place in it.
 * Code stays for a while after its class has gone, and then leads to other methods.
 */
static bool read_scopes(struct runtime_process *process, struct java_site *site, uint32_t scope,
                        struct runtime_step *found)
{
    const struct code_blob *blob = site->blob;

    for (int depth = 0; scope && depth < 2 * STEP_FRAME_LIMIT; depth++) {
        uint8_t room[SCOPE_SIZE];
        struct cursor bytes = cursor_over(room, sizeof(room));

        runtime_read(process, blob->scopes + scope, room, sizeof(room));
        scope = java_read_number(jvm_of(process), &bytes);

        uint64_t index = java_read_number(jvm_of(process), &bytes) - 1;
        const struct java_method *method = java_method_at(
            process, runtime_word(process, blob->metadata + index * sizeof(uint64_t)));

        if (!method)
            return false;
        site->trusted_from = MAX(site->trusted_from, method->trusted_from);
        runtime_step_add(
            found, java_method_source(process, method,
                                      (int64_t)java_read_number(jvm_of(process), &bytes) - 1));
    }
    return !scope;
}

/* For a stub that does not tell its size, or a frame that may be only partly there. */
static struct rule rule_by_instructions(struct runtime_process *process,
                                        const struct code_blob *blob, uint64_t pc)
{
    bool is_method = blob->kind == BLOB_METHOD;
    uint64_t start = is_method ? pc : pc - MIN(pc - blob->code.start, STUB_REACH);
    uint64_t end = MIN(pc + (is_method ? EPILOGUE_SIZE : STUB_REACH), blob->code.end);
    AUTO(buffer) struct buffer room = {0};
    struct cursor code = runtime_load(process, start, end - start, &room);

    if (is_method && pc <= blob->entry)
        return RULE_OF_NO_FRAME;
    cursor_seek(&code, pc - start);

    struct rule rule = insn_trace_within(code);

    if (rule.kind != RULE_NONE || !blob->frame_size)
        return rule;
    rule = rule_of_size(blob->frame_size);
    if (!is_method || pc >= blob->entry + PROLOGUE_SIZE)
        return rule;

    struct prologue left = insn_read_prologue(code);

    /* With -XX:+PreserveFramePointer the rest of the frame comes after that is set. */
    rule.cfa_offset =
        left.sets_fp && !HAS_LINK_REGISTER ? 16 - left.growth : rule.cfa_offset - left.growth;
    if (left.saves_fp && left.fp_slot == rule.cfa_offset + rule.fp_offset)
        rule.fp_offset = 0;
    if (left.saves_link)
        rule.return_offset = 0;
    return rule;
}

static struct java_site *read_site(struct runtime_process *process, struct code_blob *blob,
                                   uint64_t pc, bool is_call)
{
    const struct pc_description *description =
        is_call ? find_description(blob, pc) : find_description_ahead(process, blob, pc);
    bool is_described = description && blob->code.start + description->offset == pc;
    struct java_site site = {.blob = blob};
    struct runtime_step found = {0};

    if (description && !read_scopes(process, &site, description->scope, &found))
        return NULL;
    if (!found.count)
        runtime_step_add(&found, blob->source);
    site.count = found.count;

    /* The methods that link method handles only jump on, too. */
    if (blob->kind == BLOB_FRAMELESS || (blob->kind == BLOB_METHOD && !blob->frame_size))
        site.rule = RULE_OF_NO_FRAME;
    else if (is_call && blob->frame_size)
        site.rule = rule_of_size(blob->frame_size);
    else
        site.rule = rule_by_instructions(process, blob, pc);
    site.is_plausible = !is_call || is_described || pc == blob->deopt_handlers[0] ||
                        pc == blob->deopt_handlers[1] || runtime_follows_call(process, pc);
    /* All of that was read from the blob that was found, if it is still there. */
    if (!is_current(process, blob, clock_monotonic()))
        return NULL;

    struct java_site *kept = runtime_add_entry(process, runtime_key(CODE_SITES, pc, is_call),
                                               sizeof(site) + found.count * sizeof(*found.sources));

    *kept = site;
    memcpy(kept->sources, found.sources, found.count * sizeof(*found.sources));
    return kept;
}

const struct java_site *code_cache_site(struct runtime_process *process, uint64_t pc, bool is_call,
                                        int64_t time)
{
    struct java_site *site = map_get(&process->cache, runtime_key(CODE_SITES, pc, is_call));

    if (!site || !is_current(process, site->blob, time)) {
        struct code_blob *blob = find_blob(process, pc - is_call, time);

        if (blob && site)
            blob->trusted_from = MAX(blob->trusted_from, blob->checked_at ? 0 : clock_monotonic());
        site = blob && range_holds(blob->code, pc - is_call) ? read_site(process, blob, pc, is_call)
                                                             : NULL;
    }
    return site && site->is_plausible && time >= MAX(site->trusted_from, site->blob->trusted_from)
               ? site
               : NULL;
}
