#include "agent/offcpu/task_stack.h"

#include "agent/offcpu/task_stack.skel.h"
#include "agent/offcpu/task_stack_abi.h"
#include "agent/unwind/snapshot.h"
#include "common/file.h"
#include "common/log.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

/* On x86-64, ptrace's struct goes on with segment bases that the kernel's lacks. */
#if defined(__x86_64__)
#define SAVED_REGISTERS_SIZE offsetof(struct user_regs_struct, fs_base)
#else
#define SAVED_REGISTERS_SIZE sizeof(struct user_regs_struct)
#endif

struct task_stack_reader {
    struct stack_walker *walker;
    struct task_stack_bpf *iterator; /* NULL without privilege, or before Linux 6.1 */
    bool has_warned;
    struct task_stack_result result;
    uint8_t stack[SNAPSHOT_STACK_LIMIT];
};

static bool ask_iterator(struct task_stack_reader *reader, pid_t tid)
{
    /* union bpf_iter_link_info, which older headers have without its tasks. */
    struct {
        uint32_t tid, unused[3];
    } which = {.tid = tid};
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = (void *)&which,
                .iter_info_len = sizeof(which));
    char more;

    if (!reader->iterator)
        return false;

    AUTO_CLOSE int link = bpf_link_create(bpf_program__fd(reader->iterator->progs.read_task_stack),
                                          0, BPF_TRACE_ITER, &options);
    AUTO_CLOSE int output = link < 0 ? -1 : bpf_iter_create(link);

    /* A kernel that cannot pick one task would give them all. */
    return read(output, &reader->result, sizeof(reader->result)) == sizeof(reader->result) &&
           read(output, &more, 1) == 0;
}

struct task_stack_reader *task_stack_reader_new(struct stack_walker *walker)
{
    struct task_stack_reader *reader = NEW(struct task_stack_reader);

    reader->walker = walker;
    reader->iterator = task_stack_bpf__open();
    if (!reader->iterator)
        return reader;
    reader->iterator->rodata->registers_size = SAVED_REGISTERS_SIZE;
    if (task_stack_bpf__load(reader->iterator) != 0 || !ask_iterator(reader, gettid()))
        task_stack_bpf__destroy(TAKE(reader->iterator));
    return reader;
}

void task_stack_reader_free(struct task_stack_reader *reader)
{
    if (!reader)
        return;
    task_stack_bpf__destroy(reader->iterator);
    free(reader);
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
        struct user_regs_struct saved = {0};

        memcpy(&saved, reader->result.registers, SAVED_REGISTERS_SIZE);
        snapshot_set_registers(&user, &saved);
        kernel.addresses = (const uint64_t *)reader->result.chain;
        kernel.length = MAX(reader->result.chain_size, 0) / sizeof(*kernel.addresses);
    } else if (!ask_proc(reader, thread, &user.registers)) {
        return (struct stack){0};
    }
    if (!user.registers.values[REGISTER_IP]) /* a kernel thread */
        return stack_walk(reader->walker, kernel, NULL, NULL);
    snapshot_copy_stack(&user, thread->tid, reader->stack);
    return stack_walk(reader->walker, kernel, thread->process->space, &user);
}
