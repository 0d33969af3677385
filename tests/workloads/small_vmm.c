/* The least of VMMs. Its guest runs CPUID at thousands of addresses, for ever. Only for the lab. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <linux/kvm.h>

#define MEMORY_SIZE 0x10000
#define CODE_START 0x1000
#define CODE_END 0x4000

int main(void)
{
    static const unsigned char cpuid[] = {0x0f, 0xa2}, start_again[] = {0xea, 0x00, 0x10, 0, 0};
    int kvm = open("/dev/kvm", O_RDWR), machine = ioctl(kvm, KVM_CREATE_VM, 0);
    char *memory =
        mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct kvm_userspace_memory_region region = {.memory_size = MEMORY_SIZE,
                                                 .userspace_addr = (unsigned long)memory};
    struct kvm_sregs segments;

    for (size_t at = CODE_START; at < CODE_END; at += sizeof(cpuid))
        memcpy(memory + at, cpuid, sizeof(cpuid));
    memcpy(memory + CODE_END, start_again, sizeof(start_again));
    ioctl(machine, KVM_SET_USER_MEMORY_REGION, &region);

    int vcpu = ioctl(machine, KVM_CREATE_VCPU, 0);

    if (ioctl(vcpu, KVM_GET_SREGS, &segments) != 0)
        return 1;
    segments.cs.base = segments.cs.selector = 0;
    ioctl(vcpu, KVM_SET_SREGS, &segments);
    ioctl(vcpu, KVM_SET_REGS, &(struct kvm_regs){.rip = CODE_START, .rflags = 2});
    puts("ready");
    fflush(stdout);
    return ioctl(vcpu, KVM_RUN, 0);
}
