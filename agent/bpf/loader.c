#include "agent/bpf/loader.h"

bool programs_open(struct bpf_programs *programs, const void *bytes, size_t size)
{
    if (!getenv("VIRTPROF_DEBUG"))
        libbpf_set_print(NULL);
    programs->object = bpf_object__open_mem(bytes, size, NULL);
    return programs->object;
}

bool programs_load(struct bpf_programs *programs, const void *constants, size_t size)
{
    struct bpf_map *data = bpf_object__find_map_by_name(programs->object, ".rodata");

    return (!constants || bpf_map__set_initial_value(data, constants, size) == 0) &&
           bpf_object__load(programs->object) == 0;
}

void programs_release(struct bpf_programs *programs)
{
    ARRAY_EACH (link, &programs->links)
        bpf_link__destroy(*link);
    ARRAY_RELEASE(&programs->links);
    bpf_object__close(TAKE(programs->object));
}

struct bpf_program *programs_find(const struct bpf_programs *programs, const char *name)
{
    return bpf_object__find_program_by_name(programs->object, name);
}

bool programs_attach(struct bpf_programs *programs, const char *name, const char *function)
{
    const struct bpf_program *program = programs_find(programs, name);
    struct bpf_link *link = function ? bpf_program__attach_kprobe(program, false, function)
                                     : bpf_program__attach(program);

    if (link)
        ARRAY_PUSH(&programs->links, link);
    return link;
}
