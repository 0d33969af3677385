#include "common/memory.h"

#include "common/log.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

void *must_have(void *memory)
{
    static const struct error exhausted = {
        .message = "out of memory",
        .remedy = "what was written so far is whole; raise the memory limit, or ask for less",
    };

    if (!memory) {
        log_error(&exhausted);
        _exit(EXIT_FAILURE);
    }
    return memory;
}

void *allocate(size_t count, size_t size)
{
    return must_have(calloc(MAX(count, 1), MAX(size, 1)));
}

void *reallocate(void *memory, size_t count, size_t size)
{
    return must_have(reallocarray(memory, MAX(count, 1), MAX(size, 1)));
}

void *duplicate(const void *bytes, size_t size)
{
    char *copy = allocate(size + 1, 1);

    return size ? memcpy(copy, bytes, size) : copy;
}

void memory_auto(void *holder)
{
    free(*(void **)holder);
}

void descriptor_auto(int *fd)
{
    int saved = errno; /* so that a function may return false and leave the cause in errno */

    if (*fd >= 0)
        close(take_descriptor(fd));
    errno = saved;
}

int take_descriptor(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}
