/*
 * baseline timer|reader PID RATE FILE: the least that a sampling profiler can do, until SIGINT. It
 * then writes to the file how many samples it saw.
 *
 *   timer   ticks on every CPU, and records nothing
 *   reader  has the kernel write that thread's samples, with 8 KiB of stack, and steps over them
 */
#include <linux/bpf.h>
#include <linux/perf_event.h>

#include <err.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RING_SIZE (4 << 20)
#define STACK_COPY 8192

static int open_timer(struct perf_event_attr attr, long rate, pid_t pid, int cpu)
{
    attr.size = sizeof(attr);
    attr.type = PERF_TYPE_SOFTWARE;
    attr.config = PERF_COUNT_SW_CPU_CLOCK;
    attr.sample_period = 1000000000 / rate;

    int event = (int)syscall(SYS_perf_event_open, &attr, pid, cpu, -1, 0);

    if (event < 0)
        err(1, "perf_event_open");
    return event;
}

static long only_tick(long rate, int stop)
{
    struct bpf_insn drop[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    static union bpf_attr load;

    load.prog_type = BPF_PROG_TYPE_PERF_EVENT;
    load.insns = (uintptr_t)drop;
    load.insn_cnt = 2;
    load.license = (uintptr_t) "";

    long program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));

    for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++) {
        int event = open_timer((struct perf_event_attr){.disabled = 1}, rate, -1, cpu);

        if (ioctl(event, PERF_EVENT_IOC_SET_BPF, program) || ioctl(event, PERF_EVENT_IOC_ENABLE, 0))
            err(1, "cannot start the timer");
    }
    poll(&(struct pollfd){stop, POLLIN, 0}, 1, -1);
    return 0;
}

static long only_drain(pid_t pid, long rate, int stop)
{
    struct perf_event_attr attr = {
        .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CALLCHAIN |
                       PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
        .sample_regs_user = 0x1ff,
        .sample_stack_user = STACK_COPY,
        .exclude_callchain_user = 1,
    };
    struct pollfd watched[] = {{stop, POLLIN, 0}, {open_timer(attr, rate, pid, -1), POLLIN, 0}};
    struct perf_event_mmap_page *control =
        mmap(NULL, getpagesize() + RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, watched[1].fd, 0);
    long samples = 0;

    if (control == MAP_FAILED)
        err(1, "mmap");
    while (!watched[0].revents && poll(watched, 2, -1) > 0) {
        uint64_t tail = control->data_tail;

        for (uint64_t head = __atomic_load_n(&control->data_head, __ATOMIC_ACQUIRE); tail < head;) {
            const struct perf_event_header *record =
                (void *)((char *)control + getpagesize() + tail % RING_SIZE);

            samples += record->type == PERF_RECORD_SAMPLE;
            tail += record->size;
        }
        __atomic_store_n(&control->data_tail, tail, __ATOMIC_RELEASE);
    }
    return samples;
}

int main(int argc, char **argv)
{
    sigset_t interrupt;

    if (argc != 5)
        errx(2, "usage: baseline timer|reader PID RATE FILE");
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    sigprocmask(SIG_BLOCK, &interrupt, NULL);

    int stop = signalfd(-1, &interrupt, 0);
    long rate = strtol(argv[3], NULL, 10);
    long samples = strcmp(argv[1], "timer") == 0
                       ? only_tick(rate, stop)
                       : only_drain((pid_t)strtol(argv[2], NULL, 10), rate, stop);
    FILE *out = fopen(argv[4], "w");

    if (!out || fprintf(out, "%ld\n", samples) < 0 || fclose(out) != 0)
        err(1, "cannot write %s", argv[4]);
    return 0;
}
