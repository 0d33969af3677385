/* A 32-bit x86 program, which needs no 32-bit libc: _start, main, outer, plain and leaf. */

void leaf(void)
{
    for (volatile int i = 0; i < 100000000; i++)
        continue;
}

void plain(void)
{
    leaf();
}

void outer(void)
{
    plain();
}

int main(void)
{
    outer();
    return 0;
}

void _start(void) /* NOLINT(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
{
#if defined(__i386__)
    __asm__ volatile("int $0x80" : : "a"(1), "b"(main())); /* exit */
#endif
}
