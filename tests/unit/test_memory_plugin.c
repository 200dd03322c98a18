#include "plugins/builtin.h"
#include "proto/memory.pb-c.h"
#include "tests/unit/fake_host.h"

#define SMAPS                                                                                                          \
    "00400000-00410000 r-xp 00000000 fe:00 12    /opt/my app/run (deleted)\n"                                          \
    "Size: 64 kB\nRss: 16 kB\nPss: 10 kB\nShared_Clean: 12 kB\nPrivate_Clean: 4 kB\nVmFlags: rd ex\n"                  \
    "00500000-00600000 rw-p 00000000 00:00 0     [heap]\n"                                                             \
    "Size: 1024 kB\nRss: 512 kB\nPss: 510 kB\nShared_Dirty: 4 kB\nPrivate_Dirty: 508 kB\nSwap: 8 kB\nSwapPss: 4 kB\n"  \
    "7f000000-7f100000 rw-p 00000000 00:00 0 \n"                                                                       \
    "Size: 1024 kB\nRss: 100 kB\nPss: 100 kB\nPrivate_Dirty: 100 kB\n"                                                 \
    "7fff0000-7fff8000 rw-p 00000000 00:00 0     [stack]\n"                                                            \
    "Size: 32 kB\nRss: 8 kB\nPss: 8 kB\nPrivate_Dirty: 8 kB\n"

static int start(struct fake_host *host, const char *config)
{
    return fake_host_start(host, &memory_plugin, &pb__memory_config__descriptor, config);
}

static Pb__MemoryData *sample(struct fake_host *host)
{
    return fake_host_sample(host, &pb__memory_data__descriptor);
}

static void write_system(struct fake_host *host)
{
    fake_host_write(host, "/proc/meminfo",
                    "MemTotal: 9000 kB\nActive: 1 kB\nActive(anon): 2 kB\nZswap: 3 kB\nCommitted_AS: 5000000000 kB\n");
    fake_host_write(host, "/proc/vmstat", "nr_free_pages 11\npswpout 0\nunheard_of 13\n");
}

static void write_app(struct fake_host *host)
{
    fake_host_write_process(host, (struct fake_process){ .pid = 7, .comm = "app", .uid = 1000, .resident_pages = 159 });
    fake_host_write(host, "/proc/7/oom_score_adj", "-900\n");
    fake_host_write(host, "/proc/7/smaps", SMAPS);
}

static void only_listed_counters_are_reported(void **state)
{
    struct fake_host *host = *state;
    write_system(host);
    fake_host_write(host, "/sys/block/zram0/mm_stat", " 9 9 4096 0 0\n");
    fake_host_write(host, "/sys/block/zram1/mm_stat", " 9 9 8192 0 0\n");
    assert_int_equal(start(host, "report_sysmem_mem_info: true report_sysmem_vmem_info: true "
                                 "sys_meminfo_counters: [PMEM_COMMITED_AS, PMEM_ACTIVE_ANON, PMEM_CMA_FREE]"),
                     0);
    Pb__MemoryData *data = sample(host);
    assert_int_equal(data->n_meminfo, 2);
    assert_int_equal(data->meminfo[0]->key, PB__SYS_MEMINFO_TYPE__PMEM_ACTIVE_ANON);
    assert_int_equal(data->meminfo[1]->value, 5000000000);
    assert_int_equal(data->zram, 12);
    assert_int_equal(data->n_vmeminfo, 0);
    assert_contains(&host->notes, "/proc/meminfo has no CmaFree");
    assert_contains(&host->notes, "sys_vmeminfo_counters is empty");

    assert_int_equal(start(host, "all_counters: true"), 0);
    data = sample(host);
    assert_int_equal(data->n_meminfo, 4);
    assert_int_equal(data->n_vmeminfo, 2);
    assert_int_equal(data->vmeminfo[1]->key, PB__SYS_VMEMINFO_TYPE__VMEMINFO_PSWPOUT);

    assert_int_equal(memory_plugin.prepare(&host->table, "\x18\x63", 2, &(void *){ NULL }), SONDE_PLUGIN_BAD_CONFIG);
    assert_contains(&host->failure, "sys_meminfo_counters holds 99");
}

static void mappings_are_listed_and_summed_by_kind(void **state)
{
    struct fake_host *host = *state;
    write_app(host);
    assert_int_equal(
        start(host, "pid: 7 report_process_mem_info: true report_smaps_mem_info: true report_app_mem_info: true"), 0);
    Pb__ProcessMemoryInfo *app = sample(host)->processesinfo[0];
    assert_int_equal(app->vm_rss_kb, 636);
    assert_int_equal(app->oom_score_adj, -900);
    assert_int_equal(app->n_smapinfo, 4);
    assert_string_equal(app->smapinfo[0]->path, "/opt/my app/run (deleted)");
    assert_string_equal(app->smapinfo[0]->end_addr, "00410000");
    assert_true(app->smapinfo[1]->reside == 50);
    assert_int_equal(app->smapinfo[1]->dirty, 512);
    assert_int_equal(app->smapinfo[1]->swapper, 12);
    assert_string_equal(app->smapinfo[2]->category, "anonymous");
    assert_int_equal(app->memsummary->code, 4);
    assert_int_equal(app->memsummary->native_heap, 608);
    assert_int_equal(app->memsummary->stack, 8);
    assert_int_equal(app->memsummary->system, 8);
}

