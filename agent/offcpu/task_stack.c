#include "agent/offcpu/task_stack.h"

#include "agent/broker/client.h"
#include "agent/broker/task_stack_abi.h"
#include "agent/unwind/snapshot.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"

#include <errno.h>
#include <string.h>

struct task_stack_reader {
    struct stack_walker *walker;
    bool has_no_iterator, has_warned;
    struct task_stack_result result;
    uint8_t stack[SNAPSHOT_STACK_LIMIT];
};

struct waiting_stack waiting_stack_of(struct stack stack, const struct snapshot *user)
{
    const uint64_t *values = user && !user->is_32_bit ? user->registers.values : NULL;

    return (struct waiting_stack){stack, NO_CALL, values ? values[REGISTER_ARGUMENT] : 0,
                                  values ? values[REGISTER_SP] : 0};
}

struct task_stack_reader *task_stack_reader_new(struct stack_walker *walker)
{
    struct task_stack_reader *reader = NEW(struct task_stack_reader);

    reader->walker = walker;
    return reader;
}

void task_stack_reader_free(struct task_stack_reader *reader)
{
    free(reader);
}

static bool ask_iterator(struct task_stack_reader *reader, pid_t tid)
{
    if (reader->has_no_iterator)
        return false;

    struct broker_reply reply = broker_ask(BROKER_CALL(REQUEST_TASK_STACK, &tid));

    reader->has_no_iterator = reply.code == ENOTSUP;
    return MESSAGE_READ(&reply.body, &reader->result);
}

/* Only root may read the files of a task that is ending, or is in the middle of an exec. */
static bool is_still_asleep(const struct thread *thread)
{
    struct task_status status;

    return task_read_status(thread->process->pid, thread->tid, &status) && status.image &&
           status.state == 'S' && !status.is_exiting;
}

/* The line has the call, its arguments, the stack pointer and the program counter. */
static bool ask_proc(struct task_stack_reader *reader, const struct thread *thread,
                     struct registers *registers, long *call)
{
    static const int from_the_end[] = {REGISTER_IP, REGISTER_SP};
    pid_t pid = thread->process->pid;
    AUTO_FREE char *line = file_read_text(KIB, "/proc/%d/task/%d/syscall", pid, thread->tid);

    if (!line && is_denial(errno) && !reader->has_warned && is_still_asleep(thread)) {
        log_warning("cannot see where %d (%s) waits, only for how long: that takes root, or "
                    "kernel.yama.ptrace_scope=0",
                    pid, thread->process->name);
        reader->has_warned = true;
    }
    TABLE_EACH (wanted, from_the_end) {
        char *word = line ? strrchr(line, ' ') : NULL;

        if (!word)
            return false;
        registers->values[*wanted] = strtoull(word, NULL, 16);
        registers->known |= UINT64_C(1) << *wanted;
        *word = '\0';
    }

    char *argument;

    *call = strtol(line, &argument, 10);
    registers->values[REGISTER_ARGUMENT] = strtoull(argument, NULL, 16);
    return true;
}

struct waiting_stack task_stack_read(struct task_stack_reader *reader, const struct thread *thread)
{
    struct kernel_chain kernel = {0};
    struct snapshot user = {0};
    long call = NO_CALL;

    if (ask_iterator(reader, thread->tid)) {
        struct user_regs_struct saved;

        memcpy(&saved, reader->result.registers, sizeof(saved));
        snapshot_set_registers(&user, &saved);
        kernel.addresses = (const uint64_t *)reader->result.chain;
        kernel.length = MAX(reader->result.chain_size, 0) / sizeof(*kernel.addresses);
    } else if (!ask_proc(reader, thread, &user.registers, &call)) {
        return waiting_stack_of((struct stack){0}, NULL);
    }

    bool is_kernel_thread = !user.registers.values[REGISTER_IP];

    if (!is_kernel_thread)
        snapshot_read_stack(&user, thread->process->space, reader->stack);

    struct thread_state state = {thread, clock_monotonic(), kernel, is_kernel_thread ? NULL : &user,
                                 .is_asleep = true};
    struct waiting_stack waiting = waiting_stack_of(stack_walk(reader->walker, state), state.user);

    waiting.call = call;
    return waiting;
}
