#include "agent/runtime/ruby/globals.h"

#include "common/text.h"

#define PAGE 4096
#define VARIABLES_REACH (256 * KIB)
#define STRUCTURE_REACH (2 * KIB)
#define SYMBOLS_ARRAY 16 /* after their count and a table */
#define FEWEST_SYMBOLS 1000
#define MOST_SYMBOLS (1 << 26)
#define ACCESSOR_SIZE 64

/* Whether `address`, which holds `word`, is the variable that is looked for. */
typedef bool variable_test(struct runtime_process *process, uint64_t address, uint64_t word);

static uint64_t search(struct runtime_process *process, uint64_t start, uint64_t size,
                       variable_test *test)
{
    uint64_t words[PAGE / sizeof(uint64_t)];

    for (uint64_t at = start, part; at - start < size; at += part) {
        part = MIN(PAGE - at % PAGE, size - (at - start));
        runtime_read(process, at, words, part);
        for (size_t i = 0; i < part / sizeof(*words); i++)
            if (words[i] && test(process, at + i * sizeof(*words), words[i]))
                return at + i * sizeof(*words);
    }
    return 0;
}

static uint64_t find_variable(struct runtime_process *process, const char *name, uint64_t anchor,
                              variable_test *test)
{
    uint64_t named = process->target.find_symbol(process->target.context, name, true);

    if (named)
        return search(process, named, sizeof(named), test);
    for (uint64_t distance = 0; distance < VARIABLES_REACH && !named; distance += PAGE)
        named = search(process, anchor + distance, PAGE, test)
                    ?: search(process, anchor - distance - PAGE, PAGE, test);
    return named;
}

static bool is_vm(struct runtime_process *process, UNUSED uint64_t address, uint64_t vm)
{
    uint64_t thread = vm % 16 ? 0 : runtime_word(process, vm + RUBY_VM_MAIN_THREAD);

    return thread && runtime_word(process, thread + RUBY_THREAD_VM) == vm &&
           runtime_word(process, thread + RUBY_THREAD_RACTOR) ==
               runtime_word(process, vm + RUBY_VM_MAIN_RACTOR);
}

/* An operator's ID is its character. */
static bool is_symbols(struct runtime_process *process, uint64_t address, uint64_t count)
{
    AUTO(buffer) struct buffer text = {0};

    if (count < FEWEST_SYMBOLS || count > MOST_SYMBOLS)
        return false;

    uint64_t chunk = ruby_array_item(process, runtime_word(process, address + SYMBOLS_ARRAY), 0);

    return ruby_read_string(process, ruby_array_item(process, chunk, 2UL * '+'), &text) &&
           text_equal(buffer_text(&text), "+");
}

/* The VM has the array, and then its first shape, which has no parent. */
static bool is_shapes(struct runtime_process *process, uint64_t address, uint64_t shapes)
{
    const struct ruby *ruby = process->state;

    return runtime_word(process, address + sizeof(shapes)) == shapes &&
           runtime_number(process, shapes + ruby->layout->shape_parent, 4) == UINT32_MAX;
}

/* A ractor has the context that holds its lock, and then its main thread. */
static bool is_gvl_holder(struct runtime_process *process, uint64_t address, uint64_t context)
{
    const struct ruby *ruby = process->state;
    uint64_t main = runtime_word(process, ruby->vm + RUBY_VM_MAIN_THREAD);

    return runtime_word(process, address + sizeof(context)) == main &&
           runtime_word(process,
                        runtime_word(process, context + ruby->layout->offsets.context_thread) +
                            RUBY_THREAD_VM) == ruby->vm;
}

/*
 * rb_during_gc() loads the collector from the VM, loads its flags, and shifts those by 5. Where
 * they lie differs by machine and patch release, so that is taken from those instructions.
 */
static uint64_t find_collectors_flags(struct runtime_process *process, uint64_t vm)
{
    uint8_t code[ACCESSOR_SIZE];

    runtime_read(process, runtime_symbol(process, "rb_during_gc"), code, sizeof(code));
#if defined(__x86_64__)
    for (const uint8_t *at = code; at + 14 <= code + sizeof(code); at++) {
        struct cursor offset = cursor_over(at + 3, sizeof(uint32_t));

        if (memcmp(at, "\x48\x8b\x80", 3) == 0 && memcmp(at + 7, "\x0f\xb6\x40", 3) == 0 &&
            memcmp(at + 11, "\xc0\xe8\x05", 3) == 0)
            return runtime_word(process, vm + cursor_u32(&offset)) + at[10];
    }
#else
    uint32_t pointer = 0, flags = 0;

    for (struct cursor rest = cursor_over(code, sizeof(code)); cursor_left(&rest);) {
        uint32_t instruction = cursor_u32(&rest);

        if ((instruction & 0x7fbffc00) == 0x53051400) /* ubfx of bit 5 */
            return runtime_word(process, vm + pointer) + flags;
        if ((instruction >> 22 & 0xff) == 0xe5) { /* ldr of any size, at a scaled offset */
            pointer = flags;
            flags = (instruction >> 10 & 0xfff) << (instruction >> 30);
        }
    }
#endif
    return 0;
}

/* The main ractor and the main thread are the first in their lists, which shows where those are. */
bool ruby_find_globals(struct runtime_process *process, uint64_t anchor)
{
    struct ruby *ruby = process->state;
    const struct ruby_offsets *at = &ruby->layout->offsets;
    uint64_t vm = ruby->vm =
        runtime_word(process, find_variable(process, "ruby_current_vm_ptr", anchor, is_vm));
    uint64_t thread = runtime_word(process, vm + RUBY_VM_MAIN_THREAD);
    uint64_t context = runtime_word(process, thread + at->thread_context);
    uint64_t ractor = runtime_word(process, vm + RUBY_VM_MAIN_RACTOR);
    uint64_t symbols = find_variable(process, "ruby_global_symbols", anchor, is_symbols);
    uint64_t holder = search(process, ractor, STRUCTURE_REACH, is_gvl_holder);

    if (!vm || !symbols || runtime_word(process, context + at->context_thread) != thread)
        return false;
    ruby->symbols = symbols + SYMBOLS_ARRAY;
    if (ruby->layout->shape_size)
        ruby->shapes = runtime_word(process, search(process, vm, STRUCTURE_REACH, is_shapes));
    process->capture = (struct capture_settings){
        CAPTURE_RUBY,
        .ruby = {.ractors = vm + RUBY_VM_RACTORS,
                 .ractor_threads = (int64_t)(runtime_word(process, thread + sizeof(thread)) -
                                             runtime_word(process, vm + RUBY_VM_RACTORS)),
                 .collecting = holder ? find_collectors_flags(process, vm) : 0,
                 .gvl_holder = holder,
                 .offsets = *at}};
    return true;
}