static void paths_need_the_system_grant(void **state)
{
    struct fake_host *host = *state;
    write_app(host);
    host->lacks_system_grant = true;
    assert_int_equal(start(host, "pid: 7 report_smaps_mem_info: true"), 0);
    Pb__SmapsInfo **mappings = sample(host)->processesinfo[0]->smapinfo;
    assert_string_equal(mappings[0]->path, "");
    assert_string_equal(mappings[0]->category, "code");
    assert_string_equal(mappings[1]->path, "[heap]");
    assert_contains(&host->notes, "system grant");
}

static void mappings_that_overflow_a_record_go_on_in_the_next(void **state)
{
    struct fake_host *host = *state;
    write_app(host);
    SCOPED(buf) smaps = { 0 };
    for (unsigned i = 0; i < 20000; i++)
        buf_printf(&smaps, "%x000-%x000 r--p 0 0:0 1 /%0200u\nSize: 4 kB\n", i, i + 1, i);
    fake_host_write(host, "/proc/7/smaps", "%s", buf_string(&smaps));
    assert_int_equal(start(host, "pid: 7 report_smaps_mem_info: true"), 0);
    sample(host);
    size_t mappings = 0;
    for (size_t i = 0; i < host->records.count; i++) {
        Pb__MemoryData *data = fake_host_record(host, &pb__memory_data__descriptor, i);
        assert_int_equal(data->processesinfo[0]->pid, 7);
        mappings += data->processesinfo[0]->n_smapinfo;
    }
    assert_int_equal(mappings, 20000);
}

static void the_tree_lists_each_process_once_and_no_held_or_dead_one(void **state)
{
    struct fake_host *host = *state;
    write_app(host);
    fake_host_write_process(host, (struct fake_process){ .pid = 2, .comm = "kthreadd" });
    fake_host_write_process(host, (struct fake_process){ .pid = 8, .comm = "sonde" });
    fake_host_write_process(host, (struct fake_process){ .pid = 9, .comm = "dead", .state = 'Z' });
    assert_int_equal(start(host, "pid: 7 report_process_tree: true"), 0);
    fake_host_target(host, 8)->held = true;
    Pb__MemoryData *data = sample(host);
    assert_int_equal(data->n_processesinfo, 2);
    assert_string_equal(data->processesinfo[0]->name, "app");
    assert_string_equal(data->processesinfo[1]->name, "kthreadd");
}

static void dma_bufs_are_found_where_the_client_may_look(void **state)
{
    struct fake_host *host = *state;
    write_app(host);
    fake_host_link(host, "/proc/7/fd/3", "/dev/null");
    fake_host_link(host, "/proc/7/fd/4", "/dmabuf:frame");
    fake_host_write(host, "/proc/7/fdinfo/4", "pos:\t0\nino:\t55\nsize:\t8294400\nexp_name:\tsystem\nname:\tframe\n");
    assert_int_equal(start(host, "report_dma_mem_info: true"), 0);
    Pb__MemoryData *data = sample(host);
    assert_int_equal(data->n_dmainfo, 1);
    assert_int_equal(data->dmainfo[0]->size, 8294400);
    assert_int_equal(data->dmainfo[0]->ino, 55);
    assert_string_equal(data->dmainfo[0]->exp_name, "system");
    assert_string_equal(data->dmainfo[0]->buf_name, "frame");
    host->denied_uid = 1000;
    assert_int_equal(sample(host)->n_dmainfo, 0);
}

static void fields_without_meaning_give_a_note_and_no_data(void **state)
{
    struct fake_host *host = *state;
    write_system(host);
    assert_int_equal(start(host, "report_fake_data: true report_purgeable_ashmem_info: true"), 0);
    sample(host);
    assert_int_equal(host->records.items[0].size, 0);
    assert_contains(&host->notes, "report_fake_data does nothing");
    assert_contains(&host->notes, "report_purgeable_ashmem_info does nothing");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fake_host_test(only_listed_counters_are_reported),
        fake_host_test(mappings_are_listed_and_summed_by_kind),
        fake_host_test(paths_need_the_system_grant),
        fake_host_test(mappings_that_overflow_a_record_go_on_in_the_next),
        fake_host_test(the_tree_lists_each_process_once_and_no_held_or_dead_one),
        fake_host_test(dma_bufs_are_found_where_the_client_may_look),
        fake_host_test(fields_without_meaning_give_a_note_and_no_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
