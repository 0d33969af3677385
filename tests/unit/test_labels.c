#include "agent/target/container.h"
#include "agent/target/process_role.h"
#include "common/cgroup.h"
#include "tests/unit/unit.h"

#define ID "4f0c2a7be19d83650a1b2c3d4e5f60718293a4b5c6d7e8f90123456789abcdef"
#define UID "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"
#define SLICE_UID "0b1c2d3e_4f50_6172_8394_a5b6c7d8e9f0"
#define POD_SLICE \
    "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod" SLICE_UID ".slice"
#define USERS_OWN "/user.slice/user-1000.slice/user@1000.service"

static void test_each_runtimes_cgroups_give_their_container_and_pod(UNUSED void **state)
{
    static const struct {
        const char *cgroup, *id, *pod;
    } cases[] = {
        {"/system.slice/docker-" ID ".scope", ID, ""},
        {"/docker/" ID, ID, ""},
        {"/../docker/" ID "/workers", ID, ""},
        {"/machine.slice/libpod-" ID ".scope/container", ID, ""},
        {"/system.slice/shop.service/libpod-payload-" ID, ID, ""},
        {"/libpod_parent/libpod-" ID, ID, ""},
        {"/machine.slice/libpod-conmon-" ID ".scope", "", ""},
        {POD_SLICE "/cri-containerd-" ID ".scope", ID, UID},
        {POD_SLICE "/crio-" ID ".scope/container", ID, UID},
        {POD_SLICE "/crio-conmon-" ID ".scope", "", UID},
        {"/kubepods/besteffort/pod" UID "/" ID, ID, UID},
        {"/kubepods/pod" UID "/crio-" ID, ID, UID},
        {"/system.slice/containerd.service/kubepods-pod" SLICE_UID ".slice:cri-containerd:" ID, ID,
         UID},
        {"/system.slice/podman.service", "", ""},
        {"/jobs/" ID "0", "", ""},
    };
    struct container found;

    TABLE_EACH (each, cases) {
        assert_int_equal(container_parse(each->cgroup, &found), *each->id || *each->pod);
        assert_string_equal(found.id, each->id);
        assert_string_equal(found.pod_uid, each->pod);
    }
    container_parse(USERS_OWN "/user.slice/libpod-" ID ".scope", &found);
    assert_int_equal(found.owner, 1000);
}

static void test_a_unit_is_the_first_group_that_is_no_slice(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"/system.slice/nginx.service", "nginx.service"},
        {"/system.slice/system-postgresql.slice/postgresql@15-main.service/a",
         "postgresql@15-main.service"},
        {"/user.slice/user-1000.slice/session-3.scope", "session-3.scope"},
        {USERS_OWN "/app.slice/sync.service", "sync.service"},
        {USERS_OWN "/init.scope", "user@1000.service"},
        {"/system.slice/_cpu.service", "cpu.service"},
        {"/../../system.slice/a\\x2db.service", "a\\x2db.service"},
        {"/docker/" ID "/system.slice/inner.service", ""},
        {"/", ""},
    };

    TABLE_EACH (each, cases) {
        AUTO_FREE char *unit = cgroup_unit((*each)[0]);

        assert_string_equal(unit ?: "", (*each)[1]);
    }
}

static void test_the_main_path_is_systemds_in_both_versions(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"0::/a\n", "/a"},
        {"2:cpu:/b\n1:name=systemd:/a\n0::/c\n", "/a"},
        {"2:cpu:/b\n1:name=systemd:/\n0::/\n", "/b"},
        {"1:name=systemd:/\n0::/\n", "/"},
    };

    TABLE_EACH (each, cases) {
        AUTO_FREE char *path = cgroup_main_path((*each)[0]);

        assert_string_equal(path, (*each)[1]);
    }
}

static void test_nothing_of_a_title_is_kept_but_a_known_role(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"postgres: checkpointer ", "checkpointer"},
        {"postgres: 15/main: autovacuum worker payroll", "autovacuum worker"},
        {"postgres: walsender carol 10.0.0.7(5432) streaming 0/3", "walsender"},
        {"postgres: carol payroll 10.0.0.7(5432) SELECT", ""},
        {"postgres: logger payroll 10.0.0.7(5432) INSERT", ""},
        {"postgres: startup payroll [local] idle", ""},
        {"postgres: loggers payroll [local] idle", ""},
        {"nginx: master process /usr/sbin/nginx -g daemon on;", "master"},
        {"nginx: worker process is shutting down", "worker"},
        {"php-fpm: pool www", "worker"},
        {"sshd: carol@pts/0", ""},
    };

    TABLE_EACH (each, cases)
        assert_string_equal(role_in_title((*each)[0]) ?: "", (*each)[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_runtimes_cgroups_give_their_container_and_pod),
        cmocka_unit_test(test_a_unit_is_the_first_group_that_is_no_slice),
        cmocka_unit_test(test_the_main_path_is_systemds_in_both_versions),
        cmocka_unit_test(test_nothing_of_a_title_is_kept_but_a_known_role),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
