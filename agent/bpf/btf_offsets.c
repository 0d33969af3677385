/*
 * libbpf could do this, but it reads and indexes all the kernel's types first. That takes 17 ms and
 * 10 MB, as much as the rest of the agent needs for seconds of a busy server. This reads the file
 * only as far as the few types that matter.
 */
#include "agent/bpf/btf_offsets.h"

#include "common/array.h"
#include "common/text.h"

#include <fcntl.h>
#include <linux/btf.h>
#include <string.h>
#include <unistd.h>

#define KIND_COUNT 20
#define FEWEST_MEMBERS 40 /* of the structs that matter; saves reading the names of most others */
#define DEEPEST_NESTING 4

/* What follows a type of each kind: so many bytes, and so many more for each of its parts. */
static const struct tail {
    uint8_t fixed, each;
} tails[KIND_COUNT] = {
    [BTF_KIND_INT] = {4, 0},
    [BTF_KIND_ARRAY] = {12, 0},
    [BTF_KIND_STRUCT] = {0, 12},
    [BTF_KIND_UNION] = {0, 12},
    [BTF_KIND_ENUM] = {0, 8},
    [BTF_KIND_FUNC_PROTO] = {0, 8},
    [BTF_KIND_VAR] = {4, 0},
    [BTF_KIND_DATASEC] = {0, 12},
    [17] = {4, 0},  /* BTF_KIND_DECL_TAG, which older headers lack */
    [19] = {0, 12}, /* BTF_KIND_ENUM64 */
};

struct types {
    int file;
    struct btf_header header;
    uint32_t next;
    uint32_t block_start, block_end; /* what `block` holds of the file */
    uint8_t block[4 * KIB];          /* the most that sysfs gives at once */
    ARRAY(uint32_t) offsets;         /* of those read so far, by their number less 1 */
};

static bool read_at(const struct types *types, uint64_t offset, void *into, size_t size)
{
    return pread(types->file, into, size, (off_t)(types->header.hdr_len + offset)) == (ssize_t)size;
}

struct name {
    char text[32]; /* empty if it cannot be read */
};

static struct name read_name(const struct types *types, uint32_t offset)
{
    struct name name = {""};

    read_at(types, (uint64_t)types->header.str_off + offset, name.text, sizeof(name.text) - 1);
    return name;
}

static bool read_next(struct types *types, struct btf_type *type)
{
    if (types->next >= types->header.type_off + types->header.type_len)
        return false;
    if (types->next + sizeof(*type) > types->block_end) {
        if (!read_at(types, types->next, types->block, sizeof(types->block)))
            return false;
        types->block_start = types->next;
        types->block_end = types->next + sizeof(types->block);
    }
    memcpy(type, types->block + (types->next - types->block_start), sizeof(*type));
    if (BTF_INFO_KIND(type->info) >= KIND_COUNT)
        return false;

    struct tail tail = tails[BTF_INFO_KIND(type->info)];

    ARRAY_PUSH(&types->offsets, types->next);
    types->next += sizeof(*type) + tail.fixed + tail.each * BTF_INFO_VLEN(type->info);
    return true;
}

/* A type, and where it lies in the struct that the search began with. */
struct member_offset {
    uint32_t type, offset;
};

/* Steps into a member, looking inside members that have no name. A pointer starts the offset
 * afresh. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by DEEPEST_NESTING */
static bool enter(struct types *types, struct member_offset *place, const char *name, int depth)
{
    struct btf_type type;
    struct btf_member member;

    while (types->offsets.count < place->type && read_next(types, &type))
        continue;
    if (!place->type || place->type > types->offsets.count || depth > DEEPEST_NESTING)
        return false;

    uint32_t at = types->offsets.items[place->type - 1];

    if (!read_at(types, at, &type, sizeof(type)))
        return false;
    if (BTF_INFO_KIND(type.info) == BTF_KIND_PTR) {
        *place = (struct member_offset){type.type, 0};
        return enter(types, place, name, depth + 1);
    }
    if (BTF_INFO_KIND(type.info) != BTF_KIND_STRUCT && BTF_INFO_KIND(type.info) != BTF_KIND_UNION)
        return false;
    for (size_t i = 0;
         i < BTF_INFO_VLEN(type.info) &&
         read_at(types, at + sizeof(type) + i * sizeof(member), &member, sizeof(member));
         i++) {
        struct member_offset inner = {member.type,
                                      place->offset + BTF_MEMBER_BIT_OFFSET(member.offset) / 8};

        if (member.name_off ? text_equal(read_name(types, member.name_off).text, name)
                            : enter(types, &inner, name, depth + 1)) {
            *place = inner;
            return true;
        }
    }
    return false;
}

/* A struct, a member of it, a member of that, and so on. */
struct member_path {
    const char *names[5];
    uint32_t type;
};

static uint32_t follow(struct types *types, const struct member_path *path)
{
    struct member_offset place = {path->type, 0};

    for (const char *const *name = path->names + 1; *name; name++)
        if (!enter(types, &place, *name, 0))
            return 0;
    return place.offset;
}

static struct kernel_offsets find_offsets(struct types *types)
{
    struct member_path paths[] = {
        {.names = {"perf_event", "hw", "hrtimer", "_softexpires"}},
#if defined(__x86_64__)
        {.names = {"task_struct", "thread", "fsbase"}},
#else
        {.names = {"task_struct", "thread", "uw", "tp_value"}},
#endif
        {.names = {"task_struct", "sas_ss_sp"}},
        {.names = {"task_struct", "mm"}},
        {.names = {"task_struct", "mm", "start_stack"}},
    };
    struct btf_type type;

    while (!(paths[0].type && paths[1].type) && read_next(types, &type)) {
        if (BTF_INFO_KIND(type.info) != BTF_KIND_STRUCT ||
            BTF_INFO_VLEN(type.info) < FEWEST_MEMBERS)
            continue;

        struct name name = read_name(types, type.name_off);

        TABLE_EACH (path, paths)
            if (!path->type && text_equal(name.text, path->names[0]))
                path->type = types->offsets.count;
    }
    return (struct kernel_offsets){follow(types, &paths[0]), follow(types, &paths[1]),
                                   follow(types, &paths[2]), follow(types, &paths[3]),
                                   follow(types, &paths[4])};
}

struct kernel_offsets btf_offsets_read(void)
{
    AUTO_CLOSE int file = open("/sys/kernel/btf/vmlinux", O_RDONLY | O_CLOEXEC);
    struct types types = {.file = file};
    struct kernel_offsets offsets = {0};

    if (read_at(&types, 0, &types.header, sizeof(types.header)) &&
        types.header.magic == BTF_MAGIC) {
        types.next = types.header.type_off;
        offsets = find_offsets(&types);
    }
    ARRAY_RELEASE(&types.offsets);
    return offsets;
}
