#include "agent/privileged/task_iterator.h"

#include "agent/privileged/task_iterator.skel.h"
#include "common/memory.h"

#include <bpf/bpf.h>
#include <sys/user.h>
#include <unistd.h>

/* On x86-64, ptrace's struct goes on with segment bases that the kernel's lacks. */
#if defined(__x86_64__)
#define SAVED_REGISTERS_SIZE offsetof(struct user_regs_struct, fs_base)
#else
#define SAVED_REGISTERS_SIZE sizeof(struct user_regs_struct)
#endif

struct task_iterator {
    struct task_iterator_bpf *bpf;
};

bool task_iterator_read(struct task_iterator *iterator, pid_t tid, struct task_stack_result *result)
{
    /* union bpf_iter_link_info, which older headers have without its tasks. */
    struct {
        uint32_t tid, unused[3];
    } which = {.tid = tid};
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = (void *)&which,
                .iter_info_len = sizeof(which));
    AUTO_CLOSE int link = bpf_link_create(bpf_program__fd(iterator->bpf->progs.read_task_stack), 0,
                                          BPF_TRACE_ITER, &options);
    AUTO_CLOSE int output = link < 0 ? -1 : bpf_iter_create(link);
    char more;

    /* A kernel that cannot pick one task would give them all. */
    return read(output, result, sizeof(*result)) == sizeof(*result) && read(output, &more, 1) == 0;
}

struct task_iterator *task_iterator_new(void)
{
    struct task_iterator *iterator = NEW(struct task_iterator);
    struct task_stack_result own;

    iterator->bpf = task_iterator_bpf__open();
    if (!iterator->bpf)
        return iterator;
    iterator->bpf->rodata->registers_size = SAVED_REGISTERS_SIZE;
    if (task_iterator_bpf__load(iterator->bpf) != 0 ||
        !task_iterator_read(iterator, gettid(), &own))
        task_iterator_bpf__destroy(TAKE(iterator->bpf));
    return iterator;
}

bool task_iterator_works(const struct task_iterator *iterator)
{
    return iterator->bpf;
}
