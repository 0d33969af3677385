#include "agent/symbols/jit_file.h"

#include "agent/broker/current_input.h"
#include "agent/elf/memory_budget.h"
#include "agent/symbols/jit_code_check.h"
#include "agent/symbols/jit_index.h"
#include "agent/symbols/jit_names.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/log.h"
#include "common/task.h"
#include "common/text.h"

#define READ_ALLOWANCE ((int64_t)(256 * MIB)) /* in each batch */
#define PAGE_COST 16                          /* of that, for each page that a function lies in */
#define MAX_CODE_SIZE (1024 * MIB)
#define MAX_FUNCTIONS_SIZE (16 * MIB)
#define DESCRIPTOR_SIZE (512 * KIB) /* what one counts as, so that the budget caps them too */
#define FIRST_LOOK_INTERVAL (50 * MILLISECOND) /* for a file that is not there yet */
#define MAX_LOOK_INTERVAL (10 * SECOND)

struct jit_file {
    const struct jit_format *format;
    struct process_view process;
    struct file_request request;
    char *path;
    uint64_t key; /* for current_input.h */
    int64_t born_at, look_interval;
    struct budget_item budget;

    struct jit_reader reader;
    uint64_t read_start, read_end; /* the offsets of what the index has been given */
    int64_t checked_at, allowance;
    int64_t good_until; /* for samples up to then, there is nothing new to read */
    bool is_behind, is_pythons;
    bool ends_in_record; /* all is read, and the rest of the last is in the JIT's buffer */
    struct jit_code_check code_check;

    struct jit_index index;
    uint64_t record_count;
    struct map functions; /* by place */
    size_t functions_size;
};

static void forget_functions(struct jit_file *file)
{
    MAP_EACH (slot, &file->functions)
        jit_function_free(slot->value);
    map_release(&file->functions);
    file->functions_size = 0;
}

static size_t measure(const void *owner)
{
    const struct jit_file *file = owner;

    return jit_index_memory(&file->index) + file->functions_size + file->reader.window.capacity +
           (file->reader.file.fd >= 0 ? DESCRIPTOR_SIZE : 0);
}

static void evict(void *owner)
{
    struct jit_file *file = owner;

    forget_functions(file);
    jit_index_release(&file->index);
    jit_code_check_release(&file->code_check);
    buffer_release(&file->reader.window);
    buffer_release(&file->reader.head);
    target_file_auto(&file->reader.file);
    file->read_start = file->read_end = 0;
    file->checked_at = file->good_until = 0;
}

static const struct budget_kind jit_budget = {measure, evict, .is_quick_to_read = false};

/* Early rather than late. One that has gone already lived only briefly. */
static int64_t age_of(pid_t pid)
{
    struct task_status status;

    if (!task_read_status(pid, pid, &status))
        return MINUTE;
    return clock_read(CLOCK_BOOTTIME) - (int64_t)status.start * 10 * MILLISECOND + 2 * SECOND;
}

static struct jit_file *jit_file_new(const struct jit_format *format,
                                     const struct process_view *process)
{
    struct jit_file *file = NEW(struct jit_file);
    int64_t age = age_of(process->pid);

    file->format = format;
    file->process = process_view_like(process, process->pid);
    file->process.inner_pid = process->inner_pid;
    file->request.not_before = (clock_wall() - age) / SECOND;
    file->key = hash_after(process->pid, &format->request, sizeof(format->request));
    file->born_at = MAX(clock_monotonic() - age, 1);
    file->look_interval = FIRST_LOOK_INTERVAL;
    file->budget = (struct budget_item){.kind = &jit_budget, .owner = file};
    file->reader.file.fd = -1;
    file->allowance = READ_ALLOWANCE;
    process_view_update(&file->process);
    return file;
}

struct jit_file *jit_file_of_perf_map(const struct process_view *process)
{
    struct jit_file *file = jit_file_new(&perf_map_format, process);

    file->path = text_format("/tmp/perf-%d.map", file->process.inner_pid);
    return file;
}

struct jit_file *jit_file_of_jitdump(const struct process_view *process,
                                     const struct mapping *mapping, const struct jit_file *replaced)
{
    struct jit_file *file = jit_file_new(&jitdump_format, process);

    file->path = text_copy(mapping->path);
    file->request = mapping_request(mapping);
    file->reader.base = replaced ? replaced->reader.base + replaced->reader.size : 0;
    return file;
}

bool jit_file_is_mapped_by(const struct jit_file *file, const struct mapping *mapping)
{
    if (file->request.inode && mapping->inode)
        return file->request.inode == mapping->inode && file->request.device == mapping->device;
    return text_equal(file->path, mapping->path);
}

void jit_file_free(struct jit_file *file)
{
    if (!file)
        return;
    evict(file);
    budget_remove(&file->budget);
    view_release(file->process.view);
    free(file->path);
    free(file);
}

