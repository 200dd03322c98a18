// Protobuf text as a tree, before any schema gives it a meaning.
#pragma once

#include "proto/text_lexer.h"

enum text_kind {
    TEXT_WORD,
    TEXT_STRING,
    TEXT_BLOCK,
};

// One `name: value` or `name { ... }`. A list, `name: [a, b]`, becomes a node for each item.
struct text_node {
    char *name; // NULL for the root.
    enum text_kind kind;
    struct buf value;
    struct text_place place, value_place;
    struct text_node *children, *next;
};

// The root is a block. `file_name` must outlive the tree.
struct sonde_error *text_tree_parse(const char *file_name, struct bytes text, struct text_node **ret);

// Frees the node, its children and the nodes behind it.
void text_node_destroy(struct text_node *node);
DEFINE_AUTO(text_node)

// Appends a block's contents as one `name: value`, `name {` or `}` a line, with no indent and no comments.
void text_tree_print(const struct text_node *block, struct buf *out);
