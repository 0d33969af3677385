/*
 * steady RATE: for each line of input, watches the clock for a tenth of a second. It answers with
 * the seconds for which it was typically stopped, by something that stops it RATE times a second.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define WATCH 100000000
#define SHORTEST_STOP 1000

static long stops[WATCH / SHORTEST_STOP + 1];

static long now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static int longest_first(const void *one, const void *other)
{
    return (*(const long *)one < *(const long *)other) -
           (*(const long *)one > *(const long *)other);
}

int main(int argc, char **argv)
{
    while (argc > 1 && getchar() != EOF) {
        size_t count = 0, middle = strtoul(argv[1], NULL, 10) / 10 / 2;

        for (long last = now(), end = last + WATCH, next; last < end; last = next)
            if ((next = now()) - last >= SHORTEST_STOP)
                stops[count++] = next - last;
        qsort(stops, count, sizeof(*stops), longest_first);
        printf("%.9f\n", middle < count ? (double)stops[middle] / 1e9 : 0);
        fflush(stdout);
    }
    return 0;
}