void jit_file_outlive_process(struct jit_file *file)
{
    if (file)
        file->process.pid = 0;
}

void jit_file_end_batch(struct jit_file *file)
{
    if (!file)
        return;
    file->allowance = READ_ALLOWANCE;
    file->checked_at = file->good_until = 0;
}

static uint32_t hash_name(struct cursor name)
{
    return name.size ? hash_bytes(name.bytes, name.size) : 0;
}

/* The next one that starts before `end`, as an entry of the index. */
static bool next_entry(struct jit_file *file, uint64_t end, struct jit_record *record,
                       struct jit_entry *entry)
{
    for (bool is_sound = false; !is_sound;) {
        uint64_t at = file->reader.at;
        bool is_read = at < end && file->format->next(&file->reader, record);

        file->allowance -= (int64_t)(file->reader.at - at);
        if (!is_read || (file->reader.base + record->offset) >> JIT_PLACE_BITS)
            return false;
        is_sound = record->size - 1 < MAX_CODE_SIZE && record->start <= INT64_MAX;
    }
    /* A time that is on another clock says no more than the file's own does. */
    if (record->time < file->born_at || record->time > file->reader.written_at + SECOND)
        record->time = 0;
    *entry = (struct jit_entry){
        .start = record->start,
        .size = record->size,
        .name_hash = hash_name(record->name),
        .place = file->reader.base + record->offset,
        .is_freed = record->name.size == 0,
        .since = record->time ?: file->reader.written_at,
    };
    return true;
}

static void add(struct jit_file *file, const struct jit_record *record, struct jit_entry entry)
{
    const struct jit_entry *old =
        record->moved_from ? jit_index_find(&file->index, record->moved_from) : NULL;
    uint64_t place = entry.place;
    bool had_room = !file->index.turned_away;

    if (old && old->start == record->moved_from)
        entry = (struct jit_entry){entry.start,       entry.size,    old->name_hash, old->place,
                                   .has_moved = true, old->is_freed, entry.since};
    file->is_pythons |= record->name.size > 4 && memcmp(record->name.bytes, "py::", 4) == 0;
    file->allowance -= PAGE_COST * (int64_t)jit_index_add(&file->index, entry, place);
    file->record_count++;
    if (had_room && file->index.turned_away)
        log_warning("the code in %s is too scattered: some of it gets no names", file->path);
}

/* Moves to the first record of as much of the end of `offsets` as may be read now. */
static uint64_t seek_tail(struct jit_file *file, struct range offsets)
{
    file->reader.at = offsets.start;
    if (!file->format->resync)
        return offsets.start;

    uint64_t start = offsets.end - MIN(offsets.end - offsets.start, READ_ALLOWANCE / 2);

    file->reader.at = start;
    file->reader.end = MIN(offsets.end + JIT_NAME_LIMIT, file->reader.size);
    file->format->resync(&file->reader);
    file->allowance -= (int64_t)(MAX(file->reader.at, start) - start);
    return start;
}

/* Records with times wait until a sample is as late, so that the index is as things were then. */
static void read_newer(struct jit_file *file, int64_t time)
{
    struct jit_record record;
    struct jit_entry entry;
    uint64_t start = seek_tail(file, (struct range){file->read_end, file->reader.size});

    if (start > file->read_end) { /* what is skipped may have replaced anything */
        jit_index_release(&file->index);
        file->read_start = start;
    }
    file->good_until = file->checked_at;
    file->ends_in_record = true;
    while (file->allowance > 0 && next_entry(file, file->reader.size, &record, &entry)) {
        if (record.time > time) {
            file->reader.at = record.offset;
            file->ends_in_record = false;
            file->good_until = MIN(file->good_until, record.time - 1);
            break;
        }
        add(file, &record, entry);
    }
    file->read_end = MIN(file->reader.at, file->reader.size);
    file->ends_in_record &= file->read_end < file->reader.size;
    file->is_behind = file->allowance <= 0 && file->read_end < file->reader.size;
}

static void read_older(struct jit_file *file)
{
    struct jit_record record;
    struct jit_entry entry;
    uint64_t end = file->read_start;

    file->read_start = seek_tail(file, (struct range){0, end});
    while (file->allowance > -READ_ALLOWANCE && next_entry(file, end, &record, &entry))
        add(file, &record, entry);
}

/* What lay in the file before it was rewritten is lost. */
static void read_again(struct jit_file *file, uint64_t address, struct range places)
{
    struct range offsets = {MAX(places.start, file->reader.base) - file->reader.base,
                            MAX(places.end, file->reader.base) - file->reader.base};
    struct jit_record record;
    struct jit_entry entry;
    uint64_t start = seek_tail(file, offsets);

    while (next_entry(file, offsets.end, &record, &entry))
        jit_index_restore(&file->index, address, entry);
    jit_index_restored_from(&file->index, address,
                            start > offsets.start ? file->reader.base + start : 0);
}

