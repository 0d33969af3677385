#include "agent/uplink/earlier_runs.h"

#include "common/log.h"

#include <dirent.h>
#include <inttypes.h>

/* A run costs a folder, two files, a descriptor and a codec, however little it holds. */
#define RUN_LIMIT 256

static int by_age(const void *one, const void *other)
{
    const struct earlier_run *a = one, *b = other;

    return COMPARE(backlog_totals(spool_backlog(a->spool)).began,
                   backlog_totals(spool_backlog(b->spool)).began);
}

void earlier_runs_find(earlier_run_list *runs, const struct spool_folder *folder)
{
    struct dirent **entries = NULL;
    int count = folder->path ? scandirat(folder->fd, ".", &entries, NULL, NULL) : 0;

    for (int i = 0; i < count; i++) {
        struct spool *spool = spool_adopt(folder, entries[i]->d_name);
        uint64_t samples = spool ? backlog_totals(spool_backlog(spool)).waiting : 0;

        if (samples)
            log_note("an earlier agent left %" PRIu64 " samples in %s/%s", samples, folder->path,
                     entries[i]->d_name);
        if (spool)
            ARRAY_PUSH(runs, (struct earlier_run){.spool = spool});
        free(entries[i]);
    }
    free(entries);
    ARRAY_SORT(runs, by_age);
}

void earlier_runs_release(earlier_run_list *runs)
{
    ARRAY_EACH (run, runs)
        spool_free(run->spool);
    ARRAY_RELEASE(runs);
}

static size_t size_of(const struct spool *spool)
{
    return backlog_totals(spool_backlog(spool)).size;
}

void earlier_runs_trim(earlier_run_list *runs, struct spool *current, size_t size_limit)
{
    size_t size = size_of(current), kept = 0, left = runs->count;

    ARRAY_EACH (run, runs)
        size += size_of(run->spool);
    ARRAY_EACH (run, runs) {
        struct backlog *backlog = spool_backlog(run->spool);
        size_t others = size - size_of(run->spool);

        backlog_shrink(backlog, left-- > RUN_LIMIT ? 0 : size_limit - MIN(others, size_limit));
        size = others + size_of(run->spool);
        if (backlog_has_waiting(backlog)) {
            spool_sync(run->spool);
            runs->items[kept++] = *run;
            continue;
        }
        size = others;
        backlog_take_losses(spool_backlog(current), backlog);
        spool_sync(current);
        spool_free(run->spool);
    }
    runs->count = kept;
}

struct earlier_run *earlier_runs_next(const earlier_run_list *runs)
{
    ARRAY_EACH (run, runs)
        if (!run->is_refused)
            return run;
    return NULL;
}
