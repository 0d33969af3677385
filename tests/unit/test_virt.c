#include "common/cgroup.h"
#include "common/clock.h"
#include "common/text.h"
#include "host/guests/config_check.h"
#include "host/top/recent_batches.h"
#include "host/virt/channel_watch.h"
#include "host/virt/event_loop.h"
#include "host/virt/steal_account.h"
#include "host/virt/vcpu_throttling.h"
#include "tests/unit/unit.h"

#include <sys/eventfd.h>

#define PASSTHROUGH "<cpu mode='host-passthrough'/>"
#define PMU(state) "<features><pmu state='" state "'/></features>"
#define ARM "<os><type arch='aarch64'>hvm</type></os>"
#define DEVICE(xml) "<devices>" xml "</devices>"
#define CHANNEL DEVICE(CHANNEL_XML)
#define PORT(type, attributes)                                                                \
    DEVICE("<channel type='" type "'><target type='virtio' name='org.virtprof.0' " attributes \
           "/></channel>")
#define KVM(xml) "<domain type='kvm'>" xml "</domain>"
#define TCG(xml) "<domain type='qemu'>" xml "</domain>"

static struct domain_hardware parsed(const char *xml)
{
    struct domain_hardware hardware;

    assert_true(domain_xml_parse(xml, strlen(xml), &hardware));
    return hardware;
}

static void assert_lacks(config_problem_list *problems, const char *expected, const char *subject)
{
    AUTO(buffer) struct buffer keys = {0};

    ARRAY_EACH (problem, problems)
        buffer_printf(&keys, "%s%s", keys.size ? " " : "", (*problem)->key);
    ARRAY_RELEASE(problems);
    if (!text_equal(buffer_text(&keys), expected))
        fail_msg("%s lacks \"%s\", not \"%s\"", subject, buffer_text(&keys), expected);
}

static void test_each_config_problem_of_a_domain_is_found_by_itself(UNUSED void **state)
{
    static const struct {
        const char *problems, *now, *next;
        enum agent_status agent_status;
    } cases[] = {
        {.problems = "", KVM(PASSTHROUGH CHANNEL)},
        {.problems = "", KVM("<cpu mode='maximum'/>" CHANNEL)},
        {.problems = "", KVM("<cpu mode='host-model'/>" PMU("on") CHANNEL)},
        {.problems = "", TCG(ARM CHANNEL)},
        {.problems = "channel", KVM(PASSTHROUGH)},
        {.problems = "channel", KVM(PASSTHROUGH "<title>org.virtprof.0</title><!--" CHANNEL "-->")},
        {.problems = "channel-type", KVM(PASSTHROUGH PORT("pty", ""))},
        {.problems = "cpu-mode", KVM(CHANNEL)},
        {.problems = "cpu-mode", KVM("<cpu mode='host-model'/>" CHANNEL)},
        {.problems = "pmu-off", KVM(PASSTHROUGH PMU("off") CHANNEL)},
        {.problems = "pmu-off", KVM(ARM PMU("off") CHANNEL)},
        {.problems = "channel emulated pmu-off cpu-mode", TCG(PMU("off"))},

        {.problems = "restart", KVM(PASSTHROUGH), KVM(PASSTHROUGH CHANNEL)},
        {.problems = "channel restart", KVM(""), KVM(PASSTHROUGH)},
        {.problems = "channel-not-kept", KVM(PASSTHROUGH CHANNEL), KVM(PASSTHROUGH)},

        {"agent", KVM(PASSTHROUGH PORT("unix", "state='disconnected'")), NULL, AGENT_STATUS_ABSENT},
        {"", KVM(PASSTHROUGH PORT("unix", "state='disconnected'")), NULL, AGENT_STATUS_CONNECTED},
        {"", KVM(PASSTHROUGH), NULL, AGENT_STATUS_ELSEWHERE},
        {"cpu-mode", KVM(PORT("pty", "")), NULL, AGENT_STATUS_ELSEWHERE},
        {"agent", KVM(PASSTHROUGH CHANNEL), NULL, AGENT_STATUS_ABSENT},
        {"unheard", KVM(PASSTHROUGH PORT("unix", "state='connected'")), NULL, AGENT_STATUS_ABSENT},
        {"", KVM(PASSTHROUGH PORT("unix", "state='connected'")), NULL, AGENT_STATUS_NO_COLLECTOR},
    };

    TABLE_EACH (each, cases) {
        struct domain_facts facts = {
            .is_active = true, .now = parsed(each->now), .next = parsed(each->next ?: each->now)};
        config_problem_list problems = {0};

        config_check_domain(&facts, each->agent_status, &problems);
        assert_lacks(&problems, each->problems, each->now);
    }
}