static void take_file(struct jit_file *file, struct target_file opened)
{
    if (opened.fd >= 0 && !jit_reader_reopen(&file->reader, opened))
        file->read_start = file->read_end = 0;
}

static void begin_reading(struct jit_file *file)
{
    input_begin(file->key, file->path);
    budget_use(&file->budget);
    file->reader.end = file->reader.size;
}

void jit_file_read(struct jit_file *file, struct target_file opened, int64_t time)
{
    file->checked_at = time;
    take_file(file, opened);
    begin_reading(file);
    read_newer(file, time);
}

/* Only the broker can tell a file's size and time, so it is asked when either may be new. */
static void check(struct jit_file *file)
{
    bool is_due = file->reader.file.fd < 0 || !file->checked_at;

    file->checked_at = clock_monotonic();
    jit_code_check_forget(&file->code_check);
    if (!input_is_skipped(file->key) && (is_due || jit_reader_has_changed(&file->reader)))
        take_file(file, target_file_open(file->format->request, &file->process, file->request,
                                         file->path));
}

static void update(struct jit_file *file, int64_t time)
{
    if (time > file->checked_at)
        check(file);
    if (file->reader.file.fd >= 0) {
        begin_reading(file);
        read_newer(file, time);
        return;
    }
    file->good_until = file->checked_at + file->look_interval;
    file->look_interval = MIN(2 * file->look_interval, MAX_LOOK_INTERVAL);
}

static struct jit_function *read_function(struct jit_file *file, uint64_t place,
                                          const struct jit_entry *expected)
{
    struct jit_record record;

    if (place < file->reader.base || file->reader.file.fd < 0)
        return NULL;
    begin_reading(file);
    file->reader.at = place - file->reader.base;
    file->reader.end = MIN(file->reader.size, file->read_end ?: file->reader.size);
    if (!file->format->next(&file->reader, &record) || file->reader.base + record.offset != place ||
        !record.name.size || (expected && hash_name(record.name) != expected->name_hash))
        return NULL;

    struct jit_function *function = NEW(struct jit_function);

    function->code = (struct range){record.start, record.start + record.size};
    function->code_offset = record.code_offset;
    function->name = duplicate(record.name.bytes, record.name.size);
    jit_name_cut_program_data(function->name);
    if (file->format->add_details)
        file->format->add_details(&file->reader, record.offset, function);
    if (file->functions_size >= MAX_FUNCTIONS_SIZE)
        forget_functions(file);
    map_put(&file->functions, place, function);
    file->functions_size += jit_function_memory(function);
    return function;
}

static const struct jit_entry *find_entry(struct jit_file *file, uint64_t address)
{
    const struct jit_entry *entry;

    while (!(entry = jit_index_find(&file->index, address)) && file->allowance > 0) {
        struct range missing = jit_index_missing(&file->index, address);

        if (!missing.end && !file->read_start)
            break;
        begin_reading(file);
        file->allowance -= KIB; /* also if there is nothing to be read */
        if (missing.end)
            read_again(file, address, missing);
        else
            read_older(file);
    }
    return entry;
}

/* The function is read at once, since the file may be rewritten before the batch is named. */
bool jit_file_find(struct jit_file *file, uint64_t address, int64_t time, struct jit_hit *hit)
{
    if (file && time > file->good_until)
        update(file, time);
    if (!file || file->reader.file.fd < 0 || file->is_behind)
        return false;

    const struct jit_entry *entry = find_entry(file, address);

    if (!entry || entry->is_freed)
        return false;

    const struct jit_function *function =
        map_get(&file->functions, entry->place) ?: read_function(file, entry->place, entry);

    *hit = (struct jit_hit){entry->place, address - entry->start, entry->since, entry->name_hash};
    return function && !(file->ends_in_record &&
                         jit_code_is_replaced(&file->code_check, &file->process, &file->reader,
                                              function, address, hit->depth));
}

const struct jit_function *jit_file_function(struct jit_file *file, uint64_t place)
{
    const struct jit_function *function = file ? map_get(&file->functions, place) : NULL;

    if (!file || function)
        return function;
    if (!file->checked_at)
        check(file);
    return read_function(file, place, NULL);
}

int64_t jit_file_absent_until(const struct jit_file *file)
{
    if (!file)
        return INT64_MAX;
    return file->reader.file.fd < 0 ? file->good_until : 0;
}

uint64_t jit_file_record_count(const struct jit_file *file)
{
    return file ? file->record_count : 0;
}

bool jit_file_is_pythons(const struct jit_file *file)
{
    return file && file->is_pythons;
}
