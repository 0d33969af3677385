#include "agent/perf/perf_record.h"

#include "common/cursor.h"

#include <sys/sysmacros.h>

#define TRAILER_SIZE 24

static struct task_id read_task(struct cursor *cursor)
{
    pid_t pid = (pid_t)cursor_u32(cursor);

    return (struct task_id){pid, (pid_t)cursor_u32(cursor)};
}

static void read_identity(struct cursor *cursor, struct perf_record *record)
{
    record->task = read_task(cursor);
    record->time = (int64_t)cursor_u64(cursor);
    record->event_id = cursor_u64(cursor);
}

/* The addresses that follow a marker, up to the next one. */
static const uint64_t *chain_part(const uint64_t *chain, size_t length, uint64_t marker,
                                  size_t *part_length)
{
    size_t first = 0, end;

    while (first < length && chain[first++] != marker)
        continue;
    for (end = first; end < length && chain[end] < (uint64_t)PERF_CONTEXT_MAX;)
        end++;
    *part_length = end - first;
    return chain + first;
}

static void read_chain(struct cursor *cursor, struct perf_record *record)
{
    uint64_t length = cursor_u64(cursor);
    const uint64_t *chain = cursor_take(cursor, MIN(length, RECORD_SIZE_LIMIT) * sizeof(*chain));
    struct kernel_chain *kernel = &record->sample.kernel;
    struct snapshot *user = &record->sample.user;

    if (!chain)
        return;
    kernel->addresses = chain_part(chain, length, PERF_CONTEXT_KERNEL, &kernel->length);
    user->chain = chain_part(chain, length, PERF_CONTEXT_USER, &user->chain_length);
}

static void read_payload(struct cursor raw, struct perf_record *record)
{
    struct sample_payload *payload = &record->sample.payload;
    struct kernel_chain *kernel = &record->sample.kernel;

    *payload = payload_parse(raw);
    record->sample.user.capture = payload->capture.bytes;
    record->sample.user.capture_size = payload->capture.size;
    record->sample.user.red_zone = cursor_take(&payload->red_zone, RED_ZONE_SIZE);
    record->sample.user.stack = payload->stack.bytes;
    record->sample.user.stack_size = payload->stack.size;
    record->sample.user.side_stack = payload->side_stack.bytes;
    record->sample.user.side_stack_size = payload->side_stack.size;
    /* An output event has no period of its own. */
    record->sample.period = record->sample.period ?: payload->period;
    if (payload->own_frames < kernel->length) {
        kernel->addresses += payload->own_frames;
        kernel->length -= payload->own_frames;
    }
}

/* Returns whether there were any: a kernel thread has none. */
static bool read_registers(struct cursor *cursor, struct snapshot *user)
{
    uint64_t abi = cursor_u64(cursor);

    if (abi == PERF_SAMPLE_REGS_ABI_NONE)
        return false;
    user->is_32_bit = abi == PERF_SAMPLE_REGS_ABI_32;
    user->registers.known = REGISTERS_SAMPLED;
    for (uint64_t left = REGISTERS_SAMPLED; left; left &= left - 1)
        user->registers.values[__builtin_ctzll(left)] = cursor_u64(cursor);
    return true;
}

/* The area always has the size that was asked for. The count of bytes filled comes after it. */
static void read_stack(struct cursor *cursor, struct snapshot *user)
{
    uint64_t area = cursor_left(cursor) ? cursor_u64(cursor) : 0; /* an event may ask for none */

    if (!area)
        return;
    user->stack = cursor_take(cursor, area);

    uint64_t filled = cursor_u64(cursor);

    user->stack_size = MIN(filled, area);
}

static void read_sample(struct cursor *cursor, uint16_t flags, uint64_t sample_type,
                        struct perf_record *record)
{
    struct snapshot *user = &record->sample.user;
    uint64_t address = sample_type & PERF_SAMPLE_IP ? cursor_u64(cursor) : 0;
    unsigned mode = flags & PERF_RECORD_MISC_CPUMODE_MASK;

