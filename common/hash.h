/* For tables in memory only. The seed differs in every process, so input cannot aim at a bucket. */
#pragma once

#include "common/base.h"

uint64_t hash_bytes(const void *bytes, size_t size);
/* The hash of a sequence, from that of all but its last part. */
uint64_t hash_after(uint64_t before, const void *bytes, size_t size);
uint64_t hash_number(uint64_t number);
