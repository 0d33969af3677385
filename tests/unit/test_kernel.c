/* The agent's small BPF programs, against this machine's kernel. */
#include "agent/bpf/proc_notify.h"
#include "agent/bpf/sample_filter.h"
#include "agent/privileged/kallsyms.h"
#include "agent/privileged/kernel_symbolizer.h"
#include "common/file.h"
#include "common/text.h"
#include "tests/unit/unit.h"

#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void run_true(void)
{
    pid_t child;

    assert_int_equal(posix_spawnp(&child, "true", NULL, NULL, (char *[]){"true", NULL}, environ),
                     0);
    assert_int_equal(waitpid(child, NULL, 0), child);
}

static void test_the_agent_is_woken_after_a_storm_of_execs_and_at_a_new_name(UNUSED void **state)
{
    struct proc_notify *proc_notify = proc_notify_new();

    if (!proc_notify)
        skip();
    for (int storm = 200; storm > 0; storm /= 100) { /* the first overfills its ring */
        proc_notify_consume(proc_notify);
        for (int i = 0; i < storm; i++)
            run_true();
        assert_int_equal(poll(&(struct pollfd){proc_notify_fd(proc_notify), POLLIN, 0}, 1, 0), 1);
        assert_true(proc_notify_consume(proc_notify));
    }
    prctl(PR_SET_NAME, "renamed");
    assert_true(proc_notify_consume(proc_notify));
    proc_notify_free(proc_notify);
}

static bool may_read_user(const char *release, const char *version)
{
    struct utsname kernel = {0};

    snprintf(kernel.release, sizeof(kernel.release), "%s", release);
    snprintf(kernel.version, sizeof(kernel.version), "#1 SMP %s", version);
    return filter_may_read_user(&kernel);
}

static void test_kernels_that_could_hang_read_no_user_memory(UNUSED void **state)
{
    assert_false(may_read_user("5.14.0-362.8.1.el9_3.x86_64", ""));
    assert_false(may_read_user("6.1.29-47.49.amzn2023.x86_64", ""));
    assert_false(may_read_user("6.2.0-39-generic", ""));
    assert_false(may_read_user("6.1.0-9-amd64", "Debian 6.1.27-1 (2023-05-08)"));
    assert_false(may_read_user("", ""));
    assert_true(may_read_user("6.1.0-10-amd64", "Debian 6.1.37-1 (2023-07-03)"));
    assert_false(may_read_user("5.19.0-46-generic", ""));
    assert_true(may_read_user("5.15.0-105-generic", ""));
    assert_true(may_read_user("6.4", ""));
    assert_true(may_read_user("7.0.1", ""));
}

static uint64_t address_of(const char *function)
{
    AUTO_FREE char *symbols = file_read_text(64 * MIB, "/proc/kallsyms");
    AUTO_FREE char *ending = text_format(" T %s\n", function);
    const char *found = symbols ? strstr(symbols, ending) : NULL;

    return found ? strtoull(found - 2 * sizeof(uint64_t), NULL, 16) : 0;
}

/* Downwards, so that each function is first met at its end, with its neighbour already known. */
static void test_remembered_names_agree_with_kallsyms(UNUSED void **state)
{
    uint64_t start = address_of("vfs_read");
    struct kernel_symbol symbol = {.name = ""};

    if (!start)
        skip();

    AUTO(kernel_symbolizer) struct kernel_symbolizer *names = kernel_symbolizer_new();
    AUTO(kallsyms) struct kallsyms *table = kallsyms_new("/proc/kallsyms");

    for (uint64_t address = start + 16 * KIB; address >= start; address -= 4) {
        struct kernel_symbol listed;

        assert_true(kernel_symbolizer_find(names, address, &symbol));
        assert_true(kallsyms_find(table, address, &listed));
        if (!text_starts_with(symbol.name, "__pfx_")) /* padding, which the table leaves out */
            assert_int_equal(symbol.depth, listed.depth);
    }
    assert_string_equal(symbol.name, "vfs_read");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_agent_is_woken_after_a_storm_of_execs_and_at_a_new_name),
        cmocka_unit_test(test_kernels_that_could_hang_read_no_user_memory),
        cmocka_unit_test(test_remembered_names_agree_with_kallsyms),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
