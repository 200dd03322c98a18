// A profile's paths, merged into a tree.
#pragma once

#include "client/analysis/profile/groups.h"

// clang-format off
#define GROUPING_OPTIONS                                                                                               \
    { "by", "GROUP", "function (default), module, thread, process or line" },                                          \
    { "bottom-up", NULL, "start at the innermost frames, and go on to their callers" }
// clang-format on

enum call_tree_flags {
    TREE_BOTTOM_UP = 1, // The roots are where the weight is, and their children are their callers.
    TREE_BY_NAME = 2,   // Siblings are in the order of their names, not of their weights.
    TREE_POSITIVE = 4,  // Entries below zero are left out.
};

struct call_node {
    uint32_t parent, group;
    uint32_t first_child, next_sibling; // 0 for none.
    uint32_t depth;                     // 1 for a child of the root.
    int64_t self, total;
};

// Node 0 is the root, which has no group.
VEC_TYPE(call_tree, struct call_node)

struct sonde_error *call_tree_init(struct call_tree *tree, struct groups *groups, unsigned flags);

// The node after this one, parents before their children; 0 at the end. Without `descend` its children are skipped.
uint32_t call_tree_next(const struct call_tree *tree, uint32_t node, bool descend);
