#include "agent/symbols/jit_file.h"

#include "agent/broker/current_input.h"
#include "agent/symbols/jit_names.h"
#include "agent/symbols/jit_scan.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/task.h"
#include "common/text.h"

#define MAX_FUNCTIONS_SIZE (16 * MIB)
#define DESCRIPTOR_SIZE (512 * KIB) /* what one counts as, so that the budget caps them too */
#define FIRST_LOOK_INTERVAL (50 * MILLISECOND) /* for a file that is not there yet */
#define MAX_LOOK_INTERVAL (10 * SECOND)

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
    jit_scan_newer(file, time);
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
        jit_scan_newer(file, time);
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
        !record.name.size || (expected && jit_scan_hash_name(record.name) != expected->name_hash))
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
            jit_scan_again(file, address, missing);
        else
            jit_scan_older(file);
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
