#include "agent/offcpu/thread_dump.h"

#include "agent/offcpu/lock_names.h"
#include "common/text.h"
#include "proto/label_set.h"

/* A thread whose clocks stand still for longer than any scheduler tick is on no CPU. */
#define LONGEST_TICK (25 * MILLISECOND)
#define PATIENCE (100 * MILLISECOND)

struct thread_dump {
    struct process_table *processes;
    struct batcher *batcher;
    struct task_stack_reader *stack_reader;
    struct lock_names locks;
    struct map outer_ids; /* by PID and inner id */
};

struct thread_dump *thread_dump_new(struct process_table *processes, struct stack_walker *walker,
                                    struct batcher *batcher)
{
    struct thread_dump *dump = NEW(struct thread_dump);

    *dump = (struct thread_dump){processes, batcher, .stack_reader = task_stack_reader_new(walker)};
    return dump;
}

void thread_dump_free(struct thread_dump *dump)
{
    if (!dump)
        return;
    task_stack_reader_free(dump->stack_reader);
    lock_names_release(&dump->locks);
    map_release(&dump->outer_ids);
    free(dump);
}

/* A thread knows itself by its id in the innermost PID namespace, which comes last. */
static pid_t outer_id(struct thread_dump *dump, const struct process *process, uint32_t inner_id)
{
    uint64_t of_process = (uint64_t)process->pid << 32;

    if (!map_get(&dump->outer_ids, of_process)) {
        map_put(&dump->outer_ids, of_process, dump);
        MAP_EACH (entry, &process->threads) {
            AUTO_FREE char *fields = task_read_fields((pid_t)entry->key);
            char *ids = (char *)task_field(fields, "NSpid");
            uint32_t inner = entry->key;

            while (*ids && *ids != '\n')
                inner = strtoul(ids, &ids, 10);
            map_put(&dump->outer_ids, of_process | inner, (void *)(uintptr_t)entry->key);
        }
    }
    return (pid_t)(uintptr_t)map_get(&dump->outer_ids, of_process | inner_id);
}

/* glibc's mutex starts with its futex, which is 2 while it is contended, a count, and its owner. */
static void add_holder(struct thread_dump *dump, const struct process *process, uint64_t futex,
                       struct buffer *attributes)
{
    int32_t mutex[3] = {0};

    if (futex)
        address_space_read(process->space, futex, mutex, sizeof(mutex));

    pid_t holder = mutex[0] == 2 && mutex[2] > 0 ? outer_id(dump, process, mutex[2]) : 0;
    AUTO_FREE char *tid = text_format("%d", holder);

    if (holder)
        label_set_add(attributes, ATTRIBUTE_HOLDER, tid);
}

static void add(struct thread_dump *dump, struct thread *thread, char state,
                const struct waiting_stack *waiting)
{
    AUTO(buffer) struct buffer attributes = {0};

    label_set_add(&attributes, ATTRIBUTE_STATE, (char[]){state, '\0'});
    add_holder(dump, thread->process,
               lock_names_describe(&dump->locks, thread, waiting, &attributes), &attributes);

    struct sample sample = {
        .kind = state == 'R' ? VIRTPROF__KIND__KIND_RUNNABLE : VIRTPROF__KIND__KIND_BLOCKED,
        .time = clock_monotonic(),
        .weight = 1,
        .thread = thread,
        .stack = waiting->stack,
        .attributes = buffer_text(&attributes),
    };

    batcher_add(dump->batcher, &sample);
}

static bool stands_still(const struct thread *thread, const struct task_schedule *since)
{
    struct task_schedule now = {0};

    task_read_schedule(thread->process->pid, thread->tid, &now);
    return !task_has_run(since, &now);
}

/* Returns whether it needs no further try. */
static bool try_thread(struct thread_dump *dump, struct thread *thread)
{
    struct thread_account *account = &thread->account;
    struct task_schedule before = {0};
    struct task_status status;

    task_read_schedule(thread->process->pid, thread->tid, &before);
    if (!task_read_status(thread->process->pid, thread->tid, &status) || task_has_ended(&status))
        return true;
    if (!account->since) {
        account->since = clock_monotonic();
        account->settled = before;
    }

    int64_t waited = clock_monotonic() - account->since;

    if (status.state != 'R' ||
        (waited > LONGEST_TICK && !task_has_run(&account->settled, &before))) {
        struct waiting_stack waiting = task_stack_read(dump->stack_reader, thread);

        if (stands_still(thread, &before) && (status.state != 'R' || waiting.stack.count)) {
            add(dump, thread, status.state, &waiting);
            return true;
        }
    }
    if (waited > PATIENCE)
        add(dump, thread, status.state, &(struct waiting_stack){.call = NO_CALL});
    return waited > PATIENCE;
}

bool thread_dump_advance(struct thread_dump *dump)
{
    bool is_done = true;

    THREAD_EACH (thread, dump->processes)
        if (!thread->ended && !thread->account.was_sampled)
            is_done &= !batcher_is_full(dump->batcher) && try_thread(dump, thread);
    return is_done;
}
