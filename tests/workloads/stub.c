/*
 * stub plt SECONDS
 *
 * Burns CPU in a PLT stub, where a CPU hardly ever takes an interrupt: the stub's slot is pointed
 * at the stub itself until a timer mends it. Build it with -fno-pic -no-pie, which makes the stub
 * the function's address, and -Wl,-z,now,-z,norelro.
 */
#include "spin.h"

#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

static volatile uintptr_t *slot, function;

static void mend(__attribute__((unused)) int number)
{
    *slot = function;
}

static void find_slot(void)
{
    const ElfW(Dyn) *entry = _DYNAMIC;

    while (entry->d_tag != DT_PLTGOT)
        entry++;
    function = (uintptr_t)dlsym(RTLD_NEXT, "getppid");
    for (slot = (uintptr_t *)entry->d_un.d_ptr; *slot != function;)
        slot++;
}

NOINLINE void plt(double seconds)
{
    long microseconds = (long)(seconds * 1e6);
    struct itimerval timer = {.it_value = {microseconds / 1000000, microseconds % 1000000}};

    signal(SIGPROF, mend);
    *slot = (uintptr_t)getppid;
    setitimer(ITIMER_PROF, &timer, NULL);
    if (getppid() < 0)
        abort();
}

int main(int count, char **words)
{
    if (count < 3)
        return 2;
    find_slot();
    plt(strtod(words[2], NULL));
    return 0;
}
