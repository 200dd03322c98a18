#include "proto/text_tree.h"

#include <ctype.h>

enum {
    MAX_DEPTH = 32,
    MAX_NAME = 128,
    MAX_NODES = 100000,
};

struct parser {
    struct text_lexer lexer;
    unsigned depth;
    size_t node_count;
};

static struct sonde_error *parse_fields(struct parser *parser, struct text_node *block, int closer);

void text_node_destroy(struct text_node *node)
{
    while (node) {
        struct text_node *next = node->next;
        text_node_destroy(node->children);
        buf_deinit(&node->value);
        free(node->name);
        free(node);
        node = next;
    }
}

static struct sonde_error *unexpected(struct text_lexer *lexer, const char *wanted)
{
    switch (lexer->token) {
    case TOKEN_END:
        return text_error(lexer->place, "expected %s, but the text ends here", wanted);
    case TOKEN_WORD:
        return text_error(lexer->place, "expected %s, not '%.60s'", wanted, buf_string(&lexer->value));
    case TOKEN_STRING:
        return text_error(lexer->place, "expected %s, not the string \"%.60s\"", wanted, buf_string(&lexer->value));
    default:
        return text_error(lexer->place, "expected %s, not '%c'", wanted, lexer->token);
    }
}

static struct sonde_error *parse_block(struct parser *parser, struct text_node *node)
{
    int closer = parser->lexer.token == '{' ? '}' : '>';
    if (++parser->depth > MAX_DEPTH)
        return text_error(node->value_place, "blocks are nested more than %d deep", MAX_DEPTH);
    node->kind = TEXT_BLOCK;
    TRY(text_lexer_advance(&parser->lexer));
    TRY(parse_fields(parser, node, closer));
    parser->depth--;
    return NULL;
}

// The field that is being read, and where in its block the next node goes.
struct field {
    char name[MAX_NAME];
    struct text_place place;
    bool has_colon;
    struct text_node **tail;
};

static struct sonde_error *parse_value(struct parser *parser, struct field *field)
{
    struct text_lexer *lexer = &parser->lexer;
    if (++parser->node_count > MAX_NODES)
        return text_error(lexer->place, "there are more than %d fields", MAX_NODES);
    struct text_node *node = *field->tail = malloc(sizeof *node);
    if (!node)
        return sonde_error_no_memory();
    *node = (struct text_node){ .name = strdup(field->name), .place = field->place, .value_place = lexer->place };
    field->tail = &node->next;

    if (lexer->token == '{' || lexer->token == '<') {
        TRY(parse_block(parser, node));
    } else if (!field->has_colon) {
        return sonde_error_hint(unexpected(lexer, "':' or '{'"), "write '%s: VALUE'", field->name);
    } else if (lexer->token == TOKEN_WORD || lexer->token == TOKEN_STRING) {
        node->kind = lexer->token == TOKEN_WORD ? TEXT_WORD : TEXT_STRING;
        buf_append(&node->value, lexer->value.data, lexer->value.size);
    } else {
        return unexpected(lexer, "a value");
    }
    TRY(!node->name || node->value.failed ? sonde_error_no_memory() : text_lexer_advance(lexer));
    if (lexer->token == ':' && node->value_place.line > field->place.line && node->kind == TEXT_WORD)
        return text_error(field->place, "'%s' has no value", field->name);
    return NULL;
}

static struct sonde_error *parse_list(struct parser *parser, struct field *field)
{
    struct text_lexer *lexer = &parser->lexer;
    TRY(text_lexer_advance(lexer));
    while (lexer->token != ']') {
        TRY(parse_value(parser, field));
        if (lexer->token == ',')
            TRY(text_lexer_advance(lexer));
        else if (lexer->token != ']')
            return unexpected(lexer, "',' or ']'");
    }
    return text_lexer_advance(lexer);
}

static struct sonde_error *parse_field(struct parser *parser, struct field *field)
{
    struct text_lexer *lexer = &parser->lexer;
    const char *name = buf_string(&lexer->value);
    if (lexer->token != TOKEN_WORD || !(isalpha((uint8_t)*name) || *name == '_') || lexer->value.size >= MAX_NAME)
        return unexpected(lexer, "the name of a field");
    memcpy(field->name, name, lexer->value.size + 1);
    field->place = lexer->place;
    TRY(text_lexer_advance(lexer));
    field->has_colon = lexer->token == ':';
    if (field->has_colon)
        TRY(text_lexer_advance(lexer));
    TRY(lexer->token == '[' ? parse_list(parser, field) : parse_value(parser, field));
    return lexer->token == ',' || lexer->token == ';' ? text_lexer_advance(lexer) : NULL;
}

static struct sonde_error *parse_fields(struct parser *parser, struct text_node *block, int closer)
{
    struct field field = { .tail = &block->children };
    while (parser->lexer.token != closer) {
        if (parser->lexer.token == TOKEN_END)
            return text_error(block->value_place, "the block '%s' is never closed; add a '%c'", block->name, closer);
        TRY(parse_field(parser, &field));
    }
    return NULL;
}

static void parser_deinit(struct parser *parser)
{
    text_lexer_deinit(&parser->lexer);
}

struct sonde_error *text_tree_parse(const char *file_name, struct bytes text, struct text_node **ret)
{
    SCOPED(parser) parser = { 0 };
    TRY(text_lexer_init(&parser.lexer, file_name, text));
    if (parser.lexer.token == '{' || parser.lexer.token == '[')
        return text_error(parser.lexer.place, "this looks like JSON, but a config is protobuf text: no outer braces, "
                                              "and fields such as 'name: value' or 'name { ... }'");
    AUTO(text_node) root = calloc(1, sizeof *root);
    if (!root)
        return sonde_error_no_memory();
    root->kind = TEXT_BLOCK;
    TRY(parse_fields(&parser, root, TOKEN_END));
    *ret = TAKE(root);
    return NULL;
}

void text_tree_print(const struct text_node *block, struct buf *out)
{
    for (const struct text_node *node = block->children; node; node = node->next) {
        buf_append_string(out, node->name);
        buf_append_string(out, node->kind == TEXT_BLOCK ? " {\n" : ": ");
        if (node->kind == TEXT_BLOCK)
            text_tree_print(node, out);
        else if (node->kind == TEXT_STRING)
            text_append_quoted(out, buf_bytes(&node->value));
        else
            buf_append(out, node->value.data, node->value.size);
        buf_append_string(out, node->kind == TEXT_BLOCK ? "}\n" : "\n");
    }
}
