/* What a store keeps of every batch, even a thinned one, to know it when it comes again. */
#pragma once

#include "common/cursor.h"
#include "host/store/row.h"

struct store_receipt {
    uint64_t number, fingerprint, digest;
};

/* In order of number. */
typedef ARRAY(struct store_receipt) receipt_list;

/* Adds a batch's receipt to a thinned row's. */
void receipts_append(struct row *thinned, const struct row *batch);
/*
 * Adds those from `first` to `last` of one stored row. `stored` has the row's own number,
 * fingerprint and digest, and `packed` its `receipts`.
 */
void receipts_add(receipt_list *list, struct store_receipt stored, struct cursor packed,
                  uint64_t first, uint64_t last);
/* `stored` is what a store has of the row's numbers. ROW_STORED means that it lacks some. */
enum row_outcome receipts_judge(const receipt_list *stored, const struct row *row);
