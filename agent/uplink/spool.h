/*
 * A run's backlog, with its copy on disk, which a later agent delivers if this one cannot.
 * proto/spool.proto describes the files. A spool is for one thread at a time.
 */
#pragma once

#include "agent/uplink/backlog.h"
#include "agent/uplink/spool_folder.h"

struct spool;

/* For a new run. Nothing is written yet. The folder must outlive the spool. */
struct spool *spool_new(const struct spool_folder *folder, size_t size_limit, struct error *error);
/*
 * Takes over what an earlier agent left under `name`. NULL if its agent still runs, or if it was
 * meant for another collector; after 29 days without a change, that is removed.
 */
struct spool *spool_adopt(const struct spool_folder *folder, const char *name);
/* The files stay, unless they have no samples to deliver and no loss to tell of. */
void spool_free(struct spool *spool);
DEFINE_AUTO(spool)

struct backlog *spool_backlog(const struct spool *spool);
/* Whether the run may go to this collector, under this name. If so, it is now meant for them. */
bool spool_accept_greeting(struct spool *spool, const Virtprof__Greeting *greeting);

/* Brings the files up to date with the backlog. What cannot be written is tried again next time. */
void spool_sync(struct spool *spool);
/* Why the last spool_sync() failed, or NULL. */
const struct error *spool_trouble(const struct spool *spool);
