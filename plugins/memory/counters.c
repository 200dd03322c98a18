#include "plugins/memory/counters.h"

#include <ctype.h>

#include "common/text.h"
#include "proto/pb.h"

// SysMeminfo and SysVMeminfo have the same fields.
enum {
    COUNTER_KEY = 1,
    COUNTER_VALUE = 2,
};

struct counter_file {
    const char *name;
    const ProtobufCEnumDescriptor *keys;
    void (*spell)(const ProtobufCEnumValue *key, char *name);
    uint32_t data_field;
    const char *flag_field, *list_field;
};

// The keys that are not simply their enum name in CamelCase.
static const char *const odd_meminfo_names[] = {
    [PB__SYS_MEMINFO_TYPE__PMEM_ACTIVE_ANON] = "Active(anon)",
    [PB__SYS_MEMINFO_TYPE__PMEM_INACTIVE_ANON] = "Inactive(anon)",
    [PB__SYS_MEMINFO_TYPE__PMEM_ACTIVE_FILE] = "Active(file)",
    [PB__SYS_MEMINFO_TYPE__PMEM_INACTIVE_FILE] = "Inactive(file)",
    [PB__SYS_MEMINFO_TYPE__PMEM_SLAB_RECLAIMABLE] = "SReclaimable",
    [PB__SYS_MEMINFO_TYPE__PMEM_SLAB_UNRECLAIMABLE] = "SUnreclaim",
    [PB__SYS_MEMINFO_TYPE__PMEM_COMMITED_AS] = "Committed_AS",
    [PB__SYS_MEMINFO_TYPE__PMEM_KERNEL_RECLAIMABLE] = "KReclaimable",
    [PB__SYS_MEMINFO_TYPE__PMEM_ACTIVE_PURG] = "Active(purg)",
    [PB__SYS_MEMINFO_TYPE__PMEM_INACTIVE_PURG] = "Inactive(purg)",
    [PB__SYS_MEMINFO_TYPE__PMEM_PINED_PURG] = "Pined(purg)",
};

static void spell_meminfo(const ProtobufCEnumValue *key, char *name)
{
    if ((size_t)key->value < COUNT_OF(odd_meminfo_names) && odd_meminfo_names[key->value]) {
        strcpy(name, odd_meminfo_names[key->value]);
        return;
    }
    for (const char *letter = key->name + strlen("PMEM_"); *letter; letter++) {
        if (*letter != '_')
            *name++ = letter[-1] == '_' ? *letter : (char)tolower(*letter);
    }
}

static void spell_vmstat(const ProtobufCEnumValue *key, char *name)
{
    for (const char *letter = key->name + strlen("VMEMINFO_"); *letter; letter++)
        *name++ = (char)tolower(*letter);
}

static const struct counter_file meminfo_file = {
    .name = "meminfo",
    .keys = &pb__sys_meminfo_type__descriptor,
    .spell = spell_meminfo,
    .data_field = 2,
    .flag_field = "report_sysmem_mem_info",
    .list_field = "sys_meminfo_counters",
};

static const struct counter_file vmstat_file = {
    .name = "vmstat",
    .keys = &pb__sys_vmeminfo_type__descriptor,
    .spell = spell_vmstat,
    .data_field = 3,
    .flag_field = "report_sysmem_vmem_info",
    .list_field = "sys_vmeminfo_counters",
};

// What a config says about one file.
struct choice {
    bool enabled;
    const int32_t *numbers;
    size_t count;
};

static bool is_listed(struct choice choice, int32_t number)
{
    for (size_t i = 0; i < choice.count; i++) {
        if (choice.numbers[i] == number)
            return true;
    }
    return false;
}

static int compare_keys(const void *left, const void *right)
{
    return strcmp(((const struct memory_key *)left)->name, ((const struct memory_key *)right)->name);
}

