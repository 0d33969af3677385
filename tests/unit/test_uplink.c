#include "agent/uplink/uplink.h"
#include "common/clock.h"
#include "common/text.h"
#include "proto/net/transport.h"
#include "proto/net/wire.h"
#include "tests/unit/unit.h"

#include <poll.h>
#include <unistd.h>

static void wait_to_read(int fd)
{
    assert_int_equal(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 30000), 1);
}

/* The caller owns it. */
static char *hostname_in_hello(int listening)
{
    AUTO(codec) struct codec *codec = codec_new();
    struct frame_result frame;
    struct caller caller;
    struct error error;

    wait_to_read(listening);

    int fd = transport_accept(listening, &caller);
    struct wire *wire = wire_new(fd, NULL);

    while ((frame = wire_next(wire, codec, MIB, &error)).kind != FRAME_MESSAGE) {
        if (frame.kind == FRAME_INCOMPLETE) {
            wait_to_read(fd);
            assert_true(wire_receive(wire, &error));
        }
    }
    wire_free(wire);
    return text_copy(frame.message->hello->hostname);
}

/* As the agent does after a pause, which is just when the link is likely to be made again. */
static void test_the_hello_keeps_its_name_when_the_machine_is_described_anew(UNUSED void **state)
{
    char folder[] = "/tmp/virtprof-XXXXXX", hostname[] = "web-1";
    AUTO_FREE char *address = text_format("unix:%s/in", mkdtemp(folder));
    Virtprof__Machine machine = VIRTPROF__MACHINE__INIT;
    struct uplink_options options = {.machine = &machine, .interval = SECOND};
    struct error error;

    setenv("STATE_DIRECTORY", folder, true);
    machine.hostname = hostname;
    assert_true(address_parse(address, &options.address, &error));

    AUTO(uplink) struct uplink *uplink = must_have(uplink_new(&options, &error));

    hostname[0] = '?';

    AUTO_CLOSE int listening = transport_listen(&options.address, &error);
    AUTO_FREE char *heard = hostname_in_hello(listening);

    AUTO_FREE char *spool = text_format("%s/backlog", folder);

    uplink_free(TAKE(uplink));
    rmdir(spool);
    unlink(options.address.name);
    rmdir(folder);
    assert_string_equal(heard, "web-1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_hello_keeps_its_name_when_the_machine_is_described_anew),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
