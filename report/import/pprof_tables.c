#include "report/import/pprof_tables.h"

#include "common/text.h"

/* A reference of one byte can stand for 32 KiB. */
#define EXPANSION_FACTOR 256
#define EXPANSION_ALLOWANCE (64 * MIB)
#define EXPANSION_LIMIT (UINT64_C(16) * 1024 * MIB)

void pprof_tables_release(struct pprof_tables *tables)
{
    ARRAY_RELEASE(&tables->texts);
    intern_release(&tables->mapping_ids);
    intern_release(&tables->function_ids);
    intern_release(&tables->location_ids);
    ARRAY_RELEASE(&tables->mappings);
    ARRAY_RELEASE(&tables->functions);
    ARRAY_RELEASE(&tables->location_ends);
    ARRAY_RELEASE(&tables->frames);
}

void pprof_tables_fault(struct pprof_tables *tables, const char *fault)
{
    tables->fault = tables->fault ?: fault;
}

struct pprof_numbers pprof_tables_numbers(struct pprof_tables *tables, struct cursor message)
{
    struct pprof_numbers numbers = pprof_numbers_in(message);

    if (numbers.is_malformed)
        pprof_tables_fault(tables, "it is cut short or damaged");
    return numbers;
}

uint32_t pprof_tables_text(struct pprof_tables *tables, uint64_t string)
{
    if (string < tables->texts.count)
        return tables->texts.items[string];
    pprof_tables_fault(tables, "it refers to a string that it lacks");
    return 0;
}

bool pprof_tables_check_expansion(const struct pprof_tables *tables, size_t size,
                                  struct error *error)
{
    uint64_t limit = MIN(EXPANSION_ALLOWANCE + EXPANSION_FACTOR * (uint64_t)size, EXPANSION_LIMIT);

    if (tables->expanded <= limit)
        return true;
    return error_set(error, "its %zu bytes stand for over %zu MiB of stacks and names", size,
                     (size_t)(limit / MIB));
}

static bool add_id(struct pprof_tables *tables, struct intern *ids, uint64_t id)
{
    bool is_new;

    intern_add(ids, &id, sizeof(id), &is_new);
    if (!is_new)
        pprof_tables_fault(tables, "it has an id twice, as when profiles are joined with cat");
    return is_new;
}

static uint32_t find_id(const struct intern *ids, uint64_t id)
{
    return intern_find(ids, &id, sizeof(id));
}

static void read_string(struct pprof_tables *tables, struct cursor body)
{
    const char *text = body.size ? (const char *)body.bytes : "";

    ARRAY_PUSH(&tables->texts,
               foreign_add_text(tables->profile, (struct text_span){text, text + body.size}));
}

static void read_mapping(struct pprof_tables *tables, struct cursor body)
{
    struct pprof_numbers sent = pprof_tables_numbers(tables, body);
    struct pprof_mapping mapping = {sent.of[MAPPING_START], sent.of[MAPPING_OFFSET],
                                    pprof_tables_text(tables, sent.of[MAPPING_PATH]),
                                    pprof_tables_text(tables, sent.of[MAPPING_BUILD_ID])};
    const char *build_id = foreign_text(tables->profile, mapping.build_id);

    /*
     * A debug file needs the addresses that the linker gave. They follow from a process's only with
     * the program's headers, so a build ID is kept only where they need no moving.
     */
    if (mapping.start || mapping.offset || build_id[strspn(build_id, "0123456789abcdefABCDEF")])
        mapping.build_id = 0;
    if (add_id(tables, &tables->mapping_ids, sent.of[MAPPING_ID]))
        ARRAY_PUSH(&tables->mappings, mapping);
}

static void read_function(struct pprof_tables *tables, struct cursor body)
{
    struct pprof_numbers sent = pprof_tables_numbers(tables, body);
    struct pprof_function function = {pprof_tables_text(tables, sent.of[FUNCTION_NAME]),
                                      pprof_tables_text(tables, sent.of[FUNCTION_FILE])};
    uint32_t system_name = pprof_tables_text(tables, sent.of[FUNCTION_SYSTEM_NAME]);
    const char *raw = foreign_text(tables->profile, system_name);

    /* Demangled here, a name is spelled as in recordings. */
    if (!function.name || text_starts_with(raw, "_Z") || text_starts_with(raw, "_R"))
        function.name = system_name;
    if (add_id(tables, &tables->function_ids, sent.of[FUNCTION_ID]))
        ARRAY_PUSH(&tables->functions, function);
}

