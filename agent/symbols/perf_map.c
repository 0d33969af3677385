#include "agent/symbols/perf_map.h"

#include "agent/broker/current_input.h"
#include "agent/elf/address_range.h"
#include "common/array.h"
#include "common/buffer.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/log.h"
#include "common/task.h"
#include "common/text.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#define MAX_READ (64 * MIB) /* at one update; what is older than that is skipped */
#define MAX_NAMES_SIZE (32 * MIB)
#define MAX_FUNCTIONS (512 * KIB)
#define MAX_NAME_SIZE KIB
#define BLOCK_SIZE (256 * KIB)
#define TAIL_SIZE 256

struct jit_function {
    uint64_t start;
    uint32_t size;
    uint32_t name; /* an offset in `names`, which also says which of two is newer */
};

typedef ARRAY(struct jit_function) function_list;

struct perf_map {
    struct process_view process;
    uint64_t key;      /* for current_input.h */
    time_t not_before; /* a file last written earlier is an earlier process's */

    ino_t inode;
    uint64_t read_size, tail_hash; /* the hash tells a rewritten file from one that grew */

    function_list functions; /* in order, and apart */
    function_list fresh;     /* read, but not yet among those */
    struct buffer names;
    size_t turned_away;
    bool has_missed, has_replaced, is_pythons;
};

/* On the wall clock, and early rather than late. One that has gone already lived only briefly. */
static time_t start_of(pid_t pid)
{
    struct task_status status;
    int64_t age = MINUTE;

    if (task_read_status(pid, pid, &status))
        age = clock_read(CLOCK_BOOTTIME) - (int64_t)status.start * 10 * MILLISECOND;
    return (clock_wall() - age) / SECOND - 2;
}

struct perf_map *perf_map_new(const struct process_view *process)
{
    struct perf_map *map = NEW(struct perf_map);

    map->process = process_view_like(process, process->pid);
    map->process.inner_pid = process->inner_pid;
    map->key = hash_after(process->pid, "map", strlen("map"));
    map->not_before = start_of(process->pid);
    process_view_update(&map->process);
    return map;
}

void perf_map_free(struct perf_map *map)
{
    if (!map)
        return;
    view_release(map->process.view);
    ARRAY_RELEASE(&map->functions);
    ARRAY_RELEASE(&map->fresh);
    buffer_release(&map->names);
    free(map);
}

void perf_map_outlive_process(struct perf_map *map)
{
    map->process.pid = 0;
}

/* Appends in order of start. Code that overlaps newer code has been freed. */
static void keep_newer(struct perf_map *map, function_list *kept, struct jit_function function)
{
    for (; kept->count > 0; kept->count--) {
        const struct jit_function *last = &kept->items[kept->count - 1];

        if (function.start - last->start >= last->size)
            break;
        map->has_replaced = true;
        if (last->name > function.name)
            return;
    }
    ARRAY_PUSH(kept, function);
}

static void merge_fresh(struct perf_map *map)
{
    function_list merged = {0};
    size_t old = 0;

    if (map->fresh.count == 0)
        return;
    ARRAY_SORT(&map->fresh, compare_starts);
    ARRAY_EACH (function, &map->fresh) {
        while (old < map->functions.count && map->functions.items[old].start <= function->start)
            keep_newer(map, &merged, map->functions.items[old++]);
        keep_newer(map, &merged, *function);
    }
    while (old < map->functions.count)
        keep_newer(map, &merged, map->functions.items[old++]);
    ARRAY_RELEASE(&map->functions);
    ARRAY_RELEASE(&map->fresh);
    map->functions = merged;
}

static void drop_unused_names(struct perf_map *map)
{
    AUTO(buffer) struct buffer old = map->names;

    map->names = (struct buffer){0};
    ARRAY_EACH (function, &map->functions) {
        const char *name = (const char *)old.bytes + function->name;

        function->name = map->names.size;
        buffer_append(&map->names, name, strlen(name) + 1);
    }
}

static bool is_full(const struct perf_map *map, int percent)
{
    return map->names.size >= MAX_NAMES_SIZE / 100 * percent ||
           map->functions.count + map->fresh.count >= MAX_FUNCTIONS / 100 * percent;
}

/* When the living functions alone are too many, the newest are the likeliest to run. */
static void make_room(struct perf_map *map)
{
    merge_fresh(map);
    drop_unused_names(map);
    if (!is_full(map, 75))
        return;
    if (!map->turned_away)
        log_warning("/tmp/perf-%d.map has too many functions: the older ones lose their names",
                    map->process.inner_pid);
    map->turned_away += map->functions.count;
    map->functions.count = map->names.size = 0;
    map->has_replaced = true;
}

