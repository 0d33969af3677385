/*
 * loader [keep]
 *
 * For each line of input, unloads the last library (unless told to keep it), loads the one that the
 * line names, and prints the address of its work(). Between lines it calls that function.
 */
#include "spin.h"

#include <dlfcn.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

NOINLINE void call(void (*work)(void))
{
    do
        work();
    while (poll(&(struct pollfd){.events = POLLIN}, 1, 0) == 0);
}

int main(int count, char **words)
{
    char path[4096];
    void *library = NULL;

    (void)words;
    setbuf(stdin, NULL); /* or poll() would not see the next line */
    while (fgets(path, sizeof(path), stdin)) {
        path[strcspn(path, "\n")] = '\0';
        if (library && count == 1)
            dlclose(library);
        library = dlopen(path, RTLD_NOW);
        if (!library)
            return 1;

        void (*work)(void) = (void (*)(void))dlsym(library, "work");

        printf("%p %s loaded\n", (void *)work, path);
        fflush(stdout);
        call(work);
    }
    return 0;
}