/* Texts move when more are added. */
static char *copy_of(struct pprof_tables *tables, uint32_t text)
{
    tables->expanded += intern_key_size(&tables->profile->texts, text);
    return text_copy(foreign_text(tables->profile, text));
}

static void add_line(struct pprof_tables *tables, struct foreign_frame frame, struct cursor body)
{
    struct pprof_numbers sent = pprof_tables_numbers(tables, body);
    uint32_t number = find_id(&tables->function_ids, sent.of[LINE_FUNCTION]);

    if (number == INTERN_NONE) {
        if (sent.of[LINE_FUNCTION])
            pprof_tables_fault(tables, "it refers to a function that it lacks");
        return;
    }

    struct pprof_function function = tables->functions.items[number];
    AUTO_FREE char *file = copy_of(tables, function.file);

    frame.name = function.name;
    if (frame.name && !frame.build_id)
        frame.address = 0;
    foreign_place_frame(tables->profile, &frame, span_of(file),
                        sent.of[LINE_NUMBER] <= UINT32_MAX ? sent.of[LINE_NUMBER] : 0);
    ARRAY_PUSH(&tables->frames, foreign_add_frame(tables->profile, frame));
}

static void read_location(struct pprof_tables *tables, struct cursor body)
{
    struct pprof_numbers sent = pprof_tables_numbers(tables, body);
    uint32_t number = find_id(&tables->mapping_ids, sent.of[LOCATION_MAPPING]);
    struct pprof_mapping mapping =
        number == INTERN_NONE ? (struct pprof_mapping){0} : tables->mappings.items[number];
    AUTO_FREE char *path = copy_of(tables, mapping.path);
    struct foreign_frame frame =
        foreign_frame_in(tables->profile, span_of(path), sent.of[LOCATION_ADDRESS]);
    size_t first = tables->frames.count;

    if (!add_id(tables, &tables->location_ids, sent.of[LOCATION_ID]))
        return;
    frame.address = sent.of[LOCATION_ADDRESS] - mapping.start + mapping.offset;
    frame.build_id = mapping.build_id;
    if (frame.build_id && !frame.module_kind)
        frame.module_kind = VIRTPROF__MODULE_KIND__MODULE_KIND_FILE;
    for (struct pprof_field field;
         tables->frames.count - first <= STACK_DEPTH_LIMIT && pprof_next_field(&body, &field);)
        if (field.number == LOCATION_LINE)
            add_line(tables, frame, field.body);
    if (tables->frames.count == first) {
        ARRAY_PUSH(&tables->frames, foreign_add_frame(tables->profile, frame));
        tables->unnamed_locations++;
    }
    ARRAY_PUSH(&tables->location_ends, tables->frames.count);
}

static size_t memory_of(const struct pprof_tables *tables)
{
    /* No entry is larger than its id's share of the table. */
    return 2 * (intern_memory(&tables->mapping_ids) + intern_memory(&tables->function_ids) +
                intern_memory(&tables->location_ids)) +
           (tables->texts.count + tables->frames.count) * sizeof(uint32_t);
}

/* A writer may put the tables in any order, so each takes a pass of its own. */
bool pprof_tables_read(struct pprof_tables *tables, struct cursor message, struct error *error)
{
    static const struct {
        unsigned field;
        void (*read)(struct pprof_tables *tables, struct cursor body);
    } passes[] = {
        {PROFILE_STRING, read_string},
        {PROFILE_MAPPING, read_mapping},
        {PROFILE_FUNCTION, read_function},
        {PROFILE_LOCATION, read_location},
    };

    TABLE_EACH (pass, passes) {
        struct cursor rest = message;

        for (struct pprof_field field; !tables->fault && pprof_next_field(&rest, &field);) {
            if (field.number != pass->field)
                continue;
            pass->read(tables, field.body);
            if (!foreign_check_size(tables->profile, memory_of(tables), error) ||
                !pprof_tables_check_expansion(tables, message.size, error))
                return false;
        }
    }
    return true;
}

void pprof_tables_add_frames(struct pprof_tables *tables, uint64_t id, frame_list *frames)
{
    uint32_t number = find_id(&tables->location_ids, id);

    if (number == INTERN_NONE) {
        pprof_tables_fault(tables, "it refers to a location that it lacks");
        return;
    }
    for (size_t at = number ? tables->location_ends.items[number - 1] : 0;
         at < tables->location_ends.items[number]; at++)
        ARRAY_PUSH(frames, tables->frames.items[at]);
}
