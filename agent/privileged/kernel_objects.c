/* perf events and BPF: the worker sets them up before it is sealed, and then must ask. */
#include "agent/privileged/kernel_symbolizer.h"
#include "agent/privileged/services.h"
#include "agent/privileged/task_iterator.h"
#include "probe/event/perf_syscall.h"

#include <bpf/bpf.h>
#include <errno.h>

#define MAP_VALUE_LIMIT 1024

int serve_share_map(struct broker_state *state, struct exchange *exchange)
{
    uint32_t map = cursor_u32(&exchange->request);

    if (map >= SHARED_MAPS)
        return EINVAL;
    descriptor_auto(&state->maps[map]);
    state->maps[map] = take_descriptor(&exchange->given_fd);
    state->grants.named_at_exec = state->maps[MAP_NAMED_AT_EXEC];
    return 0;
}

int serve_update_map(struct broker_state *state, struct exchange *exchange)
{
    uint8_t value[MAP_VALUE_LIMIT] = {0}; /* the kernel reads as much as the map holds */
    struct map_request request;

    MESSAGE_READ(&exchange->request, &request);

    size_t size = cursor_left(&exchange->request);

    if (request.map >= SHARED_MAPS || request.map == MAP_NAMED_AT_EXEC ||
        request.map == MAP_EXIT_SUMS || size > sizeof(value))
        return EINVAL;
    if (!size)
        return -bpf_map_delete_elem(state->maps[request.map], &request.key);
    if (request.map != MAP_WAIT_PERIOD && !grants_allow(&state->grants, (pid_t)request.key))
        return ESRCH;
    message_read(&exchange->request, value, size);
    return -bpf_map_update_elem(state->maps[request.map], &request.key, value, BPF_ANY);
}

/* An exit that ends between the reading of its sum and the deletion is missed. */
int serve_drain_exits(struct broker_state *state, struct exchange *exchange)
{
    AUTO(buffer) struct buffer keys = {0};
    uint8_t key[MAP_VALUE_LIMIT], value[MAP_VALUE_LIMIT];
    struct bpf_map_info info = {0};
    int map = state->maps[MAP_EXIT_SUMS];

    if (bpf_obj_get_info_by_fd(map, &info, &(uint32_t){sizeof(info)}) != 0 ||
        MAX(info.key_size, info.value_size) > MAP_VALUE_LIMIT)
        return EINVAL;
    for (size_t i = 0; i < info.max_entries && bpf_map_get_next_key(map, i ? key : NULL, key) == 0;
         i++)
        buffer_append(&keys, key, info.key_size);
    for (size_t at = 0; at < keys.size; at += info.key_size) {
        if (bpf_map_lookup_elem(map, keys.bytes + at, value) != 0)
            continue;
        bpf_map_delete_elem(map, keys.bytes + at);
        buffer_append(&exchange->reply, keys.bytes + at, info.key_size);
        buffer_append(&exchange->reply, value, info.value_size);
    }
    return 0;
}

int serve_allow_event(struct broker_state *state, struct exchange *exchange)
{
    struct perf_event_attr attr;

    MESSAGE_READ(&exchange->request, &attr);
    attr.sample_period = 0;
    intern_add(&state->events, &attr, sizeof(attr), NULL);
    return 0;
}

int serve_open_event(struct broker_state *state, struct exchange *exchange)
{
    struct event_request request;
    struct perf_event_attr at_any_rate;

    MESSAGE_READ(&exchange->request, &request);
    memcpy(&at_any_rate, &request.attr, sizeof(at_any_rate));
    at_any_rate.sample_period = 0;
    if (intern_find(&state->events, &at_any_rate, sizeof(at_any_rate)) == INTERN_NONE)
        return EPERM;
    if (!grants_allow(&state->grants, request.tid))
        return ESRCH;
    exchange->reply_fd = perf_open(&request.attr, request.tid, request.cpu, -1);
    return exchange->reply_fd < 0 ? errno : 0;
}

void release_kernel_objects(struct broker_state *state)
{
    TABLE_EACH (map, state->maps)
        descriptor_auto(map);
    state->grants.named_at_exec = -1;
    intern_release(&state->events);
}

int serve_name_kernel(struct broker_state *state, struct exchange *exchange)
{
    state->kernel_names = state->kernel_names ?: kernel_symbolizer_new();
    for (uint64_t address; MESSAGE_READ(&exchange->request, &address);) {
        struct kernel_symbol symbol = {0};

        kernel_symbolizer_find(state->kernel_names, address, &symbol);
        buffer_append_uleb(&exchange->reply, symbol.depth);
        buffer_printf(&exchange->reply, "%s%c%s%c", symbol.name ?: "", '\0', symbol.module ?: "",
                      '\0');
    }
    return 0;
}

int serve_task_stack(struct broker_state *state, struct exchange *exchange)
{
    pid_t tid = (pid_t)cursor_u32(&exchange->request);
    struct task_stack_result result;

    state->task_iterator = state->task_iterator ?: task_iterator_new();
    if (!task_iterator_works(state->task_iterator))
        return ENOTSUP;
    if (!grants_allow(&state->grants, tid) ||
        !task_iterator_read(state->task_iterator, tid, &result))
        return ESRCH;
    buffer_append(&exchange->reply, &result, sizeof(result));
    return 0;
}
