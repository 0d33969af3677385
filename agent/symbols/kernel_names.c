#include "agent/symbols/kernel_names.h"

#include "agent/broker/client.h"

void kernel_names_announce(struct kernel_names *names, uint64_t address)
{
    intern_add(&names->addresses, &address, sizeof(address), NULL);
}

static struct kernel_name read_answer(struct cursor *answers)
{
    uint64_t depth = cursor_uleb(answers);
    const char *function = cursor_string(answers), *module = cursor_string(answers);

    return (struct kernel_name){*function ? function : NULL, *module ? module : NULL, depth};
}

static void ask_for_the_rest(struct kernel_names *names)
{
    AUTO(buffer) struct buffer addresses = {0};

    for (size_t i = names->answer_offsets.count; i < names->addresses.count; i++)
        buffer_append(&addresses, intern_key(&names->addresses, i), sizeof(uint64_t));

    struct broker_call call = {REQUEST_NAME_KERNEL, addresses.bytes, .size = addresses.size};
    struct cursor answers = broker_ask(call).body;

    while (names->answer_offsets.count < names->addresses.count) {
        ARRAY_PUSH(&names->answer_offsets, names->answers.size + answers.at);
        read_answer(&answers);
    }
    buffer_append(&names->answers, answers.bytes, answers.size);
}

struct kernel_name kernel_names_find(struct kernel_names *names, uint64_t address)
{
    uint32_t number = intern_add(&names->addresses, &address, sizeof(address), NULL);

    if (number >= names->answer_offsets.count)
        ask_for_the_rest(names);

    struct cursor answers = cursor_over(names->answers.bytes, names->answers.size);

    cursor_seek(&answers, names->answer_offsets.items[number]);
    return read_answer(&answers);
}

void kernel_names_release(struct kernel_names *names)
{
    intern_release(&names->addresses);
    ARRAY_RELEASE(&names->answer_offsets);
    buffer_release(&names->answers);
}
