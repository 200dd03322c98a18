#include "proto/session_config.h"

#include "common/text.h"
#include "proto/plugin_schemas.h"
#include "proto/text_tree.h"
#include "proto/textproto.h"

static bool is_block(const struct text_node *node, const char *name)
{
    return node->kind == TEXT_BLOCK && strcmp(node->name, name) == 0;
}

// NULL if the plugin has none.
static struct text_node *find_name(const struct text_node *plugin)
{
    for (struct text_node *node = plugin->children; node; node = node->next) {
        if (strcmp(node->name, "name") == 0 || strcmp(node->name, "plugin_name") == 0)
            return node;
    }
    return NULL;
}

static struct sonde_error *missing_name(const struct text_node *plugin)
{
    for (const struct text_node *node = plugin->children; node; node = node->next) {
        struct nearest nearest = { .wanted = node->name };
        nearest_offer(&nearest, "plugin_name");
        if (nearest_is_close(&nearest))
            return text_error(node->place, "a plugin has no field '%s'; the nearest is 'plugin_name'", node->name);
    }
    return text_error(plugin->place, "this block names no plugin; add plugin_name: \"NAME\"");
}

static struct sonde_error *check_available(struct text_node *name, const char *const *available)
{
    struct nearest nearest = { .wanted = buf_string(&name->value) };
    for (; *available; available++) {
        if (strcmp(*available, nearest.wanted) == 0)
            return NULL;
        nearest_offer(&nearest, *available);
    }
    struct sonde_error *err = text_error(name->value_place, "the device has no plugin '%.60s'", nearest.wanted);
    return nearest.best ? sonde_error_hint(err, "the nearest is '%s'", nearest.best) : err;
}

static struct sonde_error *check_name(const struct text_node *root, const struct text_node *plugin,
                                      struct text_node *name, const char *const *available)
{
    if (name->kind != TEXT_STRING)
        return text_error(name->value_place, "'%s' takes a string in quotes", name->name);
    for (const struct text_node *earlier = root->children; earlier != plugin; earlier = earlier->next) {
        struct text_node *other = is_block(earlier, "plugin_configs") ? find_name(earlier) : NULL;
        if (other && strcmp(buf_string(&other->value), buf_string(&name->value)) == 0)
            return text_error(name->value_place, "'%.60s' already has a block, on line %u; merge the two",
                              buf_string(&name->value), earlier->place.line);
    }
    return available ? check_available(name, available) : NULL;
}

// Leaves a block that is plain protobuf text for ProfilerPluginConfig.
static struct sonde_error *translate_plugin(struct text_node *plugin, const ProtobufCMessageDescriptor *schema,
                                            const struct textproto_options *options)
{
    for (struct text_node *node = plugin->children; node; node = node->next) {
        if (strcmp(node->name, "plugin_name") == 0)
            memcpy(node->name, "name", sizeof "name");
        if (!is_block(node, "config_data"))
            continue;
        if (schema)
            TRY(textproto_encode(schema, node, options, &node->value));
        else
            text_tree_print(node, &node->value);
        if (node->value.failed)
            return sonde_error_no_memory();
        node->kind = TEXT_STRING;
    }
    return NULL;
}

struct sonde_error *session_config_parse(const char *file_name, struct bytes text,
                                         const struct session_config_options *options, Pb__CreateSessionRequest **ret)
{
    const struct session_config_options given = options ? *options : (struct session_config_options){ 0 };
    const struct textproto_options text_options = { .warn = given.warn, .context = given.context };
    AUTO(text_node) root = NULL;
    TRY(text_tree_parse(file_name, text, &root));
    if (!root->children)
        return text_error((struct text_place){ file_name, 1, 1 }, "the config is empty; add a plugin_configs block");
    for (struct text_node *plugin = root->children; plugin; plugin = plugin->next) {
        if (!is_block(plugin, "plugin_configs"))
            continue;
        struct text_node *name = find_name(plugin);
        if (!name)
            return missing_name(plugin);
        TRY(check_name(root, plugin, name, given.plugin_names));
        TRY(translate_plugin(plugin, plugin_config_schema(buf_string(&name->value)), &text_options));
    }
    SCOPED(buf) encoded = { 0 };
    TRY(textproto_encode(&pb__create_session_request__descriptor, root, &text_options, &encoded));
    TRY(message_unpack(&pb__create_session_request__descriptor, buf_bytes(&encoded), ret));
    (*ret)->request_id = 1;
    return NULL;
}
