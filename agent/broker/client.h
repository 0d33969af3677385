/* The worker's end of its channel to the broker. Without one, every request fails. */
#pragma once

#include "agent/broker/requests.h"
#include "common/array.h"
#include "common/process/channel.h"

struct broker_connection {
    struct channel channel;
    pid_t pid;
    void (*on_stall)(void *context, const char *text); /* besides the warning; or NULL */
    void *context;
    struct broker_connection *ancestor; /* to ask for what the kernel denies the broker; or NULL */
};

/* For the whole process. It must stay in place until it is replaced, perhaps by NULL. */
void broker_connect(struct broker_connection *connection);
bool broker_is_connected(void);
/* From now on this process has no privileges, and file_read() goes through the broker. */
void broker_enter_sandbox(unsigned rights);

/* A local one can be declared AUTO(broker_reply). */
struct broker_reply {
    int code; /* an errno or 0; errno is set to it too */
    struct cursor body;
    int fd;
};

void broker_reply_auto(struct broker_reply *reply);

struct broker_call {
    enum broker_request request;
    const void *fields;
    size_t size;
    const void *rest; /* follows the fields */
    size_t rest_size;
    const int *fd; /* to send along, or NULL */
};

#define BROKER_CALL(request_, fields_, ...) \
    ((struct broker_call){                  \
        .request = (request_), .fields = (fields_), .size = sizeof(*(fields_)), __VA_ARGS__})
#define WITH_PATH(path) .rest = (path), .rest_size = strlen(path) + 1

/* The body lasts until the next call. */
struct broker_reply broker_ask(struct broker_call call);
struct broker_reply broker_ask_over(struct broker_connection *connection, struct broker_call call);
/* For requests that give nothing but their success. */
bool broker_do(struct broker_call call);
/* For those that give a descriptor; -1 and an errno otherwise. */
int broker_open(struct broker_call call);
/* For one that has no reply. */
void broker_tell(struct broker_call call);

void broker_read_pids(struct cursor body, pid_list *pids);
/* As explain_refusal() does. */
bool broker_explain_refusal(pid_t pid, unsigned sampler, int code, struct error *error);
/* Before the sandbox: lets the broker do what follows. */
bool broker_share_map(enum shared_map map, int fd);
/* `value` is NULL to delete the key. Sets errno. */
bool broker_update_map(enum shared_map map, uint32_t key, const void *value, size_t size);
/* The CPU time that the broker has used. */
int64_t broker_cpu_time(void);
/* Without asking. It may be a zombie, or another's by now. */
bool broker_task_exists(pid_t tid);
