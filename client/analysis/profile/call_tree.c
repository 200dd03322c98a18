#include "client/analysis/profile/call_tree.h"

struct sibling_order {
    const struct call_tree *tree;
    const struct groups *groups;
    bool by_name;
};

static bool add_path(struct call_tree *tree, struct map *children, const struct id_vec *path, size_t kept,
                     int64_t weight)
{
    uint32_t node = 0;
    weight_add(&tree->items[0].total, weight);
    for (size_t i = 0; i < path->count; i++) {
        uint32_t group = path->items[i < kept ? i : path->count - 1 - (i - kept)];
        uint64_t *child = map_slot(children, (uint64_t)node << 32 | group);
        if (!child || (!*child && !vec_push(tree, (struct call_node){ node, group, .depth = (uint32_t)i + 1 })))
            return false;
        if (!*child)
            *child = tree->count - 1;
        node = (uint32_t)*child;
        weight_add(&tree->items[node].total, weight);
    }
    weight_add(&tree->items[node].self, weight);
    return true;
}

static int compare_nodes(const void *a, const void *b, void *context)
{
    const struct sibling_order *order = context;
    const struct call_node *first = &order->tree->items[*(const uint32_t *)a];
    const struct call_node *second = &order->tree->items[*(const uint32_t *)b];
    if (first->parent != second->parent)
        return first->parent < second->parent ? -1 : 1;
    if (!order->by_name && first->total != second->total)
        return first->total > second->total ? -1 : 1;
    return groups_compare(order->groups, first->group, second->group);
}

static bool link_children(struct call_tree *tree, struct sibling_order order)
{
    size_t count = tree->count - 1;
    AUTO_FREE uint32_t *ids = calloc(count + 1, sizeof *ids);
    if (!ids)
        return false;
    for (size_t i = 0; i < count; i++)
        ids[i] = (uint32_t)i + 1;
    qsort_r(ids, count, sizeof *ids, compare_nodes, &order);
    while (count--) {
        struct call_node *node = &tree->items[ids[count]];
        node->next_sibling = tree->items[node->parent].first_child;
        tree->items[node->parent].first_child = ids[count];
    }
    return true;
}

struct sonde_error *call_tree_init(struct call_tree *tree, struct groups *groups, unsigned flags)
{
    SCOPED(map) children = { 0 };
    if (!vec_add(tree))
        return sonde_error_no_memory();
    VEC_EACH(entry, &groups->profile->entries) {
        if (!entry->weight || (flags & TREE_POSITIVE && entry->weight < 0))
            continue;
        groups_path(groups, entry);
        // Bottom up, only a task stays in front; the rest of the path is read backwards.
        size_t kept = flags & TREE_BOTTOM_UP ? groups_are_tasks(groups) : groups->path.count;
        if (groups->failed || !add_path(tree, &children, &groups->path, kept, entry->weight))
            return sonde_error_no_memory();
    }
    return link_children(tree, (struct sibling_order){ tree, groups, flags & TREE_BY_NAME }) ? NULL
                                                                                             : sonde_error_no_memory();
}

uint32_t call_tree_next(const struct call_tree *tree, uint32_t node, bool descend)
{
    if (descend && tree->items[node].first_child)
        return tree->items[node].first_child;
    while (node && !tree->items[node].next_sibling)
        node = tree->items[node].parent;
    return tree->items[node].next_sibling;
}
