/* An ELF image that lies inside another file, such as an archive, on a page boundary. */
#pragma once

#include "agent/broker/target_file.h"

/* Where the image begins whose code has been mapped from `offset`. */
bool embedded_image_find(const struct target_file *file, uint64_t offset, uint64_t *start);