static void
test_a_model_without_a_pmu_is_told_to_ask_for_one_and_on_amd_may_have_it(UNUSED void **state)
{
    for (int is_on_amd = 0; is_on_amd <= 1; is_on_amd++) {
        struct domain_facts facts = {
            .is_on_amd = is_on_amd, .now = parsed(KVM(CHANNEL)), .next = parsed(KVM(CHANNEL))};
        AUTO(array) config_problem_list problems = {0};

        config_check_domain(&facts, AGENT_STATUS_NO_COLLECTOR, &problems);
        assert_string_equal(problems.items[0]->xml, "<pmu state='on'/>");
        assert_int_equal(text_starts_with(problems.items[0]->problem, "it may have"), is_on_amd);
    }
}

static void test_an_openstack_instance_has_its_tenants_names(UNUSED void **state)
{
#define NOVA(version)                                                                          \
    KVM("<metadata><n:instance xmlns:n='http://openstack.org/xmlns/libvirt/nova/" version "'>" \
        "<n:name>shop</n:name><n:flavor name='m1.small'/><n:owner><n:user>carol</n:user>"      \
        "<n:project uuid='7'>retail</n:project></n:owner></n:instance></metadata>")
    struct domain_hardware old = parsed(NOVA("1.0")), new = parsed(NOVA("1.1"));

    assert_string_equal(old.openstack.name, "shop");
    assert_string_equal(new.openstack.project, "retail");
    assert_string_equal(new.openstack.flavor, "m1.small");
}

static void test_a_host_is_told_only_what_would_help(UNUSED void **state)
{
    static const struct {
        struct host_facts host;
        const char *problems;
    } cases[] = {
        {{.is_guest = true}, ""},
        {{.has_kvm_pmu_off = true}, "host-kvm"},
        {{.has_kvm_pmu_off = true, .is_hybrid = true}, "host-hybrid"},
        {{.has_no_pmu = true}, "host-pmu"},
        {{.has_no_pmu = true, .is_guest = true, .has_kvm_pmu_off = true}, "host-pmu"},
    };

    TABLE_EACH (each, cases) {
        config_problem_list problems = {0};

        config_check_host(&each->host, &problems);
        assert_lacks(&problems, each->problems, "the host");
    }
}

static void test_what_is_no_domain_is_refused(UNUSED void **state)
{
    static const char *const texts[] = {"", "<domain>", "<network/>", "\xff\xfe"};
    struct domain_hardware hardware;

    TABLE_EACH (text, texts)
        assert_false(domain_xml_parse(*text, strlen(*text), &hardware));
    assert_int_equal(parsed(KVM(DEVICE("<vsock><cid address='1e99'/></vsock>"))).vsock_cid, 0);
}

