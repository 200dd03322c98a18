#include "plugins/memory/dma.h"

#include <stdio.h>

#include "proto/memory.pb-c.h"

enum {
    DATA_DMAINFO = 6
};

struct dma_scan {
    struct poller *poller;
    const struct process *process;
};

static void copy_value(struct bytes text, const char *key, char *to, size_t size)
{
    struct bytes value;
    proc_copy_text(to, size, proc_value(text, key, &value) ? value : (struct bytes){ 0 });
}

static void put_descriptor(void *context, int32_t fd, const char *link)
{
    const struct dma_scan *scan = context;
    // The second is how it looked before Linux 5.3.
    if (strncmp(link, "/dmabuf:", strlen("/dmabuf:")) != 0 && strcmp(link, "anon_inode:dmabuf") != 0)
        return;
    char path[32], exporter[64], name[64];
    snprintf(path, sizeof path, "fdinfo/%d", fd);
    struct bytes text;
    Pb__DmaInfo info = PB__DMA_INFO__INIT;
    if (!process_read(scan->poller, scan->process, path, &text) || !proc_number(text, "size", &info.size))
        return;
    uint64_t inode = 0;
    proc_number(text, "ino", &inode);
    copy_value(text, "exp_name", exporter, sizeof exporter);
    copy_value(text, "name", name, sizeof name);
    info.name = (char *)scan->process->name;
    info.pid = scan->process->stat.pid;
    info.start_time = scan->process->start_time;
    info.fd = fd;
    info.ino = (int32_t)inode;
    info.exp_name = exporter;
    info.buf_name = name;
    message_put(&scan->poller->out, DATA_DMAINFO, &info.base);
}

void dma_put(struct poller *poller, const struct process *process)
{
    process_each_fd(poller, process, put_descriptor, &(struct dma_scan){ poller, process });
}
