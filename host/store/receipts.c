#include "host/store/receipts.h"

#include <endian.h>

void receipts_append(struct row *thinned, const struct row *batch)
{
    uint64_t receipt[] = {htole64(batch->fingerprint), htole64(batch->digest)};

    buffer_append(&thinned->receipts, receipt, RECEIPT_SIZE);
    thinned->number = batch->number;
    thinned->fingerprint = batch->fingerprint;
    thinned->digest = batch->digest;
}

void receipts_add(receipt_list *list, struct store_receipt stored, struct cursor packed,
                  uint64_t first, uint64_t last)
{
    size_t count = MAX(packed.size / RECEIPT_SIZE, 1);

    for (size_t i = 0; i < count; i++) {
        struct store_receipt receipt = stored;

        receipt.number -= count - 1 - i;
        if (packed.size) {
            receipt.fingerprint = cursor_u64(&packed);
            receipt.digest = cursor_u64(&packed);
        }
        if (receipt.number >= first && receipt.number <= last)
            ARRAY_PUSH(list, receipt);
    }
}

static bool has_digest(const struct row *row, const struct store_receipt *stored)
{
    struct cursor packed = cursor_over(row->receipts.bytes, row->receipts.size);

    if (!packed.size)
        return row_has_digest(row, stored->digest);
    cursor_seek(&packed,
                (stored->number - row_first_number(row)) * RECEIPT_SIZE + sizeof(uint64_t));
    return cursor_u64(&packed) == stored->digest;
}

enum row_outcome receipts_judge(const receipt_list *stored, const struct row *row)
{
    ARRAY_EACH (receipt, stored)
        if (!has_digest(row, receipt))
            return ROW_CLASHED;
    return stored->count < row_batch_count(row) ? ROW_STORED : ROW_REPEATED;
}