static void test_quotas_are_looked_for_from_the_vcpu_up_to_its_domain(UNUSED void **state)
{
    static const struct {
        const char *membership, *outermost;
        uint32_t count;
    } cases[] = {
        {"0::/machine.slice/machine-qemu\\x2d1\\x2dweb.scope/libvirt/vcpu0\n",
         "/sys/fs/cgroup/machine.slice/machine-qemu\\x2d1\\x2dweb.scope", 3},
        {"5:cpuset:/other\n4:cpu,cpuacct:/machine/qemu-1-web.libvirt-qemu/vcpu0\n0::/\n",
         "/sys/fs/cgroup/cpu/machine/qemu-1-web.libvirt-qemu", 2},
        {"0::/user.slice/session-1.scope\n", "/sys/fs/cgroup/user.slice/session-1.scope", 1},
        {"nonsense\n:\n", NULL, 0},
    };

    TABLE_EACH (each, cases) {
        AUTO(intern) struct intern folders = {0};

        quota_find_groups(each->membership,
                          "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
                          "2 1 0:2 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n",
                          &folders);
        assert_int_equal(folders.count, each->count);
        if (each->count)
            assert_string_equal(intern_key(&folders, each->count - 1), each->outermost);
    }
    assert_int_equal(cgroup_parse_throttled("nr_throttled 4\nthrottled_usec 7\n"), 7 * MICROSECOND);
    assert_int_equal(cgroup_parse_throttled("nr_throttled 4\nthrottled_time 7\n"), 7);
    assert_int_equal(cgroup_parse_throttled("usage_usec 7\n"), 0);
}

static const struct host_process web = {.name = "qemu", .domain = "web"},
                                 batch = {.name = "qemu", .domain = "batch"},
                                 compiler = {.name = "cc1"}, other_compiler = {.name = "cc1"};

/* Slices end with one that has no process. */
static void assert_neighbours(struct slice *slices, uint64_t throttled, const char *expected)
{
    AUTO(steal_account) struct steal_account account = {0};
    AUTO(buffer) struct buffer text = {0};
    slice_list list = {.items = slices};

    while (slices[list.count].process)
        list.count++;
    account_add_slices(&account, &list, &web, throttled);
    account_settle(&account);
    ARRAY_EACH (neighbour, &account.neighbours) {
        buffer_printf(&text, "%s took %d on", neighbour->name, (int)neighbour->taken);
        for (size_t i = 0; i < neighbour->cpu_count; i++)
            buffer_printf(&text, " %u", neighbour->cpus[i]);
        buffer_printf(&text, ";");
    }
    assert_string_equal(buffer_text(&text), expected);
}

/* In these, a turn is a process, a CPU, whether it is a vCPU, its run time and its delay. */
#define SLICES(...) ((struct slice[]){__VA_ARGS__, {0}})

static void test_only_those_on_a_cpu_where_a_vcpu_waited_are_neighbours(UNUSED void **state)
{
    assert_neighbours(SLICES({&compiler, 0, false, 1000, 0}, {&web, 1, true, 500, 500},
                             {&batch, 1, true, 500, 500}, {&web, 2, true, 100, 0},
                             {&other_compiler, 2, false, 900, 0}),
                      0, "batch took 500 on 1;");
}

static void test_a_wait_is_shared_out_by_run_time(UNUSED void **state)
{
    assert_neighbours(SLICES({&web, 0, true, 100, 400}, {&batch, 0, true, 200, 0},
                             {&compiler, 0, false, 600, 0}, {&other_compiler, 3, false, 900, 0},
                             {&web, 3, true, 100, 450}),
                      0, "cc1 took 750 on 0 3;batch took 100 on 0;");
}

static void test_none_is_blamed_for_more_than_it_ran(UNUSED void **state)
{
    assert_neighbours(
        SLICES({&web, 0, true, 100, 900}, {&batch, 0, true, 90, 0}, {&compiler, 0, false, 10, 0}),
        0, "batch took 90 on 0;");
}

static void test_none_is_blamed_for_what_a_quota_took(UNUSED void **state)
{
    assert_neighbours(SLICES({&web, 0, true, 250, 750}, {&batch, 0, true, 750, 0}), 750, "");
}

static void test_a_vhost_worker_is_blamed_as_its_domain(UNUSED void **state)
{
    struct host_process qemu = {.pid = 4711, .domain = "batch"},
                        worker = {.name = "vhost-4711", .employer = 4711};
    struct host_threads threads = {0};

    map_put(&threads.processes, 4711, &qemu);
    map_put(&threads.processes, 4720, &worker);
    host_threads_name_workers(&threads);
    map_release(&threads.processes);
    assert_neighbours(SLICES({&web, 0, true, 500, 500}, {&worker, 0, false, 500, 0}), 0,
                      "batch took 500 on 0;");
}

