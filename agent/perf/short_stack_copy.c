#include "agent/perf/short_stack_copy.h"

#include "agent/symbols/module_internal.h"
#include "agent/unwind/snapshot.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The rest of a record, its call chain above all, can take this much of what was asked for. */
#define COPY_SHORTFALL (4 * KIB)

static bool may_be_calling_exec(const uint64_t *registers)
{
#if defined(__x86_64__)
    return registers[PERF_REG_X86_AX] == (uint64_t)-ENOSYS; /* as during any system call */
#else
    return registers[PERF_REG_ARM64_X8] == SYS_execve ||
           registers[PERF_REG_ARM64_X8] == SYS_execveat;
#endif
}

/* The old program's memory goes some time before a record tells of the exec. */
static bool is_calling_exec(const struct snapshot *user, struct address_space *space)
{
    const uint64_t *registers = user->registers.values;

    if (!may_be_calling_exec(registers))
        return false;

    const char *name = frame_describe(address_space_find(space, registers[REGISTER_IP])).name;

    return name && strstr(name, "execve");
}

const struct snapshot *short_stack_copy_user_part(const struct perf_record *record,
                                                  struct thread *thread)
{
    const struct snapshot *user = &record->sample.user;
    struct process *process = thread->process;

    /* Without randomization, the old stack pointer points into the new program's stack. */
    if (process->is_in_exec && user->stack_size)
        process->is_in_exec = frame_is_unmapped(
            address_space_find(process->space, user->registers.values[REGISTER_IP]));
    if (record->sample.kernel.length &&
        (process->is_in_exec ||
         (!user->stack_size && (thread->ended || is_calling_exec(user, process->space)))))
        return NULL;
    return record->sample.has_user ? user : NULL;
}

void short_stack_copy_prevent(const struct snapshot *user, size_t size_asked, struct thread *thread)
{
    uint64_t page = (user->registers.values[REGISTER_SP] + user->stack_size) / getpagesize();

    /* Mostly the copy has stopped where the stack ends, and one try is enough to learn that. */
    if (user->stack_size + COPY_SHORTFALL > size_asked || page == thread->page_tried ||
        thread->ended)
        return;
    thread->page_tried = page;

    AUTO_FREE uint8_t *room = reallocate(NULL, SNAPSHOT_STACK_LIMIT, 1);

    snapshot_read_stack(&(struct snapshot){.registers = user->registers}, thread->process->space,
                        room);
}
