#include "proto/frame_kind.h"

#define KIND(name) VIRTPROF__FRAME_KIND__FRAME_KIND_##name

static const struct frame_kind kinds[] = {
    [KIND(NATIVE)] = {"native", "", false, NULL},
    [KIND(KERNEL)] = {"kernel", "_[k]", true, NULL},
    [KIND(JIT)] = {"jit", "", false, NULL},
    [KIND(PYTHON)] = {"python", "", false, "[python]"},
    [KIND(JAVASCRIPT)] = {"javascript", "", false, "[javascript]"},
    [KIND(JAVA)] = {"java", "", false, "[java]"},
    [KIND(PHP)] = {"php", "", false, "[php]"},
    [KIND(RUBY)] = {"ruby", "", false, "[ruby]"},
    [KIND(DOTNET)] = {"dotnet", "", false, "[dotnet]"},
    [KIND(RUNTIME)] = {"runtime", "", false, "[runtime]"},
    [KIND(GUEST_USER)] = {"guest_user", "_[g]", false, NULL},
    [KIND(GUEST_KERNEL)] = {"guest_kernel", "_[g]", false, NULL},
    [KIND(GUEST)] = {"guest", "_[g]", false, NULL},
    [KIND(GUESS)] = {"guess", "", false, NULL},
};

const struct frame_kind *frame_kind_of(uint32_t kind, Virtprof__ModuleKind module_kind)
{
    if (kind < LENGTH(kinds) && kinds[kind].name)
        return &kinds[kind];
    if (module_kind == VIRTPROF__MODULE_KIND__MODULE_KIND_KERNEL)
        return &kinds[KIND(KERNEL)];
    return &kinds[module_kind == VIRTPROF__MODULE_KIND__MODULE_KIND_JIT ? KIND(JIT) : KIND(NATIVE)];
}
