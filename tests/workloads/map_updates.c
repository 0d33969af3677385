/*
 * map_updates COUNT: updates an eBPF map of network devices. Each update calls kmalloc() while the
 * kernel runs no tracepoint's program.
 */
#include <linux/bpf.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static const uint32_t key = 0, loopback = 1;

int main(int argc, char **argv)
{
    static union bpf_attr map = {
        .map_type = BPF_MAP_TYPE_DEVMAP, .key_size = 4, .value_size = 4, .max_entries = 1};
    static union bpf_attr update;

    update.map_fd = syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof(map));
    update.key = (uintptr_t)&key;
    update.value = (uintptr_t)&loopback;
    for (long left = argc > 1 ? atol(argv[1]) : 0; left > 0; left--)
        if (syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &update, sizeof(update)) != 0)
            return 1;
    return 0;
}
