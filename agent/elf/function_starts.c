/*
 * A function can begin where the instruction before it does not lead on. It does if something calls
 * it, and otherwise unless a jump within one function passes that place.
 */
#include "agent/elf/function_starts.h"

#include "agent/elf/instruction.h"

#define PIECE_SIZE (512 * KIB) /* is read at a time */
#define LONGEST_JUMP (8 * KIB) /* without a condition; a longer one is taken for a tail call */
#define FUNCTION_ALIGNMENT 16

struct candidate {
    uint64_t start;
    bool is_called;
    int32_t jumps; /* at first, how many more jumps pass it than the one before */
};

struct jump {
    uint64_t from, to;
    bool is_branch;
};

struct sweep {
    ARRAY(struct candidate) candidates;
    ARRAY(struct jump) jumps;
    ARRAY(uint64_t) calls;
};

static void sweep_auto(struct sweep *sweep)
{
    ARRAY_RELEASE(&sweep->candidates);
    ARRAY_RELEASE(&sweep->jumps);
    ARRAY_RELEASE(&sweep->calls);
}

static void read_code(struct sweep *sweep, struct cursor code, uint64_t start)
{
    bool is_reached = false, is_after_call = false;

    while (cursor_left(&code)) {
        uint64_t address = start + code.at;
        struct cursor ahead = code;
        struct instruction instruction = {.flow = FLOW_STOP};

        /* mold pads with zeros. */
        if ((is_reached && !is_after_call) || cursor_number(&ahead, CODE_ALIGNMENT))
            instruction = instruction_decode(code, address);
        cursor_take(&code, MAX(instruction.size, CODE_ALIGNMENT));
        if (instruction.is_padding || instruction.flow == FLOW_STOP) {
            /* After a call, padding shows that it does not return, or that a loop comes next. */
            is_reached &= instruction.is_padding && !is_after_call;
            continue;
        }
        if (!is_reached)
            ARRAY_PUSH(&sweep->candidates, (struct candidate){.start = address});
        if (instruction.flow == FLOW_CALL && instruction.target)
            ARRAY_PUSH(&sweep->calls, instruction.target);
        if (instruction.flow == FLOW_BRANCH || instruction.flow == FLOW_JUMP)
            ARRAY_PUSH(&sweep->jumps,
                       (struct jump){address, instruction.target, instruction.flow == FLOW_BRANCH});
        is_after_call = instruction.flow == FLOW_CALL;
        is_reached =
            instruction.flow == FLOW_NEXT || instruction.flow == FLOW_BRANCH || is_after_call;
    }
}

/* A function may also follow a call that does not return, with nothing between. */
static void add_calls(struct sweep *sweep, struct range piece)
{
    size_t kept = 0;

    ARRAY_EACH (target, &sweep->calls)
        if (range_holds(piece, *target))
            ARRAY_PUSH(&sweep->candidates, (struct candidate){*target, .is_called = true});
    ARRAY_SORT(&sweep->candidates, compare_starts);
    ARRAY_EACH (candidate, &sweep->candidates) {
        if (kept && sweep->candidates.items[kept - 1].start == candidate->start)
            sweep->candidates.items[kept - 1].is_called |= candidate->is_called;
        else
            sweep->candidates.items[kept++] = *candidate;
    }
    sweep->candidates.count = kept;
}

static bool is_tail_call(const struct sweep *sweep, struct jump jump, size_t passed)
{
    size_t at = COUNT_STARTED_BY(&sweep->candidates, jump.to);
    bool is_to_candidate = at && sweep->candidates.items[at - 1].start == jump.to;

    return !jump.is_branch &&
           (MAX(jump.from, jump.to) - MIN(jump.from, jump.to) > LONGEST_JUMP ||
            (is_to_candidate && jump.to % FUNCTION_ALIGNMENT == 0 && passed > 1));
}

static void count_jumps(struct sweep *sweep, struct range piece)
{
    struct candidate *candidates = sweep->candidates.items;
    size_t count = sweep->candidates.count;
    AUTO_FREE uint32_t *called_before = allocate(count + 1, sizeof(*called_before));

    for (size_t i = 0; i < count; i++)
        called_before[i + 1] = called_before[i] + candidates[i].is_called;
    ARRAY_EACH (jump, &sweep->jumps) {
        size_t first = COUNT_STARTED_BY(&sweep->candidates, MIN(jump->from, jump->to));
        size_t end = COUNT_STARTED_BY(&sweep->candidates, MAX(jump->from, jump->to));

        if (first == end || !range_holds(piece, jump->to) ||
            called_before[first] != called_before[end] || is_tail_call(sweep, *jump, end - first))
            continue;
        candidates[first].jumps++;
        if (end < count)
            candidates[end].jumps--;
    }
}

static void read_piece(struct function_starts *known, struct elf_file *file,
                       const GElf_Phdr *segment, struct range piece)
{
    size_t size = piece.end - piece.start;
    AUTO_FREE uint8_t *bytes = allocate(size, 1);
    AUTO(sweep) struct sweep sweep = {0};
    int32_t passing = 0;

    if (image_read(file->image, segment->p_offset + (piece.start - segment->p_vaddr), bytes, size))
        read_code(&sweep, cursor_over(bytes, size), piece.start);
    add_calls(&sweep, piece);
    count_jumps(&sweep, piece);
    ARRAY_EACH (candidate, &sweep.candidates)
        if ((passing += candidate->jumps) == 0)
            ARRAY_PUSH(&known->starts, candidate->start);
    ARRAY_PUSH(&known->read, piece);
    ARRAY_SORT(&known->starts, compare_starts);
    ARRAY_SORT(&known->read, compare_starts);
}

static void narrow(struct range *range, uint64_t start, uint64_t size)
{
    range->start = MAX(range->start, start);
    range->end = MIN(range->end, start + size);
}

uint64_t function_starts_find(struct function_starts *known, struct elf_file *file,
                              struct range gap, uint64_t address)
{
    const GElf_Phdr *segment = elf_file_segment_at(file, address);
    size_t pieces = COUNT_STARTED_BY(&known->read, address);

    if (!segment || !elf_file_is_native(file))
        return address;
    narrow(&gap, segment->p_vaddr, segment->p_filesz);
    ARRAY_EACH (section, &file->sections)
        if (section->header.sh_flags & SHF_EXECINSTR &&
            address - section->header.sh_addr < section->header.sh_size)
            narrow(&gap, section->header.sh_addr, section->header.sh_size);
    if (!range_holds(gap, address))
        return address;
    narrow(&gap, address - (address - gap.start) % PIECE_SIZE, PIECE_SIZE);
    if (range_holds(gap, address) &&
        (!pieces || !range_holds(known->read.items[pieces - 1], address)))
        read_piece(known, file, segment, gap);

    size_t started = COUNT_STARTED_BY(&known->starts, address);

    return started && known->starts.items[started - 1] >= gap.start
               ? known->starts.items[started - 1]
               : address;
}

size_t function_starts_memory(const struct function_starts *known)
{
    return known->starts.capacity * sizeof(uint64_t) + known->read.capacity * sizeof(struct range);
}

void function_starts_release(struct function_starts *known)
{
    ARRAY_RELEASE(&known->read);
    ARRAY_RELEASE(&known->starts);
}
