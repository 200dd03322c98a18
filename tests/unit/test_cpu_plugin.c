#include "common/clock.h"
#include "plugins/builtin.h"
#include "proto/cpu.pb-c.h"
#include "tests/unit/fake_host.h"

#define CPUS "/sys/devices/system/cpu"

static int start(struct fake_host *host, const char *config)
{
    return fake_host_start(host, &cpu_plugin, &pb__cpu_config__descriptor, config);
}

static Pb__CpuData *sample(struct fake_host *host)
{
    return fake_host_sample(host, &pb__cpu_data__descriptor);
}

// Columns: user nice system idle iowait irq softirq steal guest guest_nice.
static void write_cores(struct fake_host *host, const char *lines)
{
    fake_host_write(host, "/proc/stat", "cpu  0 0 0 0 0 0 0 0 0 0\n%sintr 1 2 3 4 5\nctxt 7\n", lines);
}

static void loads_are_shares_of_the_interval(void **state)
{
    struct fake_host *host = *state;
    write_cores(host, "cpu0 100 1 2 1000 3 4 5 6 70 0\ncpu1 0 0 0 1000 0 0 0 0 0 0\n");
    assert_int_equal(start(host, ""), 0);
    Pb__CpuData *first = sample(host);
    assert_int_equal(first->cpu_usage_info->system_cpu_time_ms, 1180);
    assert_int_equal(first->cpu_usage_info->system_boot_time_ms, 21210);
    assert_int_equal(first->cpu_usage_info->prev_system_boot_time_ms, 0);
    assert_true(first->total_load == 0);

    write_cores(host, "cpu0 150 11 22 1020 3 4 5 6 90 0\ncpu1 0 0 0 1100 0 0 0 0 0 0\n");
    Pb__CpuData *second = sample(host);
    assert_true(second->user_load == 25 && second->sys_load == 10 && second->total_load == 40);
    assert_int_equal(second->cpu_usage_info->prev_system_cpu_time_ms, 1180);
    assert_int_equal(second->cpu_usage_info->cores[1]->prev_system_boot_time_ms, 10000);
    assert_int_equal(second->cpu_usage_info->cores[1]->system_boot_time_ms, 11000);

    // No tick has passed before the last sample.
    assert_int_equal(cpu_plugin.flush(host->state), 0);
    Pb__CpuData *last = fake_host_record(host, &pb__cpu_data__descriptor, 2);
    assert_true(last->total_load == 40);
}

static void falling_iowait_gives_no_absurd_load(void **state)
{
    struct fake_host *host = *state;
    write_cores(host, "cpu0 100 0 0 1000 500 0 0 0\n");
    assert_int_equal(start(host, ""), 0);
    sample(host);
    write_cores(host, "cpu0 150 0 0 1090 460 0 0 0\n");
    assert_true(sample(host)->total_load == 50);
    write_cores(host, "cpu0 160 0 0 1090 10 0 0 0\n");
    assert_true(sample(host)->total_load == 50);
}

static void idle_time_that_starts_anew_does_not_make_a_core_busy(void **state)
{
    struct fake_host *host = *state;
    write_cores(host, "cpu0 0 0 0 90000\ncpu1 0 0 0 90000\n");
    assert_int_equal(start(host, ""), 0);
    sample(host);
    write_cores(host, "cpu0 10 0 0 90090\ncpu1 10 0 0 30\n");
    assert_true(sample(host)->total_load == 10);
    write_cores(host, "cpu0 20 0 0 90180\ncpu1 40 0 0 100\n");
    Pb__CpuData *data = sample(host);
    const Pb__CpuCoreUsageInfo *core = data->cpu_usage_info->cores[1];
    assert_true(data->total_load == 20);
    assert_int_equal(core->system_boot_time_ms - core->prev_system_boot_time_ms, 1000);
}

static void cores_may_be_offline_and_come_back(void **state)
{
    struct fake_host *host = *state;
    write_cores(host, "cpu0 0 0 0 100\ncpu2 0 0 0 100\ncpu3 0 0 0 100\n");
    assert_int_equal(start(host, ""), 0);
    Pb__CpuUsageInfo *usage = sample(host)->cpu_usage_info;
    assert_int_equal(usage->n_cores, 3);
    assert_int_equal(usage->cores[1]->cpu_core, 2);

    write_cores(host, "cpu0 50 0 0 150\ncpu1 90000 0 0 100\ncpu2 0 0 0 200\n");
    Pb__CpuData *data = sample(host);
    assert_true(data->total_load == 25);
    assert_int_equal(data->cpu_usage_info->n_cores, 3);
    assert_int_equal(data->cpu_usage_info->cores[2]->cpu_core, 2);
    assert_int_equal(data->cpu_usage_info->system_boot_time_ms, 5000);
}

static void a_missing_frequency_file_leaves_only_that_value_unknown(void **state)
{
    struct fake_host *host = *state;
    write_cores(host, "cpu0 0 0 0 1\ncpu1 0 0 0 1\ncpu2 0 0 0 1\n");
    fake_host_write(host, CPUS "/cpu0/cpufreq/cpuinfo_min_freq", "300000\n");
    fake_host_write(host, CPUS "/cpu0/cpufreq/cpuinfo_max_freq", "1800000\n");
    fake_host_write(host, CPUS "/cpu0/cpufreq/cpuinfo_cur_freq", "<unknown>\n");
    fake_host_write(host, CPUS "/cpu0/cpufreq/scaling_cur_freq", "600000\n");
    fake_host_write(host, CPUS "/cpu1/cpufreq/cpuinfo_max_freq", "2400000\n");
    assert_int_equal(start(host, ""), 0);
    Pb__CpuCoreUsageInfo **cores = sample(host)->cpu_usage_info->cores;
    assert_int_equal(cores[0]->frequency->min_frequency_khz, 300000);
    assert_int_equal(cores[0]->frequency->cur_frequency_khz, 600000);
    assert_int_equal(cores[1]->frequency->max_frequency_khz, 2400000);
    assert_int_equal(cores[1]->frequency->cur_frequency_khz, 0);
    assert_null(cores[2]->frequency);
    assert_true(cores[0]->is_little_core && !cores[1]->is_little_core);
}

