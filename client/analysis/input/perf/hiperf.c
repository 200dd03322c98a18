#include "client/analysis/input/perf/hiperf.h"

#define MAX_KERNEL_FUNCTION MIB

// A node is an address, then the index of its caller's node, then a bit for the kernel. An id is an index and a count.
enum {
    ADDRESS_BITS = 40,
    OLD_INDEX_BITS = 20,
    INDEX_BITS = 23,
};

static uint64_t low_bits(uint64_t value, unsigned count)
{
    return value & ((UINT64_C(1) << count) - 1);
}

void hiperf_tables_deinit(struct hiperf_tables *tables)
{
    VEC_EACH(file, &tables->files)
        symbol_table_deinit(&file->symbols);
    vec_deinit(&tables->files);
    map_deinit(&tables->file_of_path);
    map_deinit(&tables->nodes);
}

static void read_file(struct hiperf_file *file, struct trace *trace, bool is_kernel, struct cursor *data)
{
    take_u32(data); // Its kind, whose numbers differ between versions.
    file->bias = take_u64(data);
    file->bias -= take_u64(data);
    struct bytes build_id = take_text(data);
    file->build_id = build_id.size ? trace_intern(trace, build_id) : 0;
    for (uint32_t count = take_u32(data); count && !data->failed; count--) {
        uint64_t start = take_u64(data), size = take_u32(data);
        struct bytes name = take_text(data);
        // Kernel symbols have no size, but each that a sample met is listed, so the nearest one is right.
        size = is_kernel && !size ? MAX_KERNEL_FUNCTION : size;
        if (name.size)
            trace->failed |= !symbol_table_add(&file->symbols, start, size, name, SYMBOL_GLOBAL);
    }
    symbol_table_sort(&file->symbols);
}

bool hiperf_read_symbols(struct hiperf_tables *tables, struct trace *trace, struct cursor data)
{
    for (uint32_t count = take_u32(&data); count && !data.failed && !trace->failed; count--) {
        struct bytes name = take_text(&data);
        string_id path = trace_intern(trace, name);
        struct hiperf_file *file = vec_add(&tables->files);
        trace->failed |= !file || !map_put(&tables->file_of_path, path, tables->files.count - 1);
        if (file)
            read_file(file, trace, bytes_equal_string(name, KERNEL_PATH), &data);
    }
    return !data.failed;
}

const struct hiperf_file *hiperf_find_file(const struct hiperf_tables *tables, string_id path)
{
    const uint64_t *index = map_find(&tables->file_of_path, path);
    return index ? &tables->files.items[*index] : NULL;
}

// The file does not say how wide an index is, but only the right width links every node to another.
static bool all_nodes_link(const struct hiperf_tables *tables, unsigned index_bits)
{
    MAP_EACH(node, &tables->nodes) {
        uint64_t caller = low_bits(node->value >> ADDRESS_BITS, index_bits);
        if (caller && !map_find(&tables->nodes, node->key >> 32 << 32 | caller))
            return false;
    }
    return true;
}

bool hiperf_read_stacks(struct hiperf_tables *tables, struct trace *trace, struct cursor data)
{
    for (uint32_t processes = take_u32(&data); processes && !data.failed; processes--) {
        uint64_t pid = take_u32(&data);
        take_u32(&data); // The size of hiperf's own table.
        for (uint32_t count = take_u32(&data); count && !data.failed; count--) {
            uint32_t index = take_u32(&data);
            trace->failed |= !map_put(&tables->nodes, pid << 32 | index, take_u64(&data));
        }
    }
    if (data.failed)
        map_clear(&tables->nodes);
    tables->index_bits = all_nodes_link(tables, INDEX_BITS) ? INDEX_BITS : OLD_INDEX_BITS;
    return !data.failed;
}

void hiperf_expand_stack(const struct hiperf_tables *tables, uint32_t pid, uint64_t id, struct buf *chain)
{
    unsigned bits = tables->index_bits;
    uint64_t index = low_bits(id, bits);
    buf_clear(chain);
    for (uint64_t left = MIN(id >> bits, MAX_STACK_DEPTH); left && index; left--) {
        const uint64_t *node = map_find(&tables->nodes, (uint64_t)pid << 32 | index);
        if (!node)
            return;
        uint64_t address = low_bits(*node, ADDRESS_BITS);
        if (*node >> (ADDRESS_BITS + bits) & 1)
            address |= UINT64_MAX << ADDRESS_BITS;
        buf_append(chain, &address, sizeof address);
        index = low_bits(*node >> ADDRESS_BITS, bits);
    }
}
