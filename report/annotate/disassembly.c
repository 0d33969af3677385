#include "report/annotate/disassembly.h"

#include "common/text.h"
#include "report/import/input.h"
#include "report/symbolize/demangle.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#define RUN_LIMIT 32 /* of objdump: an inlined function may be in any number of others */
#define INSTRUCTION_LIMIT 200000
#define LONGEST_INSTRUCTION 15

struct disassembler {
    struct profile *profile;
    const struct profile_module *module;
    int file;
    annotated_rows sampled;
    size_t next; /* the first of those that has no instruction yet */
    annotated_rows *listed;
};

/* Only a file with the module's build ID has the code that ran. */
static int open_build(const char *path, const struct profile_module *module)
{
    AUTO(source_map) struct source_map *map = path ? source_map_open(path) : NULL;
    size_t size = 0;
    const uint8_t *build_id = map ? source_map_build_id(map, &size) : NULL;

    if (!map || size != module->build_id_size || memcmp(build_id, module->build_id, size) != 0)
        return -1;
    return open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

/* With tabs as spaces, and a target such as "<_Z5parsePKc+0x10>" demangled. */
static char *instruction_text(const char *printed)
{
    const char *target = strstr(printed, "<_");
    size_t size = target ? strcspn(++target, "+@>") : 0;
    AUTO_FREE char *raw = duplicate(target ?: "", size);
    AUTO_FREE char *name = target ? demangle(raw) : NULL;
    char *text =
        name ? text_format("%.*s%s%s", (int)(target - printed), printed, name, target + size)
             : text_copy(printed);

    for (char *at = text; (at = strchr(at, '\t'));)
        *at = ' ';
    return text;
}

/* Its lines are like "    1139:\tpush   %rbp". */
static bool run_objdump(int file, const char *choice, const char *more, annotated_rows *rows,
                        struct error *error)
{
    const char *command[] = {getenv("OBJDUMP") ?: "objdump",
                             "--no-show-raw-insn",
                             "-z",
                             choice,
                             "/dev/stdin",
                             more ? "-d" : NULL,
                             more,
                             NULL};
    AUTO(tool) struct tool *objdump = tool_start(command, file, error);
    AUTO(input) struct input output = {.name = *command, .tool = objdump};

    if (!objdump)
        return false;
    for (struct text_span line; input_line(&output, &line, error);) {
        char *end;
        uint64_t address = strtoull(line.start, &end, 16);

        if (end == line.start || *end != ':' || !is_space(end[1]))
            continue;
        if (rows->count == INSTRUCTION_LIMIT)
            return error_set(error, "the function has over %d instructions", INSTRUCTION_LIMIT);
        ARRAY_PUSH(rows,
                   (struct annotated_row){address, .text = instruction_text(text_trim(end + 1))});
    }
    return !output.has_failed && tool_finish(objdump, error);
}

static void forget(annotated_rows *rows)
{
    while (rows->count)
        free(rows->items[--rows->count].text);
}

static uint64_t end_of(const annotated_rows *rows, size_t at)
{
    uint64_t longest = rows->items[at].address + LONGEST_INSTRUCTION;

    return at + 1 < rows->count ? MIN(rows->items[at + 1].address, longest) : longest;
}

static bool has_address(const annotated_rows *rows, uint64_t address)
{
    return rows->count && rows->items->address <= address &&
           address < end_of(rows, rows->count - 1);
}

/* The function that has a symbol of its own, and that any others at the address were inlined in. */
static const struct profile_function *outer_function(const struct profile *profile, uint32_t stack)
{
    const struct profile_frame *frame = profile_frame_of(profile, stack);

    while (frame->inlined_in != NO_FRAME)
        frame = &profile->frames.items[frame->inlined_in];
    return &profile->functions.items[frame->function];
}

/*
 * A stripped file has no symbol to ask for, and decoding must start at an instruction. A caller's
 * address lies within one, so the start is the function's, or else where a sample was taken.
 */
static bool run_on_range(const struct disassembler *work, const struct profile_function *function,
                         annotated_rows *rows, struct error *error)
{
    uint64_t start = *function->raw_name ? 0 : function->start, last = 0;

    for (size_t i = work->next; i < work->sampled.count; i++) {
        const struct annotated_row *row = &work->sampled.items[i];

        if (outer_function(work->profile, row->stack) != function)
            break;
        start = start ?: row->self.count ? row->address : 0;
        last = row->address;
    }

    AUTO_FREE char *from = text_format("--start-address=%" PRIu64, start);
    AUTO_FREE char *to = text_format("--stop-address=%" PRIu64, last + 2 * LONGEST_INSTRUCTION);

    if (!start)
        return true;
    if (!run_objdump(work->file, from, to, rows, error))
        return false;
    /* The range may have ended within one. */
    while (rows->count && rows->items[rows->count - 1].address > last)
        free(rows->items[--rows->count].text);
    return true;
}

static void take_instruction(struct disassembler *work, struct annotated_row row, uint64_t end)
{
    for (; work->next < work->sampled.count && work->sampled.items[work->next].address < end;
         work->next++) {
        const struct annotated_row *sampled = &work->sampled.items[work->next];

        if (sampled->address < row.address) {
            ARRAY_PUSH(work->listed, *sampled);
            continue;
        }
        amount_add(&row.self, sampled->self);
        amount_add(&row.total, sampled->total);
        row.stack = sampled->stack;
    }
    ARRAY_PUSH(work->listed, row);
}

/* Lists the function that the next sampled address is in. */
static bool list_function(struct disassembler *work, struct error *error)
{
    const struct annotated_row *first = &work->sampled.items[work->next];
    const struct profile_function *function = outer_function(work->profile, first->stack);
    AUTO_FREE char *by_name = text_format("--disassemble=%s", function->raw_name);
    AUTO(array) annotated_rows rows = {0};
    bool is_done = !*function->raw_name || run_objdump(work->file, by_name, NULL, &rows, error);

    if (is_done && !has_address(&rows, first->address)) {
        forget(&rows);
        is_done = run_on_range(work, function, &rows, error);
    }
    if (!is_done || !rows.count) {
        forget(&rows);
        return is_done && error_set(error, "objdump found none at 0x%" PRIx64, first->address);
    }
    rows.items->follows_gap = work->listed->count;
    for (size_t i = 0; i < rows.count; i++)
        take_instruction(work, rows.items[i], end_of(&rows, i));
    return true;
}

static bool list_from(struct disassembler *work, const char *path, struct error *error)
{
    AUTO_CLOSE int file = work->file = open_build(path, work->module);

    if (file < 0)
        return false;
    for (int runs = 0; work->next < work->sampled.count; runs++) {
        if (runs == RUN_LIMIT)
            return error_set(error, "only the first %d functions that it was inlined in are listed",
                             RUN_LIMIT);
        if (!list_function(work, error))
            return false;
    }
    return true;
}

/* A debug file that was split off has no code, but an unstripped copy serves as both. */
static bool list_instructions(struct disassembler *work, source_fetcher *fetch, struct error *error)
{
    const struct profile_module *module = work->module;

    if (module->kind != VIRTPROF__MODULE_KIND__MODULE_KIND_FILE || !module->build_id_size)
        return error_set(error, "only the code of a file with a build ID can be had");
    error_set(error, "this machine lacks that build of %s; give its folder to --debug-dir",
              module->path);
    if (list_from(work, module->path, error) ||
        (module->source_map && list_from(work, source_map_path(module->source_map), error)))
        return true;

    AUTO_FREE char *fetched =
        fetch && error->code != ENOENT && !work->next
            ? fetch(module->build_id, module->build_id_size, module->path, NULL)
            : NULL;

    return list_from(work, fetched, error);
}

void listing_disassemble(struct function_listing *listing, struct profile *profile,
                         source_fetcher *fetch)
{
    struct disassembler work = {profile, &profile->modules.items[listing->module],
                                .sampled = listing->instructions, .listed = &listing->instructions};
    struct source_map *map = work.module->source_map;
    struct source_place places[INLINE_DEPTH_LIMIT];
    struct error error;

    listing->instructions = (annotated_rows){0};
    if (!list_instructions(&work, fetch, &error))
        listing_warn(listing, "instructions are missing: %s%s", error.message,
                     error.code == ENOENT ? "; install binutils" : "");
    for (; work.module->build_id_size && work.next < work.sampled.count; work.next++)
        ARRAY_PUSH(work.listed, work.sampled.items[work.next]);
    ARRAY_RELEASE(&work.sampled);
    ARRAY_EACH (row, work.listed) {
        const struct source_place *place =
            map ? &places[source_map_places(map, row->address, places) - 1] : NULL;

        row->file = place && place->file ? profile_text(profile, place->file) : NULL;
        row->line = row->file ? place->line : 0;
    }
}
