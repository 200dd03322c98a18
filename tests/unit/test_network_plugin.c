#include <netinet/in.h>

#include "plugins/builtin.h"
#include "proto/network.pb-c.h"
#include "tests/unit/fake_host.h"

static void start(struct fake_host *host, const char *config)
{
    assert_int_equal(fake_host_start(host, &network_plugin, &pb__network_config__descriptor, config), 0);
}

static Pb__NetworkDatas *sample(struct fake_host *host)
{
    return fake_host_sample(host, &pb__network_datas__descriptor);
}

static void write_interfaces(struct fake_host *host, const char *name, unsigned rx_bytes)
{
    fake_host_write(host, "/proc/net/dev",
                    "Inter-|   Receive |  Transmit\n face |bytes    packets errs|bytes\n"
                    "    lo:      10 1 0 0 0 0 0 0 10 1 0 0 0 0 0 0\n"
                    "%6s:%u 2 0 0 0 0 0 0 300 3 0 0 0 0 0 0\n",
                    name, rx_bytes);
}

static void totals_survive_a_reset_and_a_rename(void **state)
{
    struct fake_host *host = *state;
    write_interfaces(host, "eth0", 4000000000);
    start(host, "test_file: \"/etc/hostname\"");
    assert_contains(&host->notes, "test_file does nothing");
    Pb__NetworkSystemData *system = sample(host)->network_system_info;
    assert_int_equal(system->n_details, 2);
    assert_string_equal(system->details[1]->type, "eth0");
    assert_int_equal(system->tx_packets, 4);

    const struct {
        const char *name;
        unsigned reading, total;
    } steps[] = {
        { "eth0", 500, 4000000010 },
        { "eth0", 700, 4000000210 },
        { "wan", 700, 4000000210 },
        { "wan", 701, 4000000211 },
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        write_interfaces(host, steps[i].name, steps[i].reading);
        assert_int_equal(sample(host)->network_system_info->rx_bytes, steps[i].total);
    }
}

// Sends `size` bytes over a new loopback connection, and gives its two ends.
static void transfer(size_t size, int ends[2])
{
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
    AUTO_FD listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, &address, sizeof address), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, &address, &(socklen_t){ sizeof address }), 0);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(ends[0], &address, sizeof address), 0);
    ends[1] = accept(listener, NULL, NULL);
    char data[4096] = { 0 };
    assert_int_equal(send(ends[0], data, size, 0), size);
    assert_int_equal(recv(ends[1], data, size, MSG_WAITALL), size);
}

static void a_process_keeps_the_bytes_of_closed_sockets_and_counts_each_once(void **state)
{
    skip_under_qemu_user();
    struct fake_host *host = *state;
    host->table.root = "";
    fake_host_target(host, getpid());
    start(host, "");
    assert_contains(&host->notes, "open TCP sockets only");
    Pb__NetworkData *before = sample(host)->networkinfo[0];

    for (uint64_t total = 3000; total <= 6000; total += 3000) {
        int ends[2];
        transfer(3000, ends);
        AUTO_FD copy = dup(ends[0]);
        assert_true(copy >= 0);
        // The FIN has a sequence number, but is no payload.
        shutdown(ends[0], SHUT_WR);
        assert_int_equal(recv(ends[1], &(char){ 0 }, 1, 0), 0);
        Pb__NetworkData *now = sample(host)->networkinfo[0];
        assert_int_equal(now->tx_bytes - before->tx_bytes, total);
        assert_int_equal(now->rx_bytes - before->rx_bytes, total);
        close(ends[0]);
        close(ends[1]);
    }
    assert_int_equal(sample(host)->networkinfo[0]->tx_bytes - before->tx_bytes, 6000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fake_host_test(totals_survive_a_reset_and_a_rename),
        fake_host_test(a_process_keeps_the_bytes_of_closed_sockets_and_counts_each_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
