/*
 * locks MODE: waits with a known cause, beside four workers that wait for work.
 *   mutex      a thread named holder keeps table_lock in hold_table(); two want it in want_table()
 *   long       the same, but it is first kept until there is a file "released"
 *   file       the same with flock() on the file "locked"
 *   pipe       three threads pass a token through a pipe, in take_turn()
 *   deadlock   two threads take two mutexes in opposite orders, beside 100 sleepers and a spinner
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t index_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both_hold_one;
static int uses_file, is_long, token[2];

static inline __attribute__((always_inline)) void use_table(int fd, useconds_t time)
{
    uses_file ? flock(fd, LOCK_EX) : pthread_mutex_lock(&table_lock);
    do
        usleep(time);
    while (time && is_long && access("released", F_OK) != 0);
    uses_file ? flock(fd, LOCK_UN) : pthread_mutex_unlock(&table_lock);
    usleep(2000);
}

static NOINLINE void hold_table(void)
{
    for (int fd = uses_file ? open("locked", O_CREAT | O_RDWR, 0666) : -1;;)
        use_table(fd, 20000);
}

static NOINLINE void want_table(void)
{
    for (int fd = uses_file ? open("locked", O_CREAT | O_RDWR, 0666) : -1;;)
        use_table(fd, 0);
}

static NOINLINE void await_work(void)
{
    pthread_mutex_lock(&queue_lock);
    for (;;)
        pthread_cond_wait(&has_work, &queue_lock);
}

static NOINLINE void take_turn(void)
{
    for (char byte; read(token[0], &byte, 1) == 1; usleep(1000)) {
        usleep(5000);
        write(token[1], &byte, 1);
    }
}

static NOINLINE void table_then_index(void)
{
    pthread_mutex_lock(&table_lock);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(&index_lock);
}

static NOINLINE void index_then_table(void)
{
    pthread_mutex_lock(&index_lock);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(&table_lock);
}

static NOINLINE void keep_busy(void)
{
    for (volatile unsigned long count = 0;;)
        count++;
}

static NOINLINE void nap(void)
{
    sleep(10000);
}

static void *run(void *function)
{
    ((void (*)(void))function)();
    return NULL;
}

static void start(int count, const char *name, void (*function)(void))
{
    for (pthread_t thread; count-- > 0; pthread_setname_np(thread, name))
        pthread_create(&thread, NULL, run, (void *)function);
}

int main(__attribute__((unused)) int count, char **words)
{
    uses_file = !strcmp(words[1], "file");
    is_long = !strcmp(words[1], "long");
    start(4, "idler", await_work);
    if (!strcmp(words[1], "pipe")) {
        if (pipe(token) != 0 || write(token[1], "", 1) != 1)
            return 1;
        start(3, "taker", take_turn);
    } else if (!strcmp(words[1], "deadlock")) {
        pthread_barrier_init(&both_hold_one, NULL, 2);
        start(1, "first", table_then_index);
        start(1, "second", index_then_table);
        start(1, "spinner", keep_busy);
        start(100, "sleeper", nap);
    } else {
        start(1, "holder", hold_table);
        start(2, "waiter", want_table);
    }
    puts("ready");
    fflush(stdout);
    for (;; usleep(50000))
        pthread_cond_signal(&has_work);
}
