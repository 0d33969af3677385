/* Finding a target's programs, debug files and perf map, also after all of it has gone. */
#include "agent/privileged/services.h"
#include "agent/symbols/mapping.h"
#include "common/task.h"
#include "common/text.h"

#include <elf.h>
#include <errno.h>
#include <inttypes.h>

#define MAX_THREADS_TRIED 8
#define JITDUMP_MAGIC "DTiJ"

/* One request for a file. */
struct file_search {
    struct broker_state *state;
    struct file_request request;
    const char *path;
    struct target_fs *view; /* a reference, or NULL */
    struct found_file found;
    struct file_reply reply;
};

static void file_search_auto(struct file_search *search)
{
    target_fs_release(search->view);
    found_file_auto(&search->found);
}

static bool look_through(struct file_search *search, pid_t tid)
{
    struct target_fs *view =
        target_fs_of(&search->state->views, tid, &search->reply.process.inner_pid);

    if (!view)
        return false;
    target_fs_release(search->view);
    search->view = view;
    search->reply.process.tid = tid;
    return true;
}

static bool look(struct file_search *search, pid_t pid)
{
    AUTO(array) pid_list tids = {0};

    if (!grants_allow(&search->state->grants, pid))
        return false;
    if (look_through(search, pid))
        return true;
    /* A main thread that has exited has no root and no mappings any more. */
    task_list_threads(pid, &tids);
    for (size_t i = 0; i < MIN(tids.count, MAX_THREADS_TRIED); i++)
        if (tids.items[i] != pid && look_through(search, tids.items[i]))
            return true;
    return false;
}

static struct file_search begin_search(struct broker_state *state, struct exchange *exchange)
{
    struct file_search search = {.state = state, .found.handle = -1};

    MESSAGE_READ(&exchange->request, &search.request);
    search.path = cursor_string(&exchange->request);
    search.reply.process = search.request.process;
    search.view = target_fs_retain(map_get(&state->held_views, search.request.process.view));
    search.reply.is_alive = look(&search, search.request.process.pid);
    search.view = search.view ?: target_fs_of_anyone(&state->views);
    return search;
}

/* Of all that a target's owner may read, only files that start with `magic` are handed over. */
static int end_search(struct file_search *search, const char *magic, struct exchange *exchange)
{
    struct file_reply *reply = &search->reply;
    bool is_remote = false;

    reply->process.view = search->view ? target_fs_number(search->view) : 0;
    if (search->view && !map_get(&search->state->held_views, reply->process.view))
        map_put(&search->state->held_views, reply->process.view, target_fs_retain(search->view));
    reply->is_found = search->found.handle >= 0;
    if (reply->is_found) {
        reply->status = search->found.status;
        exchange->reply_fd = found_file_open(&search->found, magic, &is_remote);
        reply->is_remote = is_remote;
    }
    buffer_append(&exchange->reply, reply, sizeof(*reply));
    return 0;
}

int serve_look(struct broker_state *state, struct exchange *exchange)
{
    AUTO(file_search) struct file_search search = begin_search(state, exchange);

    return end_search(&search, NULL, exchange);
}

/*
 * On overlayfs and btrfs, stat() gives another device than the mapping does, and overlayfs may use
 * the inode number's high bits. Only the worker says that the file was mapped, so the owner needs
 * the right to read it, unless it is a program that the user asked for.
 */
static bool is_mapped(const struct file_search *search, const struct found_file *file)
{
    const struct file_request *mapping = &search->request;

    if (file->handle < 0)
        return false;
    if (file->owner_can_read)
        return !mapping->inode || (uint32_t)file->status.st_ino == (uint32_t)mapping->inode;
    return file->status.st_dev == mapping->device && file->status.st_ino == mapping->inode &&
           selection_matches_name(search->state->grants.selection, text_basename(search->path));
}

typedef bool file_test(const struct file_search *search, const struct found_file *file);

static bool keep_if(file_test *is_fit, struct file_search *search, struct found_file candidate)
{
    if (!is_fit(search, &candidate)) {
        found_file_auto(&candidate);
        return false;
    }
    search->found = candidate;
    return true;
}

