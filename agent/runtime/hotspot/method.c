#include "agent/runtime/hotspot/method.h"

#include "common/clock.h"
#include "common/text.h"

#define HAS_LINE_TABLE 1
#define LINE_TABLE_LIMIT (64 * KIB)
#define CONSTANT_HEAD 48
#define LONG_LINE_ENTRY 0xff
#define PERF_DATA_USED 8 /* in its prologue */

/* The counters follow a prologue. Each has a header, its name, and then its value. */
static uint64_t find_counter(struct cursor data, uint64_t start, const char *name)
{
    size_t size = strlen(name) + 1;
    const uint8_t *found = data.size ? memmem(data.bytes, data.size, name, size) : NULL;

    return found ? roundup(start + (found - data.bytes) + size, sizeof(uint64_t)) : 0;
}

void java_find_unloading_counter(struct runtime_process *process)
{
    struct jvm *jvm = jvm_of(process);
    uint64_t start = vm_get(process, 0, jvm->vm.perf_data);
    AUTO(buffer) struct buffer room = {0};
    struct cursor data = runtime_load(
        process, start, runtime_number(process, start + PERF_DATA_USED, sizeof(uint32_t)), &room);

    jvm->loading_counter = find_counter(data, start, "java.cls.loadedClasses");
    jvm->unloading_counter = find_counter(data, start, "java.cls.unloadedClasses");
    jvm->loaded = runtime_word(process, jvm->loading_counter);
    jvm->unloaded = runtime_word(process, jvm->unloading_counter);
    if (jvm->unloaded) /* perhaps after the samples that are waiting */
        jvm->unloaded_before = clock_monotonic();
}

/* With two loads, another class may have had a method's place, and then one of the same name. */
void java_read_counters(struct runtime_process *process)
{
    struct jvm *jvm = jvm_of(process);
    uint64_t loaded = runtime_word(process, jvm->loading_counter), unloaded;

    if (runtime_read(process, jvm->unloading_counter, &unloaded, sizeof(unloaded)) &&
        unloaded != jvm->unloaded) {
        jvm->epoch += runtime_word(process, jvm->loading_counter) - jvm->loaded < 2 ? 1 : 2;
        jvm->unloaded = unloaded;
        jvm->unloaded_before = clock_monotonic();
    }
    jvm->loaded = loaded;
}

void java_check_unloading(struct runtime_process *process, int64_t time)
{
    struct jvm *jvm = jvm_of(process);

    jvm->sample_time = time;
    if (time <= jvm->checked_at)
        return;
    jvm->checked_at = clock_monotonic();
    jvm->epoch += !jvm->unloading_counter;
    java_read_counters(process);
}

/* Up to five bytes, each worth 64 times the last. From JDK 20 none is 0. */
uint32_t java_read_number(const struct jvm *jvm, struct cursor *bytes)
{
    uint32_t sum = 0;

    for (uint32_t shift = 0, byte = 0xff; byte >= 192 && shift < 30; shift += 6) {
        byte = cursor_u8(bytes);
        sum += (byte - (jvm->version >= 20)) << shift;
    }
    return sum;
}

static uint32_t read_signed(const struct jvm *jvm, struct cursor *bytes)
{
    uint32_t number = java_read_number(jvm, bytes);

    return number >> 1 ^ -(number & 1);
}

/* Steps in the bytecode and the lines, mostly both in one byte. They are in no order. */
static uint32_t line_at(const struct jvm *jvm, struct cursor *table, int64_t wanted)
{
    uint32_t index = 0, line = 0, best_index = 0, best_line = 0;

    for (uint8_t byte; (byte = cursor_u8(table));) {
        index += byte == LONG_LINE_ENTRY ? read_signed(jvm, table) : byte >> 3;
        line += byte == LONG_LINE_ENTRY ? read_signed(jvm, table) : byte & 7;
        if (index <= wanted && (index > best_index || !best_line)) {
            best_index = index;
            best_line = line;
        }
    }
    return best_line;
}

uint32_t java_method_source(struct runtime_process *process, const struct java_method *method,
                            int64_t index)
{
    struct cursor table = method->lines;

    return runtime_source(process, method->name, method->file,
                          line_at(jvm_of(process), &table, MAX(index, 0)));
}

/* Its bytes are UTF-8, but that a character beyond 16 bits is two of UTF-16's, each encoded. */
static bool append_symbol(struct runtime_process *process, uint64_t symbol, struct buffer *text)
{
    const struct vm_structs *vm = &jvm_of(process)->vm;
    AUTO(buffer) struct buffer room = {0};
    AUTO(buffer) struct buffer units = {0};
    uint64_t length = vm_get(process, symbol, vm->symbol_length);
    struct cursor bytes =
        runtime_load(process, symbol + vm->symbol_body.at, MIN(length, RUNTIME_NAME_LIMIT), &room);

    while (cursor_left(&bytes)) {
        uint16_t unit = cursor_u8(&bytes);
        int more = unit >= 0xe0 ? 2 : unit >= 0xc0;

        if (unit < ' ' || (unit >= 0x80 && !more))
            return false;
        for (unit &= 0x7f >> (more + !!more); more > 0; more--)
            unit = unit << 6 | (cursor_u8(&bytes) & 0x3f);
        buffer_append(&units, &unit, sizeof(unit));
    }
    runtime_append_characters(text, cursor_over(units.bytes, units.size), sizeof(uint16_t));
    return units.size;
}

static uint64_t symbol_in_pool(struct runtime_process *process, uint64_t pool, uint64_t index)
{
    uint64_t entry = pool + jvm_of(process)->vm.pool_size.at + index * sizeof(uint64_t);

    return index ? runtime_word(process, entry) & ~UINT64_C(1) : 0;
}

