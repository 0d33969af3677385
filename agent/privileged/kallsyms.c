#include "agent/privileged/kallsyms.h"

#include "common/array.h"
#include "common/buffer.h"
#include "common/text.h"

#include <errno.h>
#include <string.h>

#define MAX_FUNCTIONS MIB
#define MAX_FUNCTION_SIZE (256 * KIB)
#define SMALLEST_PAGE 4096
#define HIDDEN_AFTER 2048 /* lines without an address; per-CPU offsets from 0 may come first */

struct function {
    uint64_t start;
    uint32_t name, module; /* offsets in `strings`; module 0 is the kernel itself */
};

struct kallsyms {
    ARRAY(struct function) functions;
    struct buffer strings;
    uint32_t last_module;
    struct range text;
};

static const char *string_at(const struct kallsyms *table, uint32_t offset)
{
    return (const char *)table->strings.bytes + offset;
}

static uint32_t add_string(struct kallsyms *table, const char *text)
{
    uint32_t offset = table->strings.size;

    buffer_append(&table->strings, text, strlen(text) + 1);
    return offset;
}

/* "ffffffffc0a01230 t ext4_iget\t[ext4]". Returns the address. */
static uint64_t add_line(struct kallsyms *table, char *line)
{
    uint64_t start = strtoull(line, &line, 16);
    const char *type = strtok_r(line, " ", &line), *name = strtok_r(NULL, " \t\r\n", &line);
    const char *module = strtok_r(NULL, " \t\r\n", &line);

    if (name && text_equal(name, "_stext"))
        table->text.start = start;
    if (name && text_equal(name, "_etext"))
        table->text.end = start;
    /* __pfx_ symbols mark the padding before each function. */
    if (!start || !name || !strchr("tTwW", type[0]) || text_starts_with(name, "__pfx_"))
        return start;
    if (module && !text_equal(module, string_at(table, table->last_module)))
        table->last_module = add_string(table, module);
    ARRAY_PUSH(&table->functions,
               (struct function){start, add_string(table, name), module ? table->last_module : 0});
    return start;
}

struct kallsyms *kallsyms_new(const char *path)
{
    return kallsyms_read(fopen(path, "re"));
}

struct kallsyms *kallsyms_read(FILE *file)
{
    if (!file)
        return NULL;

    AUTO(kallsyms) struct kallsyms *table = NEW(struct kallsyms);
    char line[1024];
    size_t hidden = 0;

    add_string(table, "");
    while (hidden < HIDDEN_AFTER && table->functions.count < MAX_FUNCTIONS &&
           fgets(line, sizeof(line), file))
        hidden += add_line(table, line) == 0;
    fclose(file);
    ARRAY_SORT(&table->functions, compare_starts);
    errno = ENODATA;
    return table->functions.count ? TAKE(table) : NULL;
}

void kallsyms_free(struct kallsyms *table)
{
    if (!table)
        return;
    ARRAY_RELEASE(&table->functions);
    buffer_release(&table->strings);
    free(table);
}

struct range kallsyms_text(const struct kallsyms *table)
{
    return table->text.start && table->text.end > table->text.start ? table->text
                                                                    : (struct range){0};
}

bool kallsyms_find(const struct kallsyms *table, uint64_t address, struct kernel_symbol *symbol)
{
    size_t started = COUNT_STARTED_BY(&table->functions, address);

    if (started == 0)
        return false;

    const struct function *function = &table->functions.items[started - 1];
    bool is_last = started == table->functions.count || function[1].module != function->module;

    /* There are no sizes, and a module that was loaded since may lie in any gap. */
    if (address - function->start >= (is_last ? SMALLEST_PAGE : MAX_FUNCTION_SIZE))
        return false;
    *symbol = (struct kernel_symbol){
        .name = string_at(table, function->name),
        .module = function->module ? string_at(table, function->module) : NULL,
        .depth = address - function->start,
    };
    return true;
}