static void odd_thread_names_keep_their_time_and_decode(void **state)
{
    struct fake_host *host = *state;
    write_cores(host, "cpu0 0 0 0 1\n");
    fake_host_write_process(host, (struct fake_process){ .pid = 7, .comm = "x", .argv0 = "/bin/\xff", .utime = 50 });
    struct fake_process busy = { .pid = 7, .tid = 8, .comm = "a) R (b c", .state = 'D', .utime = 30, .stime = 1 };
    fake_host_write_process(host, busy);
    fake_host_write_process(host, (struct fake_process){ .pid = 7, .tid = 9, .comm = "two\nlines\xc3" });
    assert_int_equal(start(host, "pid: 7 report_process_info: true"), 0);
    sample(host);
    busy.utime = 40;
    fake_host_write_process(host, busy);
    Pb__CpuData *data = sample(host);
    assert_int_equal(data->process_num, 1);
    assert_string_equal(data->processes[0]->name, "/bin/?");
    assert_string_equal(data->thread_info[0]->thread_name, "a) R (b c");
    assert_int_equal(data->thread_info[0]->thread_state, PB__THREAD_STATE__THREAD_WAITING);
    assert_int_equal(data->thread_info[0]->prev_thread_cpu_time_ms, 310);
    assert_int_equal(data->thread_info[0]->thread_cpu_time_ms, 410);
    assert_string_equal(data->thread_info[1]->thread_name, "two\nlines?");

    assert_int_equal(start(host, "skip_thread_cpu_info: true"), 0);
    assert_int_equal(sample(host)->n_thread_info, 0);
}

static void targets_are_all_reported_and_may_exit(void **state)
{
    struct fake_host *host = *state;
    write_cores(host, "cpu0 0 0 0 1\n");
    fake_host_write_process(host, (struct fake_process){ .pid = 7, .comm = "a", .utime = 5, .cutime = 9 });
    fake_host_write_process(host, (struct fake_process){ .pid = 8, .comm = "b", .utime = 70, .start_ticks = 300 });
    fake_host_write(host, "/proc/8/task/11/comm", "exited before its stat was read\n");
    assert_int_equal(start(host, "pid: 7"), 0);
    fake_host_target(host, 8);
    Pb__CpuData *data = sample(host);
    assert_int_equal(data->cpu_usage_info->process_cpu_time_ms, 50);
    assert_int_equal(data->processes[0]->children_cpu_time_ms, 90);
    assert_int_equal(data->processes[1]->start_time, 3 * NS_PER_S);
    assert_int_equal(data->n_thread_info, 0);

    fake_host_remove(host, "/proc/7");
    data = sample(host);
    assert_int_equal(data->n_processes, 1);
    assert_int_equal(data->cpu_usage_info->prev_process_cpu_time_ms, 700);
    assert_int_equal(data->cpu_usage_info->process_cpu_time_ms, 700);
}

static void a_launched_command_has_its_name_from_exec_until_it_is_reaped(void **state)
{
    struct fake_host *host = *state;
    write_cores(host, "cpu0 0 0 0 1\n");
    fake_host_write_process(host, (struct fake_process){ .pid = 7, .comm = "sonde", .argv0 = "sonde" });
    fake_host_target(host, 7)->held = true;
    assert_int_equal(start(host, ""), 0);
    assert_string_equal(sample(host)->processes[0]->name, "");
    host->targets[0].held = false;
    fake_host_write_process(host, (struct fake_process){ .pid = 7, .comm = "make", .argv0 = "/bin/make" });
    assert_string_equal(sample(host)->processes[0]->name, "/bin/make");
    fake_host_write_process(host, (struct fake_process){ .pid = 7, .comm = "make", .state = 'Z' });
    assert_string_equal(sample(host)->processes[0]->name, "/bin/make");
}

static void failures_name_their_cause(void **state)
{
    struct fake_host *host = *state;
    assert_int_equal(cpu_plugin.probe(&host->table), SONDE_PLUGIN_UNSUPPORTED);
    assert_contains(&host->failure, "/proc/stat: No such file");
    assert_contains(&host->notes, "cpufreq");
    write_cores(host, "cpu0 0 0 0 1\n");
    assert_int_equal(cpu_plugin.probe(&host->table), 0);
    assert_int_equal(start(host, "pid: 99"), SONDE_PLUGIN_NOT_FOUND);
    assert_int_equal(start(host, "pid: -1"), SONDE_PLUGIN_BAD_CONFIG);
    assert_int_equal(cpu_plugin.prepare(&host->table, "\x08", 1, &host->state), SONDE_PLUGIN_BAD_CONFIG);
    assert_contains(&host->failure, "config_data");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fake_host_test(loads_are_shares_of_the_interval),
        fake_host_test(falling_iowait_gives_no_absurd_load),
        fake_host_test(idle_time_that_starts_anew_does_not_make_a_core_busy),
        fake_host_test(cores_may_be_offline_and_come_back),
        fake_host_test(a_missing_frequency_file_leaves_only_that_value_unknown),
        fake_host_test(odd_thread_names_keep_their_time_and_decode),
        fake_host_test(targets_are_all_reported_and_may_exit),
        fake_host_test(a_launched_command_has_its_name_from_exec_until_it_is_reaped),
        fake_host_test(failures_name_their_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
