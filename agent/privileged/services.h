/* What the broker's requests share. Each function here serves one, and returns an errno or 0. */
#pragma once

#include "agent/broker/requests.h"
#include "agent/privileged/grants.h"
#include "agent/privileged/target_fs.h"
#include "common/file.h"
#include "common/process/channel.h"

struct broker_state {
    struct grants grants;
    struct target_fs_table views;
    struct kernel_symbolizer *kernel_names;
    struct task_iterator *task_iterator;

    /* The present worker's. */
    struct map held_views; /* by number; each is a reference */
    int maps[SHARED_MAPS];
    struct intern events;
};

struct exchange {
    struct cursor request;
    int given_fd; /* or -1 */
    struct buffer reply;
    int reply_fd;
};

typedef int service(struct broker_state *state, struct exchange *exchange);

/* proc_files.c */
service serve_read, serve_open_memory, serve_name_container, serve_name_domain,
    serve_name_locked_file;
/* For file_set_reader(), so that no read of the broker's own stalls it either. */
file_reader read_without_stalling;

/* target_files.c */
service serve_look, serve_open_mapped, serve_open_debug_file, serve_open_perf_map;
service serve_open_jitdump, serve_open_archive, serve_read_remote, serve_release_view;
void release_held_views(struct broker_state *state);

/* kernel_objects.c */
service serve_share_map, serve_update_map, serve_allow_event, serve_open_event;
service serve_name_kernel, serve_task_stack, serve_drain_exits;
void release_kernel_objects(struct broker_state *state);
