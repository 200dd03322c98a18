#include "plugins/support/cpu_list.h"

#include "common/procfs.h"

enum {
    MAX_CPUS = 8192,
};

static bool skip_if(struct bytes *text, uint8_t wanted)
{
    if (!text->size || text->data[0] != wanted)
        return false;
    text->data++;
    text->size--;
    return true;
}

bool cpu_list_parse(struct bytes text, struct cpu_list *list)
{
    do {
        uint64_t first, last;
        if (!proc_next_number(&text, &first))
            return false;
        last = first;
        if ((skip_if(&text, '-') && !proc_next_number(&text, &last)) || last < first || last >= MAX_CPUS)
            return false;
        for (uint64_t cpu = first; cpu <= last; cpu++) {
            if (list->count == MAX_CPUS || !vec_push(list, (uint32_t)cpu))
                return false;
        }
    } while (skip_if(&text, ','));
    skip_if(&text, '\n');
    return !text.size;
}

bool cpu_list_read(int dir_fd, const char *path, struct cpu_list *list)
{
    SCOPED(buf) text = { 0 };
    return proc_read(dir_fd, path, &text) && cpu_list_parse(buf_bytes(&text), list);
}

bool cpu_list_has(const struct cpu_list *list, uint32_t cpu)
{
    VEC_EACH(member, list) {
        if (*member == cpu)
            return true;
    }
    return false;
}