static struct sonde_error *check_numbers(const struct counter_file *file, struct choice choice)
{
    for (size_t i = 0; i < choice.count; i++) {
        if (!protobuf_c_enum_descriptor_get_value(file->keys, choice.numbers[i]))
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s holds %d, which is no %s; memory.proto lists them",
                                      file->list_field, choice.numbers[i], file->keys->short_name);
    }
    return NULL;
}

static struct sonde_error *choose_keys(struct memory_counters *counters, struct poller *poller, struct choice choice,
                                       bool all)
{
    const struct counter_file *file = counters->file;
    struct bytes text, value;
    TRY(poller_read(poller, file->name, &text));
    SCOPED(buf) absent = { 0 };
    for (unsigned i = 0; i < file->keys->n_values; i++) {
        struct memory_key key = { .number = file->keys->values[i].value };
        bool listed = is_listed(choice, key.number);
        if (!key.number || !(all || listed))
            continue;
        file->spell(&file->keys->values[i], key.name);
        if (listed && !proc_value(text, key.name, &value))
            buf_printf(&absent, "%s%s", absent.size ? ", " : "", key.name);
        if (!vec_push(&counters->keys, key))
            return sonde_error_no_memory();
    }
    vec_sort(&counters->keys, compare_keys);
    if (absent.size)
        poller->host->note(poller->host, "this kernel's /proc/%s has no %s", file->name, buf_string(&absent));
    return NULL;
}

static struct sonde_error *init(struct memory_counters *counters, struct poller *poller,
                                const struct counter_file *file, struct choice choice)
{
    const struct sonde_host *host = poller->host;
    bool all = ((const Pb__MemoryConfig *)poller->config)->all_counters;
    counters->file = file;
    TRY(check_numbers(file, choice));
    if (all || (choice.enabled && choice.count))
        return choose_keys(counters, poller, choice, all);
    if (choice.enabled)
        host->note(host, "%s reports no keys while %s is empty; list some, or set all_counters", file->flag_field,
                   file->list_field);
    else if (choice.count)
        host->note(host, "%s does nothing without %s", file->list_field, file->flag_field);
    return NULL;
}

struct sonde_error *memory_counters_init_meminfo(struct memory_counters *counters, struct poller *poller)
{
    const Pb__MemoryConfig *config = poller->config;
    struct choice choice = { config->report_sysmem_mem_info, (const int32_t *)config->sys_meminfo_counters,
                             config->n_sys_meminfo_counters };
    return init(counters, poller, &meminfo_file, choice);
}

struct sonde_error *memory_counters_init_vmstat(struct memory_counters *counters, struct poller *poller)
{
    const Pb__MemoryConfig *config = poller->config;
    struct choice choice = { config->report_sysmem_vmem_info, (const int32_t *)config->sys_vmeminfo_counters,
                             config->n_sys_vmeminfo_counters };
    return init(counters, poller, &vmstat_file, choice);
}

void memory_counters_deinit(struct memory_counters *counters)
{
    vec_deinit(&counters->keys);
}

struct sonde_error *memory_counters_put(const struct memory_counters *counters, struct poller *poller)
{
    if (!counters->keys.count)
        return NULL;
    struct bytes text;
    TRY(poller_read(poller, counters->file->name, &text));
    for (struct bytes name, rest; proc_next_pair(&text, &name, &rest);) {
        struct memory_key wanted;
        proc_copy_text(wanted.name, sizeof wanted.name, name);
        const struct memory_key *key =
            bsearch(&wanted, counters->keys.items, counters->keys.count, sizeof wanted, compare_keys);
        uint64_t value;
        if (!key || !proc_next_number(&rest, &value))
            continue;
        size_t begin = pb_begin(&poller->out, counters->file->data_field);
        pb_put_int(&poller->out, COUNTER_KEY, key->number);
        pb_put_head(&poller->out, COUNTER_VALUE, PB_VARINT, value);
        pb_end(&poller->out, begin);
    }
    return NULL;
}
