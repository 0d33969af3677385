#include "agent/symbols/jit_code_check.h"

#include "common/hash.h"

#define PIECE_SIZE 64
#define INTACT_LIMIT 16384

void jit_code_check_forget(struct jit_code_check *check)
{
    map_release(&check->intact);
}

void jit_code_check_release(struct jit_code_check *check)
{
    jit_code_check_forget(check);
    if (check->has_tried_memory)
        descriptor_auto(&check->memory.fd);
    check->has_tried_memory = false;
}

/* A JIT patches the targets of calls and the addresses of objects, but leaves the rest. */
static bool differ_mostly(const uint8_t *one, const uint8_t *other, size_t size)
{
    size_t different = 0;

    for (size_t i = 0; i < size; i++)
        different += one[i] != other[i];
    return different > size / 2;
}

bool jit_code_is_replaced(struct jit_code_check *check, const struct process_view *process,
                          const struct jit_reader *reader, const struct jit_function *function,
                          uint64_t address, uint64_t depth)
{
    uint64_t code_size = function->code.end - function->code.start;
    size_t size = MIN(code_size, PIECE_SIZE);
    uint64_t start = MIN(depth - depth % PIECE_SIZE, code_size - size);
    uint64_t piece[] = {address - depth + start, function->code_offset + start};
    uint64_t key = hash_bytes(piece, sizeof(piece));
    uint8_t running[PIECE_SIZE], recorded[PIECE_SIZE];

    if (!function->code_offset || !process->pid || map_get(&check->intact, key))
        return false;
    if (!check->has_tried_memory)
        process_memory_open(&check->memory, process->pid, process->tid);
    check->has_tried_memory = true;
    if (target_file_read(&reader->file, recorded, size, piece[1]) == (ssize_t)size &&
        process_memory_read(&check->memory, piece[0], running, size) == size &&
        differ_mostly(running, recorded, size))
        return true;
    if (check->intact.count >= INTACT_LIMIT)
        jit_code_check_forget(check);
    map_put(&check->intact, key, check);
    return false;
}
