/* BPF programs that are embedded in the agent. Nothing of them stays once this is released. */
#pragma once

#include "common/array.h"

#include <bpf/libbpf.h>

/* Starts as all zeros. Each function leaves the cause of a failure in errno. */
struct bpf_programs {
    struct bpf_object *object;
    ARRAY(struct bpf_link *) links;
};

bool programs_open(struct bpf_programs *programs, const void *bytes, size_t size);
/* `constants`, if there are any, are the object's read-only data. */
bool programs_load(struct bpf_programs *programs, const void *constants, size_t size);
void programs_release(struct bpf_programs *programs);

struct bpf_program *programs_find(const struct bpf_programs *programs, const char *name);
/* Attaches a program where its section says, or else to the kernel's `function`. */
bool programs_attach(struct bpf_programs *programs, const char *name, const char *function);
