/* For tables in memory only. The seed differs in every process, so input cannot aim at a bucket. */
#pragma once

#include "common/base.h"

uint64_t hash_bytes(const void *bytes, size_t size);
uint64_t hash_number(uint64_t number);
