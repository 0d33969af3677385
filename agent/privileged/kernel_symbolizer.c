#include "agent/privileged/kernel_symbolizer.h"

#include "agent/elf/address_range.h"
#include "agent/privileged/kallsyms.h"
#include "agent/privileged/kernel_symbolizer.skel.h"
#include "common/array.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <string.h>

#define KNOWN_LIMIT 16384

struct known_function {
    struct range code;
    char *name;
};

struct kernel_symbolizer {
    bool tried_bpf;
    struct kernel_symbolizer_bpf *bpf;  /* NULL where BPF is not to be had */
    ARRAY(struct known_function) known; /* in order; not those of modules, which come and go */

    struct kallsyms *table;
    int64_t next_reading, reading_interval;
};

struct kernel_symbolizer *kernel_symbolizer_new(void)
{
    struct kernel_symbolizer *names = NEW(struct kernel_symbolizer);

    names->reading_interval = SECOND;
    return names;
}

void kernel_symbolizer_free(struct kernel_symbolizer *names)
{
    if (!names)
        return;
    kernel_symbolizer_bpf__destroy(names->bpf);
    ARRAY_EACH (function, &names->known)
        free(function->name);
    ARRAY_RELEASE(&names->known);
    kallsyms_free(names->table);
    free(names);
}

static bool ask_kernel(struct kernel_symbolizer *names, uint64_t address)
{
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &address, .ctx_size_in = sizeof(address));

    return bpf_prog_test_run_opts(bpf_program__fd(names->bpf->progs.name_address), &run) == 0 &&
           (int)run.retval > 0;
}

static bool load_program(struct kernel_symbolizer *names)
{
    names->bpf = kernel_symbolizer_bpf__open_and_load();
    return names->bpf && ask_kernel(names, 0);
}

/* "ext4_iget+0x1a/0x2c0 [ext4]", or the bare address if it has no name. */
static bool parse_answer(char *answer, struct kernel_symbol *symbol, uint64_t *size)
{
    char *plus = strchr(answer, '+'), *slash;

    if (!plus)
        return false;
    *plus = '\0';
    *symbol = (struct kernel_symbol){
        .name = answer, .module = strchr(plus + 1, '['), .depth = strtoull(plus + 1, &slash, 16)};
    *size = *slash == '/' ? strtoull(slash + 1, NULL, 16) : 0;
    return true;
}

static void remember(struct kernel_symbolizer *names, size_t place, struct range code,
                     const char *name)
{
    struct known_function *at = ARRAY_RESERVE(&names->known, 1) + place;

    memmove(at + 1, at, (names->known.count++ - place) * sizeof(*at));
    *at = (struct known_function){code, text_copy(name)};
}

static bool recall_or_ask(struct kernel_symbolizer *names, uint64_t address,
                          struct kernel_symbol *symbol)
{
    size_t started = COUNT_STARTED_BY(&names->known, address);
    const struct known_function *last = started ? &names->known.items[started - 1] : NULL;
    uint64_t size;

    if (last && range_holds(last->code, address)) {
        *symbol = (struct kernel_symbol){.name = last->name, .depth = address - last->code.start};
        return true;
    }
    if (!ask_kernel(names, address) || !parse_answer(names->bpf->bss->answer, symbol, &size))
        return false;

    uint64_t start = address - symbol->depth;

    /* A BPF program is no more lasting than a module, and some kernels do not mark it as one. */
    if (!symbol->module && !text_starts_with(symbol->name, "bpf_") &&
        names->known.count < KNOWN_LIMIT && (!last || last->code.end <= start))
        remember(names, started, (struct range){start, start + size}, symbol->name);
    return true;
}

/* A miss may be a module that was loaded since; or code that never has a name, so ever rarer. */
static bool search_table(struct kernel_symbolizer *names, uint64_t address,
                         struct kernel_symbol *symbol)
{
    if (names->table && kallsyms_find(names->table, address, symbol))
        return true;
    if (clock_monotonic() < names->next_reading)
        return false;
    kallsyms_free(names->table);
    names->table = kallsyms_new("/proc/kallsyms");
    if (!names->table && !names->next_reading)
        log_warning("kernel functions get no names: /proc/kallsyms hides their addresses "
                    "(kernel.kptr_restrict)");
    names->next_reading = clock_monotonic() + names->reading_interval;
    names->reading_interval = MIN(4 * names->reading_interval, 10 * MINUTE);
    return names->table && kallsyms_find(names->table, address, symbol);
}

bool kernel_symbolizer_find(struct kernel_symbolizer *names, uint64_t address,
                            struct kernel_symbol *symbol)
{
    if (!names->tried_bpf && !load_program(names)) {
        log_debug("BPF cannot name kernel addresses here, so /proc/kallsyms will");
        kernel_symbolizer_bpf__destroy(TAKE(names->bpf));
    }
    names->tried_bpf = true;
    if (!names->bpf)
        return search_table(names, address, symbol);
    return recall_or_ask(names, address, symbol);
}
