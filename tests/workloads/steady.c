/* steady ROUNDS: for each line of input, does the same work and answers with its CPU seconds. */
#include "spin.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    while (argc > 1 && getchar() != EOF) {
        double began = cpu_seconds();

        spin(strtoull(argv[1], NULL, 10));
        printf("%f\n", cpu_seconds() - began);
        fflush(stdout);
    }
    return 0;
}
