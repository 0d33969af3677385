#include "agent/runtime/process_runtimes.h"
#include "common/clock.h"
#include "tests/replay/runtime_trace.h"

static void name_address(struct runtime_process *process, uint64_t address, FILE *out)
{
    struct frame_state state = {.registers.known = REGISTER_BIT(REGISTER_IP)};
    struct runtime_step step = {&state, .is_generated = true, .time = clock_monotonic()};

    state.registers.values[REGISTER_IP] = address;
    process->runtime->step(process, &step);
    fprintf(out, "%s\n",
            step.count ? frame_describe(
                             source_frames_frame(process->sources, step.sources[step.count - 1]))
                             .name
                       : "");
}

bool runtime_name_code(pid_t pid, UNUSED pid_t tid, FILE *out)
{
    AUTO(module_cache) struct module_cache *modules = module_cache_new();
    AUTO(address_space) struct address_space *space = address_space_new(modules, pid);
    struct runtime_host host = {.modules = modules};
    struct process_runtimes owner = {&host, space, .pid = pid};
    bool is_found = false;

    address_space_load(space);
    process_runtimes_refresh(&owner, 0);
    TABLE_EACH (found, owner.found) {
        if (!found_runtime_is_attached(*found) || !(*found)->process.runtime->step)
            continue;
        is_found = true;
        for (char line[32]; fgets(line, sizeof(line), stdin); process_runtimes_trim(&owner))
            name_address(&(*found)->process, strtoull(line, NULL, 16), out);
    }
    process_runtimes_release(&owner);
    runtime_host_release(&host);
    return is_found;
}