static void test_vcpus_on_one_cpu_are_each_others_neighbours(UNUSED void **state)
{
    assert_neighbours(SLICES({&web, 0, true, 500, 500}, {&web, 0, true, 500, 500}), 0,
                      "another thread of web took 1000 on 0;");
}

struct cid_story {
    virDomainPtr domain;
    struct buffer heard;
    int stop_fd;
};

/* The test driver sends its events on the thread that caused them, so this is where to act. */
static void hear_cid(void *context, uint32_t cid, const char *domain)
{
    struct cid_story *story = context;

    buffer_printf(&story->heard, "%u is %s;", cid, domain ?: "free");
    if (domain)
        virDomainDestroy(story->domain);
    else
        eventfd_write(story->stop_fd, 1);
}

static void test_a_cid_is_a_domains_for_as_long_as_it_runs(UNUSED void **state)
{
    static const char xml[] =
        "<domain type='test'><name>web</name><memory>8192</memory><os><type>hvm</type></os>"
        "<devices><vsock model='virtio'><cid auto='no' address='7'/></vsock></devices></domain>";
    struct error error;

    virt_loop_install();

    AUTO(virt_connection) virConnectPtr host = virt_connect("test:///default", VIRT_WRITE, &error);
    AUTO(virt_domain) virDomainPtr domain = virDomainCreateXML(host, xml, 0);
    AUTO_CLOSE int stop_fd = eventfd(0, EFD_CLOEXEC);
    struct cid_story story = {.domain = domain, .stop_fd = stop_fd};

    assert_non_null(domain);
    channel_watch_run("test:///default", &(struct channel_watch_sink){NULL, hear_cid, &story},
                      stop_fd);
    assert_string_equal(buffer_text(&story.heard), "7 is web;7 is free;");
    buffer_release(&story.heard);
}

static void add_to_window(void *window, const Virtprof__Batch *made)
{
    struct error error;

    assert_true(recent_batches_add(window, made, &error));
}

static void test_top_shows_every_domain_after_a_long_pause(UNUSED void **state)
{
    AUTO(recent_batches) struct recent_batches *window = recent_batches_new(HOUR);
    struct steal_account account = {.start = DAY, .duration = DAY, .run = HOUR};
    char *names[] = {"web", "batch"};

    TABLE_EACH (name, names)
        account_write_batch(&account, *name, &(struct openstack_instance){0}, 1, add_to_window,
                            window);

    AUTO(profile) struct profile *profile = recent_batches_profile(window, NULL, false);

    assert_int_equal(profile->guests.count, LENGTH(names));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_config_problem_of_a_domain_is_found_by_itself),
        cmocka_unit_test(test_a_model_without_a_pmu_is_told_to_ask_for_one_and_on_amd_may_have_it),
        cmocka_unit_test(test_an_openstack_instance_has_its_tenants_names),
        cmocka_unit_test(test_a_vhost_worker_is_blamed_as_its_domain),
        cmocka_unit_test(test_a_host_is_told_only_what_would_help),
        cmocka_unit_test(test_what_is_no_domain_is_refused),
        cmocka_unit_test(test_quotas_are_looked_for_from_the_vcpu_up_to_its_domain),
        cmocka_unit_test(test_only_those_on_a_cpu_where_a_vcpu_waited_are_neighbours),
        cmocka_unit_test(test_a_wait_is_shared_out_by_run_time),
        cmocka_unit_test(test_none_is_blamed_for_more_than_it_ran),
        cmocka_unit_test(test_none_is_blamed_for_what_a_quota_took),
        cmocka_unit_test(test_vcpus_on_one_cpu_are_each_others_neighbours),
        cmocka_unit_test(test_a_cid_is_a_domains_for_as_long_as_it_runs),
        cmocka_unit_test(test_top_shows_every_domain_after_a_long_pause),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
