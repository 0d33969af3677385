/* A JIT's map file, read when half of it is written and again when all is. */
#include "agent/symbols/perf_map.h"
#include "common/file.h"

#include <string.h>
#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static void append_and_ask(struct perf_map *map, int fd, const uint8_t *bytes, size_t size)
{
    if (!file_write_all(fd, bytes, size))
        abort();

    struct target_file file = {.fd = fd};

    fstat(fd, &file.status);
    perf_map_read(map, &file);
    for (uint64_t address = 0; address < 0x10000; address += address / 8 + 1) {
        const char *name = perf_map_find(map, address);

        if (name && (!name[0] || strchr(name, '\n')))
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    AUTO(perf_map) struct perf_map *map = perf_map_new(&(struct process_view){0});
    AUTO_CLOSE int fd = memfd_create("map", 0);

    append_and_ask(map, fd, bytes, size / 2);
    append_and_ask(map, fd, bytes + size / 2, size - size / 2);
    return 0;
}
