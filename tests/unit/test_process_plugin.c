#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/procfs.h"
#include "plugins/builtin.h"
#include "plugins/support/process_table.h"
#include "proto/process.pb-c.h"
#include "tests/unit/fake_host.h"

static void start(struct fake_host *host)
{
    const char *config = "report_process_tree: true report_cpu: true report_diskio: true report_pss: true";
    assert_int_equal(fake_host_start(host, &process_plugin, &pb__process_config__descriptor, config), 0);
}

// Takes a sample and looks for one process in it.
static Pb__ProcessInfo *sample(struct fake_host *host, int32_t pid)
{
    Pb__ProcessData *data = fake_host_sample(host, &pb__process_data__descriptor);
    for (size_t i = 0; i < data->n_processesinfo; i++) {
        if (data->processesinfo[i]->pid == pid)
            return data->processesinfo[i];
    }
    return NULL;
}

static void write_machine_ticks(struct fake_host *host, unsigned ticks)
{
    fake_host_write(host, "/proc/stat", "cpu0 0 0 0 %u\n", ticks);
}

static void reaping_a_child_adds_time_but_no_usage(void **state)
{
    struct fake_host *host = *state;
    write_machine_ticks(host, 1000);
    fake_host_write_process(host, (struct fake_process){ .pid = 100, .comm = "make", .utime = 100 });
    start(host);
    assert_true(sample(host, 100)->cpuinfo->cpu_usage == 10);
    write_machine_ticks(host, 1200);
    fake_host_write_process(host, (struct fake_process){ .pid = 100, .comm = "make", .utime = 150, .cutime = 9000 });
    Pb__CpuInfo *cpu = sample(host, 100)->cpuinfo;
    assert_true(cpu->cpu_usage == 25);
    assert_int_equal(cpu->cpu_time_ms, 91500);
    assert_int_equal(cpu->own_cpu_time_ms, 1500);
    assert_true(sample(host, 100)->cpuinfo->cpu_usage == 25);
}

static void a_failed_update_forgets_no_process(void **state)
{
    struct fake_host *host = *state;
    fake_host_write_process(host, (struct fake_process){ .pid = 100, .comm = "a" });
    AUTO_FD proc_fd = plugin_open_dir(&host->table, "/proc");
    SCOPED(process_table) table = { sizeof(struct process), .everyone = true };
    struct poller poller = { .host = &host->table };
    for (; poller.samples < 3; poller.samples++) {
        poller.proc_fd = poller.samples == 1 ? -1 : proc_fd;
        AUTO(sonde_error) err = process_table_update(&table, &poller);
        assert_int_equal(err != NULL, poller.samples == 1);
    }
    buf_deinit(&poller.text);
    assert_int_equal(table.processes.items[0]->first_sample, 0);
}

static void a_reused_pid_is_another_process(void **state)
{
    struct fake_host *host = *state;
    write_machine_ticks(host, 1000);
    fake_host_write_process(host, (struct fake_process){ .pid = 100, .comm = "old", .utime = 900, .start_ticks = 100 });
    start(host);
    assert_int_equal(sample(host, 100)->start_time, NS_PER_S);
    write_machine_ticks(host, 1100);
    fake_host_write_process(host, (struct fake_process){ .pid = 100, .comm = "new", .utime = 20, .start_ticks = 200 });
    Pb__ProcessInfo *info = sample(host, 100);
    assert_int_equal(info->start_time, 2 * NS_PER_S);
    assert_string_equal(info->name, "new");
    assert_true(info->cpuinfo->cpu_usage == 20);

    // Listed, but gone before it is read.
    fake_host_remove(host, "/proc/100/stat");
    assert_null(sample(host, 100));
}

static void io_and_pss_are_only_for_those_who_may_profile(void **state)
{
    struct fake_host *host = *state;
    write_machine_ticks(host, 1000);
    fake_host_write_process(host, (struct fake_process){ .pid = 100, .comm = "db", .uid = 54321 });
    fake_host_write(host, "/proc/100/io", "rchar: 1\nwrite_bytes: 5000000000\ncancelled_write_bytes: 7\n");
    fake_host_write(host, "/proc/100/smaps_rollup", "0-1 ---p 0 0:0 0 [rollup]\nRss: 9 kB\nPss: 6 kB\n");
    start(host);
    Pb__ProcessInfo *info = sample(host, 100);
    assert_int_equal(info->diskinfo->wbytes, 5000000000);
    assert_int_equal(info->pssinfo->pss_info, 6);
    host->denied_uid = 54321;
    info = sample(host, 100);
    assert_int_equal(info->uid, 54321);
    assert_true(info->cpuinfo && !info->diskinfo && !info->pssinfo);
}

static pid_t fork_child(void)
{
    pid_t child = fork();
    assert_true(child >= 0);
    if (!child)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static void end_child(pid_t child)
{
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

static void await_stop(pid_t child)
{
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
}

static void a_run_shorter_than_a_tick_is_noticed(void **state)
{
    struct fake_host *host = *state;
    host->table.root = "";
    AUTO_FD sink = open("/dev/null", O_WRONLY);
    pid_t child = fork_child();
    while (!child) {
        if (raise(SIGSTOP) || write(sink, "12345", 5) != 5)
            _exit(1);
    }
    await_stop(child);
    start(host);
    for (uint64_t round = 0; round < 12; round++) {
        assert_int_equal(sample(host, child)->diskinfo->wchar, 5 * round);
        assert_int_equal(sample(host, child)->diskinfo->wchar, 5 * round);
        kill(child, SIGCONT);
        await_stop(child);
    }
    end_child(child);
}

static void *sleep_forever(void *unused)
{
    pause();
    return NULL;
}

static void a_process_outlives_its_main_thread(void **state)
{
    struct fake_host *host = *state;
    host->table.root = "";
    pid_t child = fork_child();
    if (!child) {
        pthread_create(&(pthread_t){ 0 }, NULL, sleep_forever, NULL);
        syscall(SYS_exit, 0);
    }
    int process_fd = fake_host_target(host, child)->proc_fd;
    for (struct proc_stat stat; proc_stat_read(process_fd, "stat", &stat) && stat.state != 'Z';)
        usleep(1000);
    start(host);
    Pb__ProcessInfo *info = sample(host, child);
    end_child(child);
    assert_true(info->pssinfo && info->pssinfo->pss_info > 0);
    assert_true(info->vm_size_kb > 0);
}

static void *tell_tid(void *tid)
{
    *(_Atomic int32_t *)tid = gettid();
    return sleep_forever(NULL);
}

static void each_sample_has_the_new_processes_and_no_thread(void **state)
{
    struct fake_host *host = *state;
    host->table.root = "";
    start(host);
    for (int i = 0; i < 6; i++) {
        pid_t child = fork_child();
        if (!child)
            sleep_forever(NULL);
        assert_non_null(sample(host, child));
        end_child(child);
        assert_null(sample(host, child));
    }
    _Atomic int32_t tid = 0;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, tell_tid, &tid), 0);
    while (!tid)
        usleep(1000);
    assert_null(sample(host, tid));
    pthread_cancel(thread);
    pthread_join(thread, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fake_host_test(reaping_a_child_adds_time_but_no_usage),
        fake_host_test(a_failed_update_forgets_no_process),
        fake_host_test(a_reused_pid_is_another_process),
        fake_host_test(io_and_pss_are_only_for_those_who_may_profile),
        fake_host_test(a_run_shorter_than_a_tick_is_noticed),
        fake_host_test(a_process_outlives_its_main_thread),
        fake_host_test(each_sample_has_the_new_processes_and_no_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
