#include "agent/offcpu/task_stack.h"

#include "agent/bpf/loader.h"
#include "agent/offcpu/task_stack_abi.h"
#include "agent/unwind/snapshot.h"
#include "common/embed.h"
#include "common/file.h"
#include "common/log.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

EMBED(task_stack_object, "agent/offcpu/task_stack.bpf.o");

/* On x86-64, ptrace's struct goes on with segment bases that the kernel's lacks. */
#if defined(__x86_64__)
#define SAVED_REGISTERS_SIZE offsetof(struct user_regs_struct, fs_base)
#else
#define SAVED_REGISTERS_SIZE sizeof(struct user_regs_struct)
#endif

struct task_stack_reader {
    struct stack_walker *walker;
    struct bpf_programs iterator; /* not loaded without privilege, or before Linux 6.1 */
    bool has_warned;
    struct task_stack_result result;
    uint8_t stack[SNAPSHOT_STACK_LIMIT];
};

static bool ask_iterator(struct task_stack_reader *stack_reader, pid_t tid)
{
    /* union bpf_iter_link_info, which older headers have without its tasks. */
    struct {
        uint32_t tid, unused[3];
    } which = {.tid = tid};
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = (void *)&which,
                .iter_info_len = sizeof(which));
    char more;

    if (!stack_reader->iterator.object)
        return false;

    AUTO_CLOSE int link =
        bpf_link_create(bpf_program__fd(programs_find(&stack_reader->iterator, "peek")), 0,
                        BPF_TRACE_ITER, &options);
    AUTO_CLOSE int output = link < 0 ? -1 : bpf_iter_create(link);

    /* A kernel that cannot pick one task would give them all. */
    return read(output, &stack_reader->result, sizeof(stack_reader->result)) ==
               sizeof(stack_reader->result) &&
           read(output, &more, 1) == 0;
}

struct task_stack_reader *task_stack_reader_new(struct stack_walker *walker)
{
    struct task_stack_reader *stack_reader = NEW(struct task_stack_reader);
    uint32_t registers_size = SAVED_REGISTERS_SIZE;

    stack_reader->walker = walker;
    if (!programs_open(&stack_reader->iterator, task_stack_object,
                       EMBEDDED_SIZE(task_stack_object)) ||
        !programs_load(&stack_reader->iterator, &registers_size, sizeof(registers_size)) ||
        !ask_iterator(stack_reader, gettid()))
        programs_release(&stack_reader->iterator);
    return stack_reader;
}

void task_stack_reader_free(struct task_stack_reader *stack_reader)
{
    if (!stack_reader)
        return;
    programs_release(&stack_reader->iterator);
    free(stack_reader);
}

/* The line ends with the stack pointer and the program counter. No other register is told. */
static bool ask_proc(struct task_stack_reader *stack_reader, const struct thread *thread,
                     struct registers *registers)
{
    static const int from_the_end[] = {REGISTER_IP, REGISTER_SP};
    pid_t pid = thread->process->pid;
    AUTO_FREE char *line = file_read_text(KIB, "/proc/%d/task/%d/syscall", pid, thread->tid);

    if (!line && is_denial(errno) && !stack_reader->has_warned) {
        log_warning("cannot see where %d (%s) waits, only for how long: that takes root, or "
                    "kernel.yama.ptrace_scope=0",
                    pid, thread->process->name);
        stack_reader->has_warned = true;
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

struct stack task_stack_read(struct task_stack_reader *stack_reader, const struct thread *thread)
{
    struct kernel_chain kernel = {0};
    struct snapshot user = {0};

    if (ask_iterator(stack_reader, thread->tid)) {
        struct user_regs_struct saved = {0};

        memcpy(&saved, stack_reader->result.registers, SAVED_REGISTERS_SIZE);
        snapshot_set_registers(&user, &saved);
        kernel.addresses = (const uint64_t *)stack_reader->result.chain;
        kernel.length = MAX(stack_reader->result.chain_size, 0) / sizeof(*kernel.addresses);
    } else if (!ask_proc(stack_reader, thread, &user.registers)) {
        return (struct stack){0};
    }
    if (!user.registers.values[REGISTER_IP]) /* a kernel thread */
        return stack_walk(stack_reader->walker, kernel, NULL, NULL);
    snapshot_copy_stack(&user, thread->tid, stack_reader->stack);
    return stack_walk(stack_reader->walker, kernel, thread->process->space, &user);
}
