/* The folder in which one user's agents keep their backlogs, and which of those are this agent's.
 */
#pragma once

#include "common/memory.h"
#include "proto/net/address.h"
#include "proto/net/token.h"
#include "proto/virtprof.pb-c.h"

/* Starts as all zeros. */
struct spool_folder {
    char *path;           /* NULL if there is no folder that can be used */
    int fd;               /* if there is one */
    struct error trouble; /* if there is none */
    bool is_of_service;   /* systemd gave it, and will give it to the next agent */

    char *destination; /* the same for all ways to write one collector's address */
    uint64_t machine;  /* differs in a copy of this machine's disk */
    char *boot_id;
};

/* `token` matters only for TLS. */
void spool_folder_open(struct spool_folder *folder, const struct address *address,
                       const struct token *token, const Virtprof__Machine *machine);
void spool_folder_release(struct spool_folder *folder);

/* Fails if writing so much would leave too little of the disk for the rest of the machine. */
bool spool_folder_check_room(const struct spool_folder *folder, size_t size, struct error *error);