static bool parse_hex(char **at, uint64_t *number)
{
    if (!isxdigit((unsigned char)**at))
        return false;
    *number = strtoull(*at, at, 16);

    size_t blanks = strspn(*at, " \t");

    *at += blanks;
    return blanks > 0;
}

/*
 * V8 puts a program's data in names: the pattern of a regular expression, which may have been built
 * from anything, and a script's URL, whose query may hold a token and which may be its whole text.
 */
static void cut_program_data(char *name)
{
    char *script = strstr(name, " data:"), *url = strstr(name, "://");

    if (text_starts_with(name, "RegExp:") || text_starts_with(name, "RegExp.>") ||
        text_starts_with(name, "RegExp.<"))
        name[strlen("RegExp")] = '\0';
    else if (script)
        script[strlen(" data:")] = '\0';
    if (url)
        url[strcspn(url, "?#")] = '\0';
}

static void add_line(struct perf_map *map, char *line)
{
    uint64_t start, size;

    if (!parse_hex(&line, &start) || !parse_hex(&line, &size) || size == 0 || size > UINT32_MAX)
        return;
    line = text_trim(line);
    if (!line[0])
        return;
    cut_program_data(line);
    if (is_full(map, 100))
        make_room(map);
    map->is_pythons |= text_starts_with(line, "py::");
    ARRAY_PUSH(&map->fresh, (struct jit_function){start, size, map->names.size});
    buffer_append(&map->names, line, strnlen(line, MAX_NAME_SIZE));
    buffer_append(&map->names, "", 1);
}

/* A last line without its newline is still being written, and waits for the next update. */
static void read_lines(struct perf_map *map, const struct target_file *file, uint64_t end)
{
    AUTO_FREE char *block = reallocate(NULL, BLOCK_SIZE, 1);
    bool is_mid_line = end - map->read_size > MAX_READ;

    if (is_mid_line)
        map->read_size = end - MAX_READ;
    while (map->read_size < end) {
        ssize_t got =
            target_file_read(file, block, MIN(BLOCK_SIZE, end - map->read_size), map->read_size);
        char *line = block;

        if (got <= 0)
            break;
        for (char *stop; (stop = memchr(line, '\n', block + got - line)); line = stop + 1) {
            *stop = '\0';
            if (!is_mid_line)
                add_line(map, line);
            is_mid_line = false;
        }
        if (line == block && got < (ssize_t)BLOCK_SIZE)
            break;
        is_mid_line = line == block;
        map->read_size += is_mid_line ? got : line - block;
    }
}

static uint64_t hash_tail(const struct target_file *file, uint64_t end)
{
    char tail[TAIL_SIZE];
    size_t size = MIN(end, sizeof(tail));
    ssize_t got = target_file_read(file, tail, size, end - size);

    return hash_bytes(tail, MAX(got, 0));
}

bool perf_map_read(struct perf_map *map, const struct target_file *file)
{
    uint64_t size = file->status.st_size;

    if (file->status.st_ino != map->inode || size < map->read_size ||
        hash_tail(file, map->read_size) != map->tail_hash)
        map->read_size = 0;
    if (map->read_size == size)
        return false;
    map->has_replaced = false;
    read_lines(map, file, size);
    map->inode = file->status.st_ino;
    map->tail_hash = hash_tail(file, map->read_size);
    merge_fresh(map);

    bool was_wrong = map->has_missed || map->has_replaced;

    map->has_missed = false;
    return was_wrong;
}

bool perf_map_update(struct perf_map *map)
{
    struct file_request request = {.not_before = map->not_before};
    AUTO_FREE char *path = text_format("/tmp/perf-%d.map", map->process.inner_pid);

    if (input_is_skipped(map->key))
        return false;

    AUTO(target_file)
    struct target_file file = target_file_open(REQUEST_OPEN_PERF_MAP, &map->process, request, NULL);

    input_begin(map->key, path);

    bool was_wrong = file.fd >= 0 && perf_map_read(map, &file);

    input_end();
    return was_wrong;
}

const char *perf_map_find(struct perf_map *map, uint64_t address)
{
    size_t started = COUNT_STARTED_BY(&map->functions, address);
    const struct jit_function *function = started ? &map->functions.items[started - 1] : NULL;

    if (!function || address - function->start >= function->size) {
        map->has_missed = true;
        return NULL;
    }
    return (const char *)map->names.bytes + function->name;
}

bool perf_map_is_pythons(const struct perf_map *map)
{
    return map->is_pythons;
}

bool perf_map_is_empty(const struct perf_map *map)
{
    return map->functions.count == 0;
}