/* The kernel's own links lead also to deleted files. Only root may follow those of map_files. */
static bool find_by_link(struct file_search *search)
{
    const struct file_request *mapping = &search->request;
    pid_t tid = search->reply.process.tid;
    AUTO_FREE char *range =
        text_format("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, tid, mapping->start, mapping->end);
    AUTO_FREE char *program = text_format("/proc/%d/exe", tid);

    return search->reply.is_alive && mapping->inode &&
           (keep_if(is_mapped, search, file_find_in_proc(range, search->path)) ||
            keep_if(is_mapped, search, file_find_in_proc(program, search->path)));
}

/*
 * For a process that went before it was seen. Only for programs: these are other owners' rights,
 * and each container may have a /tmp/jit-1.dump with the same inode number.
 */
static void find_in_any_view(struct file_search *search)
{
    AUTO(array) ARRAY(struct target_fs *) views = {0};

    ARRAY_PUSH(&views, target_fs_of_anyone(&search->state->views));
    MAP_EACH (entry, &search->state->held_views)
        if (search->request.inode)
            ARRAY_PUSH(&views, target_fs_retain(entry->value));
    ARRAY_EACH (view, &views) {
        if (search->found.handle < 0 && *view != search->view)
            keep_if(is_mapped, search, target_fs_find(*view, search->path));
        target_fs_release(*view);
    }
}

/* The very file that is mapped, never another that has taken its path. */
static bool find_mapped(struct file_search *search)
{
    return find_by_link(search) ||
           keep_if(is_mapped, search, target_fs_find(search->view, search->path)) ||
           keep_if(is_mapped, search, target_fs_find_outside(search->view, search->path));
}

int serve_open_mapped(struct broker_state *state, struct exchange *exchange)
{
    AUTO(file_search) struct file_search search = begin_search(state, exchange);

    if (!find_mapped(&search))
        find_in_any_view(&search);
    return end_search(&search, ELFMAG, exchange);
}

int serve_open_jitdump(struct broker_state *state, struct exchange *exchange)
{
    AUTO(file_search) struct file_search search = begin_search(state, exchange);

    find_mapped(&search);
    return end_search(&search, JITDUMP_MAGIC, exchange);
}

static bool find_if_asked_for(void *context, const struct mapping *mapping)
{
    struct file_search *search = context;

    if (mapping->end <= search->request.start)
        return true;
    if (mapping->inode && mapping->inode == search->request.inode) {
        const char *asked = search->path;

        search->request = mapping_request(mapping);
        search->path = mapping->path;
        find_mapped(search);
        search->path = search->found.path = asked;
    }
    return false;
}

/* It may be any file, so the kernel must confirm that the target runs code from it. */
int serve_open_archive(struct broker_state *state, struct exchange *exchange)
{
    AUTO(file_search) struct file_search search = begin_search(state, exchange);

    if (search.reply.is_alive)
        mapping_list(search.reply.process.tid, 'x', find_if_asked_for, &search);
    return end_search(&search, "", exchange);
}

static bool is_readable(UNUSED const struct file_search *search, const struct found_file *file)
{
    return file->owner_can_read;
}

/* A daemon that has called chroot() left its files, and any that it had opened, outside. */
int serve_open_debug_file(struct broker_state *state, struct exchange *exchange)
{
    AUTO(file_search) struct file_search search = begin_search(state, exchange);

    if (!keep_if(is_readable, &search, target_fs_find(search.view, search.path)))
        keep_if(is_readable, &search, target_fs_find_outside(search.view, search.path));
    return end_search(&search, text_ends_with(search.path, ".pdb") ? PORTABLE_PDB_MAGIC : ELFMAG,
                      exchange);
}

/* Anyone can write in /tmp, so the file must be the process's own, or root's. */
static bool is_own_map(const struct file_search *search, const struct found_file *found)
{
    return found->owner_can_read && !found->is_behind_link &&
           found->status.st_mtime >= search->request.not_before &&
           (found->status.st_uid == target_fs_owner(search->view) || found->status.st_uid == 0);
}

int serve_open_perf_map(struct broker_state *state, struct exchange *exchange)
{
    AUTO(file_search) struct file_search search = begin_search(state, exchange);
    const struct process_view *process = &search.reply.process;
    AUTO_FREE char *path = text_format("/tmp/perf-%d.map", process->inner_pid);

    /* Outside its root, the number that it has in a PID namespace may be another process's. */
    if (!keep_if(is_own_map, &search, target_fs_find(search.view, path)) &&
        process->inner_pid == (process->pid ?: process->tid))
        keep_if(is_own_map, &search, target_fs_find_outside(search.view, path));
    return end_search(&search, "", exchange);
}

int serve_read_remote(UNUSED struct broker_state *state, struct exchange *exchange)
{
    struct span_request span;

    if (!MESSAGE_READ(&exchange->request, &span) || span.size > REMOTE_READ_LIMIT)
        return EINVAL;

    ssize_t got = remote_file_read(exchange->given_fd, buffer_reserve(&exchange->reply, span.size),
                                   span.size, span.offset);

    exchange->reply.size = MAX(got, 0);
    return got < 0 ? errno : 0;
}

int serve_release_view(struct broker_state *state, struct exchange *exchange)
{
    target_fs_release(map_remove(&state->held_views, cursor_u32(&exchange->request)));
    return 0;
}

void release_held_views(struct broker_state *state)
{
    MAP_EACH (entry, &state->held_views)
        target_fs_release(entry->value);
    map_release(&state->held_views);
}
