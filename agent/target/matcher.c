#include "agent/target/matcher.h"

#include "agent/target/container.h"
#include "agent/target/vmm.h"
#include "common/task.h"
#include "common/text.h"
#include "probe/platform/credentials.h"
#include "proto/label_set.h"

#include <limits.h>

bool matcher_fits_name(const struct matcher *matcher, const char *name)
{
    return matcher->kind == MATCH_NAME && text_matches(matcher->text, name);
}

static bool fits_path(const struct matcher *matcher, const char *path)
{
    return *path &&
           (matcher_fits_name(matcher, text_basename(path)) || matcher_fits_name(matcher, path));
}

/* The kernel's name has 15 characters at most, and programs change it, so the file counts too. */
static bool fits_program(const struct matcher *matcher, pid_t pid, const char *comm)
{
    if (matcher_fits_name(matcher, comm))
        return true;

    AUTO_FREE char *program = task_read_executable(pid);
    char arguments[PATH_MAX], name[PROCESS_NAME_SIZE];

    task_read_arguments(pid, arguments, sizeof(arguments));
    task_read_full_name(pid, comm, name);
    return (program && fits_path(matcher, program)) || fits_path(matcher, arguments) ||
           matcher_fits_name(matcher, name);
}

static bool fits_group(const struct matcher *matcher, pid_t pid, UNUSED const char *comm)
{
    AUTO_FREE char *membership = cgroup_read_membership(pid, pid);

    if (matcher->kind == MATCH_UNIT)
        return membership && unit_holds(matcher->text, membership);
    return membership && cgroup_holds(&matcher->cgroup, membership);
}

static bool fits_container(const struct matcher *matcher, pid_t pid, UNUSED const char *comm)
{
    AUTO_FREE char *membership = cgroup_read_membership(pid, pid);
    AUTO_FREE char *cgroup = membership ? cgroup_main_path(membership) : NULL;
    struct container container;

    if (!cgroup || !container_of(pid, cgroup, &container))
        return false;
    if (matcher->kind == MATCH_POD)
        return *container.pod && label_matches_pod(matcher->text, container.pod);
    return *container.id && label_matches_container(matcher->text, container.name, container.id);
}

static bool fits_user(const struct matcher *matcher, pid_t pid, UNUSED const char *comm)
{
    uid_t user;

    if (!task_read_user(pid, &user))
        return false;

    AUTO_FREE char *number = text_format("%u", user);

    return text_equal(matcher->text, number) ||
           text_matches(matcher->text, access_identify_often(user).name);
}

static bool fits_domain(const struct matcher *matcher, pid_t pid, UNUSED const char *comm)
{
    return vmm_read(pid, matcher->text, &(struct vmm){0});
}

#define SEE_GROUPS "see what is running where: systemd-cgls, or cat /proc/PID/cgroup"

static const struct {
    const char *option;
    bool (*fits)(const struct matcher *matcher, pid_t pid, const char *comm);
    const char *remedy;
} kinds[MATCHER_KINDS] = {
    [MATCH_NAME] = {"name", fits_program,
                    "a pattern must fit the whole name, as in 'redis*'; ps -e -o pid,comm lists "
                    "the names"},
    [MATCH_UNIT] = {"unit", fits_group, SEE_GROUPS},
    [MATCH_CGROUP] = {"cgroup", fits_group, SEE_GROUPS},
    [MATCH_CONTAINER] = {"container", fits_container,
                         "give a name or an ID as docker ps or podman ps shows it; reading the "
                         "names takes root"},
    [MATCH_POD] = {"pod", fits_container,
                   "give NAME or NAMESPACE/NAME as kubectl get pods -A shows them; reading the "
                   "names takes root"},
    [MATCH_USER] = {"user", fits_user,
                    "give a name from /etc/passwd or a number; ps -e -o uid,user,comm lists them"},
    [MATCH_DOMAIN] =
        {"domain", fits_domain,
         "on the host, and as root, give a name or a UUID as virsh list or qm list shows it"},
};

struct matcher matcher_of(enum matcher_kind kind, const char *text)
{
    struct matcher matcher = {.kind = kind, .text = text};

    if (kind == MATCH_CGROUP) {
        AUTO_FREE char *mounts = cgroup_read_mounts();

        matcher.cgroup = cgroup_parse(text, mounts ?: "");
    }
    return matcher;
}

void matcher_release(struct matcher *matcher)
{
    cgroup_release(&matcher->cgroup);
}

const char *matcher_option(enum matcher_kind kind)
{
    return kinds[kind].option;
}

const char *matcher_remedy(enum matcher_kind kind)
{
    return kinds[kind].remedy;
}

bool matcher_fits(const struct matcher *matcher, pid_t pid, const char *comm)
{
    return kinds[matcher->kind].fits(matcher, pid, comm);
}
