#include "plugins/support/drm_clients.h"

#include "plugins/support/nodes.h"

enum {
    MOST_DESCRIPTORS = 64, // Of one process.
    YOUNG_SAMPLES = 3,     // Programs tend to open the GPU soon after they start.
};

struct descriptor {
    int32_t fd;
    struct node *node;
    struct sysfs_name device; // Of the file in /dev, if /sys knows it.
    bool is_open;
};

struct entry {
    struct process process;
    VEC(struct descriptor) descriptors;
    bool has_run_since_search;
};

struct search {
    const struct sonde_host *host;
    struct entry *entry;
    bool failed;
};

static void forget(struct process *process)
{
    struct entry *entry = (struct entry *)process;
    VEC_EACH(descriptor, &entry->descriptors)
        node_destroy(descriptor->node);
    vec_deinit(&entry->descriptors);
}

static struct descriptor *descriptor_for(struct search *search, int32_t fd)
{
    struct entry *entry = search->entry;
    VEC_EACH(descriptor, &entry->descriptors) {
        if (descriptor->fd == fd)
            return descriptor;
    }
    if (entry->descriptors.count == MOST_DESCRIPTORS)
        return NULL;
    struct node *node = node_create(search->host, sysfs_path("/proc/%d/fdinfo/%d", entry->process.stat.pid, fd).text);
    if (node && vec_push(&entry->descriptors, (struct descriptor){ .fd = fd, .node = node }))
        return &entry->descriptors.items[entry->descriptors.count - 1];
    node_destroy(node);
    search->failed = true;
    return NULL;
}

static void consider(void *context, int32_t fd, const char *link)
{
    struct search *search = context;
    const char *class = strncmp(link, "/dev/dri/", strlen("/dev/dri/")) == 0       ? "drm"
                        : strncmp(link, "/dev/accel/", strlen("/dev/accel/")) == 0 ? "accel"
                                                                                   : NULL;
    struct descriptor *descriptor = class ? descriptor_for(search, fd) : NULL;
    if (!descriptor)
        return;
    descriptor->is_open = true;
    descriptor->device =
        sysfs_link(sysfs_path("%s/sys/class/%s%s", search->host->root, class, strrchr(link, '/')).text, "device");
}

static bool is_young(const struct poller *poller, const struct process *process)
{
    return process->first_sample && poller->samples - process->first_sample < YOUNG_SAMPLES;
}

// To look at every descriptor of every process would cost more than all else, and only one that runs can open a file.
static struct sonde_error *find_descriptors(struct poller *poller, struct entry *entry)
{
    const struct process *process = &entry->process;
    entry->has_run_since_search |= process->has_run;
    if (!entry->has_run_since_search || !(process->is_due || is_young(poller, process)) || process_is_held(process) ||
        process->stat.flags & PROC_FLAG_KERNEL_THREAD)
        return NULL;
    entry->has_run_since_search = false;
    VEC_EACH(descriptor, &entry->descriptors)
        descriptor->is_open = false;
    struct search search = { poller->host, entry };
    process_each_fd(poller, process, consider, &search);
    for (size_t i = entry->descriptors.count; i--;) {
        if (!entry->descriptors.items[i].is_open) {
            node_destroy(entry->descriptors.items[i].node);
            vec_remove(&entry->descriptors, i);
        }
    }
    return search.failed ? sonde_error_no_memory() : NULL;
}

// Without an id, descriptors cannot be told from their duplicates, so a process has one client on each device.
static struct drm_client *find_client(struct drm_clients *clients, const struct drm_client *wanted)
{
    struct drm_value id = wanted->usage.client_id;
    VEC_EACH(client, &clients->all) {
        if (client->usage.client_id.is_known == id.is_known &&
            (id.is_known ? client->usage.client_id.number == id.number : client->pid == wanted->pid) &&
            strcmp(client->device.text, wanted->device.text) == 0)
            return client;
    }
    return NULL;
}

static struct sonde_error *account(struct drm_clients *clients, const struct poller *poller,
                                   const struct process *process, const struct descriptor *descriptor)
{
    const struct node *node = descriptor->node;
    struct drm_client now = { .process = process, .pid = process->stat.pid, .last_sample = poller->samples };
    if (!node->is_fresh || !drm_usage_parse(buf_bytes(&node->answer.text), &now.usage))
        return NULL;
    now.to = node->answer.time;
    now.device = now.usage.pci_slot.text[0]   ? now.usage.pci_slot
                 : descriptor->device.text[0] ? descriptor->device
                                              : now.usage.driver;
    struct drm_client *client = find_client(clients, &now);
    if (!client)
        return vec_push(&clients->all, now) ? NULL : sonde_error_no_memory();
    if (client->process) {
        // Login managers and display servers open the device and hand it on, so the younger process is its user.
        if (process->start_time > client->process->start_time)
            client->process = process;
    } else if (now.to > client->to) {
        now.from = client->to;
        for (size_t i = 0; i < now.usage.engines.count; i++)
            now.busy[i] = drm_usage_busy(&client->usage, &now.usage.engines.items[i], now.to - now.from);
        *client = now;
    }
    return NULL;
}

static struct sonde_error *read_descriptors(struct drm_clients *clients, struct poller *poller)
{
    SCOPED(node_vec) nodes = { 0 };
    VEC_EACH(process, &clients->table.processes) {
        struct entry *entry = (struct entry *)*process;
        TRY(find_descriptors(poller, entry));
        (*process)->can_wait = !entry->descriptors.count && !is_young(poller, *process);
        VEC_EACH(descriptor, &entry->descriptors) {
            node_give(descriptor->node, process_open(poller, *process, sysfs_name("fdinfo/%d", descriptor->fd).text));
            if (!vec_push(&nodes, descriptor->node))
                return sonde_error_no_memory();
        }
        // Each holds one of the server's descriptors until it is read.
        if (nodes.count >= MOST_DESCRIPTORS) {
            TRY(nodes_read(&nodes));
            nodes.count = 0;
        }
    }
    return nodes_read(&nodes);
}

struct sonde_error *drm_clients_update(struct drm_clients *clients, struct poller *poller)
{
    if (!poller->samples)
        clients->table = (struct process_table){ .entry_size = sizeof(struct entry),
                                                 .forget = forget,
                                                 .everyone = !poller->host->is_targeted(poller->host),
                                                 .skips_idle = true };
    for (size_t i = clients->all.count; i--;) {
        clients->all.items[i].process = NULL;
        if (poller->samples - clients->all.items[i].last_sample > PROCESS_REFRESH_SAMPLES)
            vec_remove(&clients->all, i);
    }
    TRY(process_table_update(&clients->table, poller));
    TRY(read_descriptors(clients, poller));
    VEC_EACH(process, &clients->table.processes) {
        VEC_EACH(descriptor, &((struct entry *)*process)->descriptors)
            TRY(account(clients, poller, *process, descriptor));
    }
    return NULL;
}

void drm_clients_deinit(struct drm_clients *clients)
{
    vec_deinit(&clients->all);
    process_table_deinit(&clients->table);
}

bool drm_is_present(const struct sonde_host *host)
{
    SCOPED(sysfs_list) cards = sysfs_list(sysfs_path("%s/sys/class/drm", host->root).text, "card*");
    SCOPED(sysfs_list) accelerators = sysfs_list(sysfs_path("%s/sys/class/accel", host->root).text, "accel*");
    return sysfs_next(&cards) || sysfs_next(&accelerators);
}
