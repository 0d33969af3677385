#include "common/terminal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

bool terminal_is_interactive(int fd)
{
    const char *type = getenv("TERM");

    return isatty(fd) && !(type && strcmp(type, "dumb") == 0);
}

bool terminal_wants_color(int fd)
{
    const char *refusal = getenv("NO_COLOR");

    return terminal_is_interactive(fd) && !(refusal && *refusal);
}

size_t terminal_width(int fd)
{
    struct winsize size;

    if (ioctl(fd, TIOCGWINSZ, &size) != 0)
        return SIZE_MAX;
    return size.ws_col ? size.ws_col : 80; /* a serial console does not know its size */
}
