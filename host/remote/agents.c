#include "host/remote/agents.h"

#include "common/file.h"
#include "common/text.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define AGENT_SIZE_LIMIT (256 * MIB)

static const struct architecture {
    const char *machine, *name;
    uint16_t elf_machine;
} architectures[] = {
    {"Linux x86_64", "x86_64", EM_X86_64},
    {"Linux aarch64", "arm64", EM_AARCH64},
};

/* From the program's own folder: as installed; then in a build tree, the freshest first. */
static const struct {
    const char *folder;
    bool has_architectures;
} places[] = {
    {"../libexec/virtprof", true},
    {".", false},
    {".", true},
};

static bool is_for(const struct buffer *program, const struct architecture *architecture)
{
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)program->bytes;

    return program->size > sizeof(*header) && memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 &&
           header->e_machine == architecture->elf_machine;
}

static bool search(const struct architecture *architecture, struct buffer *agent,
                   struct error *error)
{
    AUTO_FREE char *own = file_read_link("/proc/self/exe");

    if (!own)
        return error_system(error, errno, "cannot read /proc/self/exe");
    *strrchr(own, '/') = '\0';
    TABLE_EACH (place, places) {
        AUTO_FREE char *path = text_format("%s/%s/%s/virtprof-agent", own, place->folder,
                                           place->has_architectures ? architecture->name : ".");
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

        agent->size = 0;
        if (fd >= 0 && file_read_all(fd, AGENT_SIZE_LIMIT, agent) && is_for(agent, architecture))
            return true;
    }
    error_set(error, "there is no agent for %s in %s or %s/%s", architecture->name, own, own,
              places[0].folder);
    return error_remedy(
        error, "run `make setup agent ARCH=%s`, and `make install` if this copy is installed",
        architecture->name);
}

bool agent_file_read(const char *machine, struct buffer *agent, struct error *error)
{
    TABLE_EACH (architecture, architectures)
        if (text_equal(machine, architecture->machine))
            return search(architecture, agent, error);
    return error_set(error, "it is %s, and virtprof is for Linux on x86-64 and arm64", machine);
}
