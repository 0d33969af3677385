/* Processes that run a virtual machine, and what that machine is called. */
#pragma once

#include "common/cursor.h"

struct vmm {
    char domain[256];
    char id[64];         /* libvirt's UUID or Proxmox's number; or empty */
    char protection[16]; /* such as "SEV-SNP", if the guest's registers are hidden; or empty */
};

/* From its name and its command line, of which each word ends with a zero. */
struct vmm vmm_parse(pid_t pid, const char *comm, struct cursor words);
bool vmm_is_qemu(const char *comm);
bool vmm_is_named(const struct vmm *vmm, const char *pattern);

/*
 * False unless it is a QEMU, has a KVM descriptor, or is a kernel thread that works for
 * such a process. `pattern` may be NULL; otherwise the domain must fit it.
 */
bool vmm_read(pid_t pid, const char *pattern, struct vmm *vmm);
/* The same, through the broker if there is one. */
bool vmm_of(pid_t pid, const char *name, struct vmm *vmm);
/* A sandboxed process cannot see whether KVM is loaded, and asks about few processes until told. */
void vmm_expect_kvm(void);
bool kvm_is_loaded(void);

/* The number in the name of a KVM vCPU's thread, or -1. */
int vmm_vcpu_number(const char *thread_name);
