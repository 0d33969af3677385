/*
 * The least of VMMs, only for the lab. At SIGUSR1 its guest runs CPUID at 2,048 addresses, once
 * each, and halts.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <linux/kvm.h>

#define MEMORY_SIZE 0x10000
#define CODE_START 0x1000
#define CODE_END 0x2000

int main(void)
{
    static const unsigned char cpuid[] = {0x0f, 0xa2}, halt = 0xf4;
    int kvm = open("/dev/kvm", O_RDWR), machine = ioctl(kvm, KVM_CREATE_VM, 0);
    char *memory =
        mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct kvm_userspace_memory_region region = {.memory_size = MEMORY_SIZE,
                                                 .userspace_addr = (unsigned long)memory};
    struct kvm_sregs segments;
    sigset_t start;

    for (size_t at = CODE_START; at < CODE_END; at += sizeof(cpuid))
        memcpy(memory + at, cpuid, sizeof(cpuid));
    memcpy(memory + CODE_END, &halt, sizeof(halt));
    ioctl(machine, KVM_SET_USER_MEMORY_REGION, &region);

    int vcpu = ioctl(machine, KVM_CREATE_VCPU, 0);

    if (ioctl(vcpu, KVM_GET_SREGS, &segments) != 0)
        return 1;
    segments.cs.base = segments.cs.selector = 0;
    ioctl(vcpu, KVM_SET_SREGS, &segments);
    ioctl(vcpu, KVM_SET_REGS, &(struct kvm_regs){.rip = CODE_START, .rflags = 2});
    sigemptyset(&start);
    sigaddset(&start, SIGUSR1);
    sigprocmask(SIG_BLOCK, &start, NULL);
    dprintf(STDOUT_FILENO, "ready\n");
    sigwaitinfo(&start, NULL);
    if (ioctl(vcpu, KVM_RUN, 0) != 0)
        return 1;
    dprintf(STDOUT_FILENO, "halted\n");
    return pause();
}