/* A generated class has an address or a count in its name, which would differ from run to run. */
static void tidy_class_name(struct buffer *name)
{
    char *text = buffer_text(name), *lambda = strstr(text, "$$Lambda"),
         *address = strstr(text, "+0x");

    if (lambda || address)
        name->size = (lambda ? lambda + strlen("$$Lambda") : address) - text;
    for (char *slash = text; (slash = strchr(slash, '/'));)
        *slash = '.';
}

static bool read_names(struct runtime_process *process, struct cursor constant,
                       struct java_method *method)
{
    const struct vm_structs *vm = &jvm_of(process)->vm;
    uint64_t pool = vm_get_in(constant, vm->constant_pool),
             holder = vm_get(process, pool, vm->pool_holder);
    uint64_t signature = symbol_in_pool(process, pool, vm_get_in(constant, vm->constant_signature));
    uint64_t file_index =
        vm_get(process, pool, vm->pool_file) ?: vm_get(process, holder, vm->class_file);
    AUTO(buffer) struct buffer name = {0};
    AUTO(buffer) struct buffer file = {0};

    if (runtime_number(process, signature + vm->symbol_body.at, 1) != '(' ||
        !append_symbol(process, vm_get(process, holder, vm->class_name), &name))
        return false;

    const char *class = buffer_text(&name);

    buffer_append(&file, class, text_basename(class) - class);
    if (!append_symbol(process, symbol_in_pool(process, pool, file_index), &file))
        file.size = 0;
    tidy_class_name(&name);
    buffer_printf(&name, ".");
    if (!append_symbol(
            process, symbol_in_pool(process, pool, vm_get_in(constant, vm->constant_name)), &name))
        return false;
    method->name = source_frames_add_text(process->sources, buffer_text(&name));
    method->file = source_frames_add_text(process->sources, buffer_text(&file));
    return true;
}

/* A ConstMethod is followed by the bytecode, and that by the table of lines. */
static bool read_method(struct runtime_process *process, uint64_t address,
                        struct java_method *method, struct buffer *room)
{
    const struct jvm *jvm = jvm_of(process);
    const struct vm_structs *vm = &jvm->vm;
    uint64_t start = address % sizeof(uint64_t) ? 0 : vm_get(process, address, vm->method_constant);
    struct cursor constant = runtime_load(process, start, vm->constant_size.at, room);
    uint64_t end = start + vm_get_in(constant, vm->constant_words) * sizeof(uint64_t);

    if (constant.failed || !read_names(process, constant, method))
        return false;
    method->bytecode.start = start + vm->constant_size.at;
    method->bytecode.end = method->bytecode.start + vm_get_in(constant, vm->constant_code_size);
    if (vm_get_in(constant, vm->constant_flags) & HAS_LINE_TABLE && end > method->bytecode.end) {
        struct cursor table = runtime_load(process, method->bytecode.end,
                                           MIN(end - method->bytecode.end, LINE_TABLE_LIMIT), room);

        line_at(jvm, &table, 0);
        method->lines = cursor_over(table.bytes, table.at);
    }
    return true;
}

/* An agent that redefines a class has its old methods freed, and no count tells of that. */
static uint64_t hash_method(struct runtime_process *process, uint64_t address)
{
    const struct vm_structs *vm = &jvm_of(process)->vm;
    uint64_t start = vm_get(process, address, vm->method_constant);
    uint8_t room[CONSTANT_HEAD];
    struct cursor constant = cursor_over(room, sizeof(room));

    runtime_read(process, start, room, sizeof(room));
    return runtime_key(vm_get_in(constant, vm->constant_name), start,
                       vm_get_in(constant, vm->constant_pool));
}

/* A method that has been unloaded looks the same until a class that is loaded takes its place. */
static bool is_current(struct runtime_process *process, uint64_t address, struct java_method *known)
{
    const struct jvm *jvm = jvm_of(process);

    if (known->epoch != jvm->epoch || (jvm->unloaded && known->loaded != jvm->loaded) ||
        (known->checked_at != jvm->checked_at && known->hash != hash_method(process, address)))
        return false;
    known->checked_at = jvm->checked_at;
    return true;
}

/* Whether it was there before the classes went, if any did, and is there after. */
static bool has_stayed(const struct jvm *jvm, const struct java_method *known,
                       const struct java_method *now)
{
    return (!jvm->unloading_counter || now->epoch - known->epoch <= known->has_run) &&
           known->name == now->name && known->file == now->file &&
           known->bytecode.end == now->bytecode.end;
}

const struct java_method *java_method_at(struct runtime_process *process, uint64_t address)
{
    const struct jvm *jvm = jvm_of(process);
    uint64_t key = runtime_key(JAVA_METHODS, address, 0);
    struct java_method *known = map_get(&process->cache, key),
                       now = {.checked_at = jvm->checked_at, .loaded = jvm->loaded};
    AUTO(buffer) struct buffer room = {0};

    if (known && is_current(process, address, known))
        return known;
    now.hash = hash_method(process, address);
    if (!read_method(process, address, &now, &room))
        return NULL;
    java_read_counters(process);
    now.epoch = jvm->epoch;
    now.has_run = jvm->sample_time >= jvm->unloaded_before;
    if (known && has_stayed(jvm, known, &now)) {
        now.trusted_from = known->trusted_from;
        now.lines = known->lines;
        *known = now;
        return known;
    }
    now.trusted_from = known && (!jvm->unloading_counter || known->epoch == now.epoch)
                           ? clock_monotonic()
                           : jvm->unloaded_before;
    now.lines = runtime_keep(process, now.lines);
    known = runtime_add_entry(process, key, sizeof(*known));
    *known = now;
    return known;
}
