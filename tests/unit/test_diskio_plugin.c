#include "plugins/builtin.h"
#include "proto/diskio.pb-c.h"
#include "tests/unit/fake_host.h"

static int start(struct fake_host *host, const char *config)
{
    return fake_host_start(host, &diskio_plugin, &pb__diskio_config__descriptor, config);
}

static Pb__DiskioData *sample(struct fake_host *host)
{
    return fake_host_sample(host, &pb__diskio_data__descriptor);
}

static void totals_repeat_the_previous_sample_and_never_fall(void **state)
{
    struct fake_host *host = *state;
    fake_host_write(host, "/proc/vmstat", "pgpgin 100\npgpgout 900\n");
    assert_int_equal(start(host, ""), 0);
    Pb__DiskioData *first = sample(host);
    assert_int_equal(first->prev_wr_sectors_kb, 0);
    assert_null(first->statsdata);
    fake_host_write(host, "/proc/vmstat", "pgpgin 150\npgpgout 5\n");
    Pb__DiskioData *second = sample(host);
    assert_int_equal(second->prev_rd_sectors_kb, 100);
    assert_int_equal(second->rd_sectors_kb, 150);
    assert_int_equal(second->wr_sectors_kb, 900);
    assert_int_equal(second->prev_timestamp->tv_nsec, first->timestamp->tv_nsec);

    assert_int_equal(start(host, "report_io_stats: IO_REPORT"), SONDE_PLUGIN_UNSUPPORTED);
    assert_contains(&host->failure, "/proc/diskstats");
}

static void devices_have_averages_since_boot_and_over_the_interval(void **state)
{
    struct fake_host *host = *state;
    fake_host_write(host, "/proc/vmstat", "pgpgin 0\npgpgout 0\n");
    fake_host_write(host, "/proc/stat", "cpu  10 0 20 60 10 0 0 0\ncpu0 10 0 20 60 10 0 0 0\n");
    fake_host_write(host, "/proc/uptime", "12.50 3.00\n");
    fake_host_write(host, "/proc/diskstats",
                    " 8 0 sda 100 0 5000 0 20 0 250 0 0 1000 0 5 0 50 0 0 0\n 8 1 sda1 1 0 2 0 0 0 0 0 0 0 0\n");
    assert_int_equal(start(host, "report_io_stats: IO_REPORT_EX"), 0);
    Pb__StatsData *stats = sample(host)->statsdata;
    assert_int_equal(stats->n_statsinfo, 2);
    assert_int_equal(stats->statsinfo[0]->rd_kb, 2500);
    assert_int_equal(stats->statsinfo[0]->dc_kb, 25);
    assert_true(stats->statsinfo[0]->rd_per_sec == 200 && stats->statsinfo[0]->ios_per_sec == 10);
    assert_string_equal(stats->cpuinfo[1]->name, "cpu0");
    assert_true(stats->cpuinfo[1]->cpu_sys == 20);

    fake_host_write(host, "/proc/uptime", "14.50 3.00\n");
    fake_host_write(host, "/proc/diskstats", " 8 0 sda 100 0 5000 0 30 30 1530 70 0 1500 0 5 0 50 0 2 8\n");
    Pb__IoStatExData *disk = sample(host)->statsdata->estatsinfo[0];
    assert_int_equal(disk->io_wr, 30);
    assert_int_equal(disk->io_wrqm_pc, 75);
    assert_int_equal(disk->io_w_await, 7);
    assert_int_equal(disk->io_warqsz, 64);
    assert_int_equal(disk->io_f_await, 4);
    assert_int_equal(disk->disk_util, 25);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fake_host_test(totals_repeat_the_previous_sample_and_never_fall),
        fake_host_test(devices_have_averages_since_boot_and_over_the_interval),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
