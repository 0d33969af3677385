/* Reads the names of a container and its pod from the files of the kubelet and the runtimes. */
#pragma once

#include "agent/target/container.h"

/* Fills those that it finds. It takes root's rights, unless the container is the caller's own. */
void container_names_read(struct container *container);
