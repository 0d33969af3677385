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

/* The line ends with the stack pointer and the program counter. No other register is told. */
static bool ask_proc(struct task_stack_reader *reader, const struct thread *thread,
                     struct registers *registers)
{
    static const int from_the_end[] = {REGISTER_IP, REGISTER_SP};
    pid_t pid = thread->process->pid;
    AUTO_FREE char *line = file_read_text(KIB, "/proc/%d/task/%d/syscall", pid, thread->tid);

    if (!line && is_denial(errno) && !reader->has_warned) {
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
    return true;
}

struct stack task_stack_read(struct task_stack_reader *reader, const struct thread *thread)
{
    struct kernel_chain kernel = {0};
    struct snapshot user = {0};

    if (ask_iterator(reader, thread->tid)) {
        struct user_regs_struct saved;

        memcpy(&saved, reader->result.registers, sizeof(saved));
        snapshot_set_registers(&user, &saved);
        kernel.addresses = (const uint64_t *)reader->result.chain;
        kernel.length = MAX(reader->result.chain_size, 0) / sizeof(*kernel.addresses);
    } else if (!ask_proc(reader, thread, &user.registers)) {
        return (struct stack){0};
    }

    bool is_kernel_thread = !user.registers.values[REGISTER_IP];

    if (!is_kernel_thread)
        snapshot_read_stack(&user, thread->process->space, reader->stack);
    return stack_walk(reader->walker,
                      (struct thread_state){thread, clock_monotonic(), kernel,
                                            is_kernel_thread ? NULL : &user, .is_asleep = true});
}