    record->sample.is_in_guest =
        mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
    if (record->sample.is_in_guest)
        record->sample.guest = (struct guest_tick){address, mode == PERF_RECORD_MISC_GUEST_KERNEL};
    else if (flags & PERF_RECORD_MISC_EXACT_IP)
        record->sample.exact_address = address;
    read_identity(cursor, record);
    if (sample_type & PERF_SAMPLE_PERIOD)
        record->sample.period = cursor_u64(cursor);
    read_chain(cursor, record);
    if (sample_type & PERF_SAMPLE_RAW) {
        struct cursor raw = cursor_slice(cursor, cursor_u32(cursor));

        /* A precise event's is the PMU's own. Other events in the same ring have the field too. */
        if (!(flags & PERF_RECORD_MISC_EXACT_IP))
            read_payload(raw, record);
    }
    if (sample_type & PERF_SAMPLE_REGS_USER) {
        record->sample.has_user = read_registers(cursor, user);
        read_stack(cursor, user);
        /* The registers have the exact address, but the stack pointer goes with the chain's. */
        if (record->sample.exact_address && user->chain_length)
            user->registers.values[REGISTER_IP] = user->chain[0];
    } else if (user->chain_length) {
        record->sample.has_user = true;
        user->registers.known = UINT64_C(1) << REGISTER_IP | UINT64_C(1) << REGISTER_SP;
        user->registers.values[REGISTER_IP] = user->chain[0];
    }
}

static void read_mapping(struct cursor *cursor, struct perf_record *record)
{
    struct mapping *mapping = &record->mapping;

    record->task = read_task(cursor);
    mapping->start = cursor_u64(cursor);
    mapping->end = mapping->start + cursor_u64(cursor);
    mapping->offset = cursor_u64(cursor);
    if (record->type == PERF_RECORD_MMAP2) {
        uint32_t major = cursor_u32(cursor), minor = cursor_u32(cursor);

        mapping->device = makedev(major, minor);
        mapping->inode = cursor_u64(cursor);
        cursor_take(cursor, 16); /* the inode's generation, protection and flags */
    }
    mapping->path = cursor_string(cursor);
    record->type = PERF_RECORD_MMAP2;
}

static void read_birth_or_exit(struct cursor *cursor, struct perf_record *record)
{
    record->task.pid = (pid_t)cursor_u32(cursor);
    record->parent.pid = (pid_t)cursor_u32(cursor);
    record->task.tid = (pid_t)cursor_u32(cursor);
    record->parent.tid = (pid_t)cursor_u32(cursor);
}

static void read_other(struct cursor *cursor, uint16_t flags, struct perf_record *record)
{
    struct cursor body = cursor_slice(cursor, cursor_left(cursor) - TRAILER_SIZE);

    read_identity(cursor, record);
    switch (record->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        read_mapping(&body, record);
        break;
    case PERF_RECORD_COMM:
        record->task = read_task(&body);
        record->name.text = cursor_string(&body);
        record->name.by_exec = flags & PERF_RECORD_MISC_COMM_EXEC;
        break;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        read_birth_or_exit(&body, record);
        break;
    case PERF_RECORD_LOST:
        cursor_u64(&body); /* the event's id again */
        record->lost = cursor_u64(&body);
        break;
    default:
        break;
    }
    cursor->failed |= body.failed;
}

void perf_record_parse(const void *bytes, size_t size, uint64_t sample_type,
                       struct perf_record *record)
{
    struct cursor cursor = cursor_over(bytes, size);

    memset(record, 0, sizeof(*record));
    record->bytes = bytes;
    record->size = size;
    record->type = cursor_u32(&cursor);

    uint16_t flags = cursor_u16(&cursor);

    cursor_take(&cursor, sizeof(uint16_t)); /* the size */
    if (record->type == PERF_RECORD_SAMPLE)
        read_sample(&cursor, flags, sample_type, record);
    else
        read_other(&cursor, flags, record);
    if (cursor.failed)
        *record = (struct perf_record){.lost = record->type == PERF_RECORD_SAMPLE};
}

void perf_record_copy_compact(const void *bytes, size_t size, uint64_t sample_type,
                              struct buffer *out)
{
    struct perf_record record;

    perf_record_parse(bytes, size, sample_type, &record);
    if (record.type != PERF_RECORD_SAMPLE || !record.sample.user.stack ||
        record.sample.payload.stack.bytes) {
        buffer_append(out, bytes, size);
        return;
    }

    const struct snapshot *user = &record.sample.user;
    uint64_t filled = user->stack_size, area = filled - filled % sizeof(uint64_t);
    size_t start = out->size, head_size = user->stack - (const uint8_t *)bytes - sizeof(area);

    buffer_append(out, bytes, head_size);
    buffer_append(out, &area, sizeof(area));
    buffer_append(out, user->stack, area);
    if (area)
        buffer_append(out, &filled, sizeof(filled));
    ((struct perf_event_header *)(out->bytes + start))->size = out->size - start;
}
