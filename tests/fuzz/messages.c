// What the kernel tells through netlink and its log, and the lines of other logs.
//
// The first part names the reader, and each other is one message. A pair of Unix sockets stands in for netlink.
#include <sys/socket.h>

#include "plugins/log/lines.h"
#include "plugins/network/tcp_sockets.h"
#include "plugins/sysevent/connector.h"
#include "plugins/sysevent/hotplug.h"
#include "plugins/sysevent/kernel.h"
#include "tests/fuzz/host.h"
#include "tests/fuzz/mutate.h"

enum {
    MOST_MESSAGES = 32
};

// The end to read from, which has the end of the stream behind the messages.
static int socket_with(struct bytes input, int *peer)
{
    int fds[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) == 0);
    for (int i = 0; input.size && i < MOST_MESSAGES; i++) {
        struct bytes message = fuzz_take_part(&input);
        REQUIRE(send(fds[1], message.data, message.size, 0) >= 0);
    }
    *peer = fds[1];
    return fds[0];
}

static void read_system_events(struct bytes name, struct bytes input)
{
    struct fuzz_host host;
    fuzz_host_init(&host, "hisysevent-plugin");
    SCOPED(events) events = { .batch.host = &host.table };
    REQUIRE(fuzz_accepts(events_choose(&events, "", "")));
    AUTO_FD peer = -1;
    AUTO_FD fd = socket_with(input, &peer);
    SCOPED(processes) processes = { &host.table, &events, open(fuzz_folder(), O_RDONLY | O_DIRECTORY | O_CLOEXEC) };
    struct connector connector = { .socket.fd = fd };
    struct kernel_faults faults = { .log = { &host.table, fd } };
    while (bytes_equal_string(name, "connector") && connector_read(&connector, &processes))
        continue;
    while (bytes_equal_string(name, "uevent") && hotplug_read(&connector.socket, &events))
        continue;
    while (bytes_equal_string(name, "kmsg") && kernel_faults_read(&faults, &events))
        continue;
    REQUIRE(fuzz_accepts(line_batch_publish(&events.batch, clock_boottime())));
}

static void read_lines(struct bytes input)
{
    struct fuzz_host host;
    fuzz_host_init(&host, "hilog-plugin");
    struct line_writer writer = { .batch.host = &host.table, .levels = "I" };
    struct line_stream stream = { &writer, "tag", 'I' };
    while (input.size) {
        struct bytes part = fuzz_take_part(&input);
        if (part.size)
            line_stream_feed(&stream, 1, part);
        else
            line_stream_gap(&stream, 1, input.size % 2);
    }
    line_stream_finish(&stream, 1);
    REQUIRE(fuzz_accepts(line_batch_publish(&writer.batch, 1)));
    line_batch_deinit(&writer.batch);
}

static void read_sockets(struct bytes input)
{
    AUTO_FD peer = -1;
    AUTO_FD fd = socket_with(input, &peer);
    SCOPED(tcp_sockets) sockets = { 0 };
    fuzz_accepts(tcp_sockets_ask(&sockets, fd));
}

static void run(struct bytes input)
{
    struct bytes name = fuzz_take_part(&input);
    if (bytes_equal_string(name, "log"))
        read_lines(input);
    else if (bytes_equal_string(name, "sock_diag"))
        read_sockets(input);
    else
        read_system_events(name, input);
}

static bool mutate(struct bytes input, unsigned seed, scrambler *scramble, struct buf *out)
{
    return (seed & 1 ? mutate_text : mutate_words)(input, seed >> 1, scramble, out);
}

const struct fuzz_target messages_target = { "messages", run, mutate };
