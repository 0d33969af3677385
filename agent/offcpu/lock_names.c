#include "agent/offcpu/lock_names.h"

#include "agent/broker/client.h"
#include "agent/offcpu/kernel_roles.h"
#include "agent/symbols/module_internal.h"
#include "agent/unwind/snapshot.h"
#include "common/hash.h"
#include "common/text.h"
#include "proto/label_set.h"

#include <inttypes.h>
#include <sys/syscall.h>

#define VARIABLES_KEPT 4096

static void forget_variables(struct lock_names *names)
{
    MAP_EACH (entry, &names->variables)
        free(entry->value);
    map_release(&names->variables);
}

void lock_names_release(struct lock_names *names)
{
    forget_variables(names);
    map_release(&names->kernel_roles);
}

static char *spell_variable(struct frame place)
{
    uint64_t start;
    const char *name = binary_variable(place.module->binary, place.address, &start);

    if (name && start == place.address)
        return text_copy(name);
    return text_format("%s+0x%" PRIx64, name ?: text_basename(place.module->path),
                       place.address - (name ? start : 0));
}

/* NULL unless it is in a file's data. */
static const char *name_variable(struct lock_names *names, struct address_space *space,
                                 uint64_t address)
{
    struct frame place;

    if (!address_space_find_data(space, address, &place))
        return NULL;

    uint64_t key = hash_after(place.module->serial, &place.address, sizeof(place.address));

    if (!map_get(&names->variables, key)) {
        if (names->variables.count >= VARIABLES_KEPT)
            forget_variables(names);
        map_put(&names->variables, key, spell_variable(place));
    }
    return map_get(&names->variables, key);
}

/* One on the thread's own stack is made for a single wait, and stands for no lock. */
static void describe_futex(struct lock_names *names, const struct thread *thread,
                           const struct waiting_stack *waiting, struct buffer *attributes)
{
    uint64_t address = waiting->argument;
    AUTO_FREE char *number = text_format("0x%" PRIx64, address);
    bool is_own = address - waiting->stack_pointer < 2 * KIB;

    label_set_add(attributes, ATTRIBUTE_FUTEX,
                  is_own ? "" : name_variable(names, thread->process->space, address) ?: number);
}

static void describe_file(const struct thread *thread, int fd, struct buffer *attributes)
{
    struct descriptor_request request = {thread->tid, fd};
    struct broker_reply reply = broker_ask(BROKER_CALL(REQUEST_NAME_LOCKED_FILE, &request));

    label_set_add(attributes, ATTRIBUTE_LOCKED_FILE, cursor_string(&reply.body));
}

uint64_t lock_names_describe(struct lock_names *names, const struct thread *thread,
                             const struct waiting_stack *waiting, struct buffer *attributes)
{
    unsigned roles = kernel_roles_of(&names->kernel_roles, waiting->stack).all;

    if (!waiting->stack_pointer)
        return 0;
    if (roles & KERNEL_FILE_LOCK || waiting->call == SYS_flock || waiting->call == SYS_fcntl)
        describe_file(thread, (int)waiting->argument, attributes);
    if (!(roles & KERNEL_FUTEX) && waiting->call != SYS_futex)
        return 0;
    describe_futex(names, thread, waiting, attributes);
    return waiting->argument;
}
