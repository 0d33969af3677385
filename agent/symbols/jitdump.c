/*
 * A jitdump file is a header, and then records that each begin with their type, size and time. The
 * lines and the unwind table of a function come just before the record that loads it, so those
 * are read as one. Nothing tells of freed code.
 */
#include "agent/symbols/jit_format.h"

#include "agent/symbols/jit_names.h"
#include "agent/symbols/mapping.h"
#include "common/text.h"

#define MAGIC 0x4a695444
#define HAS_CYCLE_TIMES 1
#define MAX_DETAIL_SIZE MIB
#define MAX_BEFORE_LOAD 4

/* V8 signs the header's padding, and moves its lines by the ELF header that perf once added. */
#define V8_PADDING 0xdeadbeef
#define V8_LINE_SHIFT 0x40

enum record_type {
    CODE_LOAD,
    CODE_MOVE,
    DEBUG_INFO,
    CODE_CLOSE,
    UNWINDING_INFO
};

struct file_header {
    uint32_t magic, version, size, machine, padding, pid;
    uint64_t time, flags;
};

struct record_header {
    uint32_t type, size;
    int64_t time;
};

bool jitdump_is_at(const char *path, pid_t *pid)
{
    const char *name = text_basename(path);

    if (!text_starts_with(name, "jit-") ||
        !(text_ends_with(name, ".dump") || text_ends_with(name, ".dump" MAPPING_DELETED)))
        return false;
    *pid = (pid_t)strtol(name + strlen("jit-"), NULL, 10);
    return true;
}

static bool copy_out(struct cursor bytes, void *into, size_t size)
{
    const void *from = cursor_take(&bytes, size);

    return from && memcpy(into, from, size);
}

/* False unless all of the record has been written. */
static bool read_record_header(struct jit_reader *reader, uint64_t at, struct record_header *header)
{
    return copy_out(jit_reader_peek(reader, at, sizeof(*header)), header, sizeof(*header)) &&
           header->size >= sizeof(*header) && header->size <= reader->end - at;
}

/* Up to `most` bytes of what follows the header. */
static struct cursor read_body(struct jit_reader *reader, uint64_t at,
                               const struct record_header *header, size_t most)
{
    size_t size = MIN(header->size - sizeof(*header), most);
    struct cursor bytes = jit_reader_peek(reader, at + sizeof(*header), size);

    return cursor_slice(&bytes, size);
}

/* `place` is where the whole body lies in the file. */
static bool parse_load(struct cursor body, struct range place, struct jit_record *record)
{
    cursor_take(&body, 16); /* the PID, the thread, and the address once more */
    record->start = cursor_u64(&body);
    record->size = cursor_u64(&body);
    cursor_take(&body, 8); /* its serial number */

    const char *name = cursor_string(&body);

    record->name = cursor_over(name, strlen(name));
    if (record->size <= place.end - place.start - body.at)
        record->code_offset = place.start + body.at;
    return !body.failed;
}

static bool parse_move(struct cursor body, struct jit_record *record)
{
    cursor_take(&body, 16);
    record->moved_from = cursor_u64(&body);
    record->start = cursor_u64(&body);
    record->size = cursor_u64(&body);
    return !body.failed;
}

static bool read_file_header(struct jit_reader *reader, struct file_header *header)
{
    if (!reader->head.size) {
        struct cursor start = jit_reader_peek(reader, 0, sizeof(*header));

        if (start.size >= sizeof(*header))
            buffer_append(&reader->head, start.bytes, sizeof(*header));
    }
    return copy_out(cursor_over(reader->head.bytes, reader->head.size), header, sizeof(*header)) &&
           header->magic == MAGIC && header->size >= sizeof(*header);
}

static bool next(struct jit_reader *reader, struct jit_record *record)
{
    struct file_header file;
    struct record_header header;

    if (!read_file_header(reader, &file))
        return false;
    reader->at = MAX(reader->at, file.size);
    for (uint64_t at = reader->at, before = 0; read_record_header(reader, at, &header);
         at += header.size) {
        if (header.type > CODE_MOVE) {
            if (before++ % MAX_BEFORE_LOAD == 0)
                reader->at = at;
            continue;
        }

        struct cursor body = read_body(reader, at, &header, JIT_NAME_LIMIT);
        struct range place = {at + sizeof(header), at + header.size};

        *record = (struct jit_record){.offset = reader->at};
        record->time = file.flags & HAS_CYCLE_TIMES ? 0 : header.time;
        reader->at = place.end;
        before = 0;
        if (header.type == CODE_LOAD ? parse_load(body, place, record) : parse_move(body, record))
            return true;
    }
    return false;
}

static uint32_t add_file(struct jit_function *function, const char *name)
{
    AUTO_FREE char *file = text_copy(name);
    uint32_t last =
        function->lines.count ? function->lines.items[function->lines.count - 1].file : 0;

    jit_name_cut_program_data(file);
    if (function->lines.count &&
        (text_equal(file, "\xff") || text_equal(file, (char *)function->files.bytes + last)))
        return last;
    buffer_append(&function->files, file, strlen(file) + 1);
    return function->files.size - strlen(file) - 1;
}

/* Node.js 20 writes stray bytes for some files' names, which also put what follows out of step. */
static void add_lines(struct cursor body, bool is_v8, struct jit_function *function)
{
    if (cursor_u64(&body) != function->code.start)
        return;

    uint64_t count = cursor_u64(&body), shift = 0;

    function->lines.count = 0;
    for (uint64_t i = 0; i < count && !body.failed; i++) {
        uint64_t address = cursor_u64(&body);
        uint32_t line = cursor_u32(&body);

        cursor_take(&body, 4); /* the column */
        if (i == 0 && is_v8 && address - function->code.start >= V8_LINE_SHIFT)
            shift = V8_LINE_SHIFT;
        if (address - shift < function->code.start || address - shift > function->code.end)
            cursor_fail(&body);

        uint32_t file = add_file(function, cursor_string(&body));

        ARRAY_PUSH(&function->lines, (struct jit_line){address - shift, line, file});
    }
    if (body.failed)
        ARRAY_RELEASE(&function->lines);
    ARRAY_SORT(&function->lines, compare_starts);
}

/*
 * The specification puts .eh_frame_hdr before .eh_frame, and writers put it after. It begins with
 * its version, 1, and the table with a length, which is even.
 */
static void add_unwind_table(struct cursor body, struct jit_function *function)
{
    uint64_t size = cursor_u64(&body), index_size = cursor_u64(&body);

    cursor_take(&body, 8); /* how much of it is mapped */
    if (size <= index_size || size > cursor_left(&body) || function->eh_frame)
        return;
    if (body.bytes[body.at] == 1)
        cursor_take(&body, index_size);
    function->eh_frame =
        eh_frame_after_code(cursor_slice(&body, size - index_size), function->code);
}

static void add_details(struct jit_reader *reader, uint64_t at, struct jit_function *function)
{
    struct file_header file;
    struct record_header header;

    for (int i = 0; i < MAX_BEFORE_LOAD && read_file_header(reader, &file) &&
                    read_record_header(reader, at, &header) && header.type > CODE_MOVE;
         i++, at += header.size) {
        struct cursor body = read_body(reader, at, &header, MAX_DETAIL_SIZE);

        if (header.type == DEBUG_INFO)
            add_lines(body, file.padding == V8_PADDING, function);
        else if (header.type == UNWINDING_INFO)
            add_unwind_table(body, function);
    }
}

const struct jit_format jitdump_format = {REQUEST_OPEN_JITDUMP, next, NULL, add_details};
