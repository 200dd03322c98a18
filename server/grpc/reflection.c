#include "server/grpc/reflection.h"

#include "common/text.h"
#include "common/vec.h"
#include "proto/pb.h"

// The fields of schema/reflection.proto.
enum {
    HOST = 1,
    FILE_BY_FILENAME = 3,
    FILE_CONTAINING_SYMBOL = 4,
    FILE_CONTAINING_EXTENSION = 5,
    ALL_EXTENSION_NUMBERS = 6,
    LIST_SERVICES = 7,

    ORIGINAL_REQUEST = 2,
    FILES_RESPONSE = 4,
    EXTENSIONS_RESPONSE = 5,
    SERVICES_RESPONSE = 6,
    ERROR_RESPONSE = 7,

    ONLY_FIELD = 1, // The name or the list that is all of a small message.
    ERROR_CODE = 1,
    ERROR_MESSAGE = 2,
};

// Those of protobuf's descriptor.proto. Every kind of descriptor has its name first.
enum {
    NAME = 1,
    FILE_PACKAGE = 2,
    FILE_DEPENDENCY = 3,
    FILE_SERVICE = 6
};

enum kind {
    A_FILE,
    A_MESSAGE,
    A_SERVICE,
    A_LEAF
};

// The fields in which a descriptor holds others.
static const struct member {
    enum kind parent;
    uint32_t field;
    enum kind kind;
} members[] = {
    { A_FILE, 4, A_MESSAGE },            // message_type
    { A_FILE, 5, A_LEAF },               // enum_type
    { A_FILE, FILE_SERVICE, A_SERVICE }, // service
    { A_MESSAGE, 2, A_LEAF },            // field
    { A_MESSAGE, 3, A_MESSAGE },         // nested_type
    { A_MESSAGE, 4, A_LEAF },            // enum_type
    { A_MESSAGE, 8, A_LEAF },            // oneof_decl
    { A_SERVICE, 2, A_LEAF },            // method
};

VEC_TYPE(file_vec, struct bytes)

static struct bytes field_of(struct bytes descriptor, uint32_t number)
{
    struct pb_reader reader = pb_read(descriptor);
    for (struct pb_field field; pb_next(&reader, &field);)
        if (field.number == number)
            return field.bytes;
    return (struct bytes){ 0 };
}

static bool starts_with(struct bytes text, struct bytes start)
{
    return text.size >= start.size && (!start.size || memcmp(text.data, start.data, start.size) == 0);
}

static bool is_named(struct bytes descriptor, struct bytes name)
{
    struct bytes own = field_of(descriptor, NAME);
    return own.size == name.size && starts_with(own, name);
}

// Takes "scope." off the front of `symbol`, if it is there.
static bool enter_scope(struct bytes *symbol, struct bytes scope)
{
    if (symbol->size <= scope.size || !starts_with(*symbol, scope) || symbol->data[scope.size] != '.')
        return false;
    *symbol = (struct bytes){ symbol->data + scope.size + 1, symbol->size - scope.size - 1 };
    return true;
}

// It recurses as deep as our own schemas nest.
static bool defines(struct bytes descriptor, enum kind kind, struct bytes symbol)
{
    struct pb_reader reader = pb_read(descriptor);
    for (struct pb_field field; pb_next(&reader, &field);) {
        for (const struct member *member = members; member < members + COUNT_OF(members); member++) {
            if (member->parent != kind || member->field != field.number)
                continue;
            struct bytes rest = symbol;
            if (is_named(field.bytes, symbol) ||
                (enter_scope(&rest, field_of(field.bytes, NAME)) && defines(field.bytes, member->kind, rest)))
                return true;
        }
    }
    return false;
}

static bool has_symbol(struct bytes file, struct bytes symbol)
{
    struct bytes package = field_of(file, FILE_PACKAGE);
    return (!package.size || enter_scope(&symbol, package)) && defines(file, A_FILE, symbol);
}

// No bytes if there is none.
static struct bytes find_file(bool (*matches)(struct bytes file, struct bytes wanted), struct bytes wanted)
{
    struct pb_reader reader = pb_read(embedded_schemas);
    for (struct pb_field file; pb_next(&reader, &file);)
        if (matches(file.bytes, wanted))
            return file.bytes;
    return (struct bytes){ 0 };
}

static void put_with_imports(struct buf *response, struct bytes file, struct file_vec *sent)
{
    VEC_EACH(earlier, sent)
        if (earlier->data == file.data)
            return;
    response->failed |= !vec_push(sent, file);
    pb_put_bytes(response, ONLY_FIELD, file.data, file.size);
    struct pb_reader reader = pb_read(file);
    for (struct pb_field field; pb_next(&reader, &field);)
        if (field.number == FILE_DEPENDENCY)
            put_with_imports(response, find_file(is_named, field.bytes), sent);
}

static void put_error(struct buf *response, enum sonde_code code, const char *text)
{
    size_t begin = pb_begin(response, ERROR_RESPONSE);
    pb_put_uint(response, ERROR_CODE, code);
    pb_put_string(response, ERROR_MESSAGE, text);
    pb_end(response, begin);
}

static void put_file(struct buf *response, struct bytes file)
{
    if (!file.size) {
        put_error(response, SONDE_NOT_FOUND, "sonded's schemas have nothing of that name");
        return;
    }
    SCOPED(file_vec) sent = { 0 };
    size_t begin = pb_begin(response, FILES_RESPONSE);
    put_with_imports(response, file, &sent);
    pb_end(response, begin);
}

static void put_no_extensions(struct buf *response, struct bytes type)
{
    if (!find_file(has_symbol, type).size) {
        put_error(response, SONDE_NOT_FOUND, "sonded's schemas have no such type");
        return;
    }
    size_t begin = pb_begin(response, EXTENSIONS_RESPONSE);
    pb_put_bytes(response, ONLY_FIELD, type.data, type.size);
    pb_end(response, begin);
}

static void put_service(struct buf *response, struct bytes package, struct bytes name)
{
    size_t service = pb_begin(response, ONLY_FIELD), full_name = pb_begin(response, NAME);
    buf_append(response, package.data, package.size);
    if (package.size)
        buf_append_byte(response, '.');
    buf_append(response, name.data, name.size);
    pb_end(response, full_name);
    pb_end(response, service);
}

static void put_services(struct buf *response)
{
    size_t begin = pb_begin(response, SERVICES_RESPONSE);
    struct pb_reader files = pb_read(embedded_schemas);
    for (struct pb_field file; pb_next(&files, &file);) {
        struct pb_reader reader = pb_read(file.bytes);
        for (struct pb_field field; pb_next(&reader, &field);)
            if (field.number == FILE_SERVICE)
                put_service(response, field_of(file.bytes, FILE_PACKAGE), field_of(field.bytes, NAME));
    }
    pb_end(response, begin);
}

struct sonde_error *reflection_answer(struct bytes request, struct buf *response)
{
    struct pb_field fields[LIST_SERVICES + 1] = { 0 };
    if (!pb_gather(request, fields, COUNT_OF(fields)))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the request is not a ServerReflectionRequest");
    if (fields[HOST].bytes.size)
        pb_put_text(response, HOST, fields[HOST].bytes.data, fields[HOST].bytes.size);
    pb_put_bytes(response, ORIGINAL_REQUEST, request.data, request.size);
    if (fields[FILE_BY_FILENAME].number)
        put_file(response, find_file(is_named, fields[FILE_BY_FILENAME].bytes));
    else if (fields[FILE_CONTAINING_SYMBOL].number)
        put_file(response, find_file(has_symbol, fields[FILE_CONTAINING_SYMBOL].bytes));
    else if (fields[FILE_CONTAINING_EXTENSION].number)
        put_error(response, SONDE_NOT_FOUND, "sonded's schemas have no extensions");
    else if (fields[ALL_EXTENSION_NUMBERS].number)
        put_no_extensions(response, fields[ALL_EXTENSION_NUMBERS].bytes);
    else if (fields[LIST_SERVICES].number)
        put_services(response);
    else
        put_error(response, SONDE_INVALID_ARGUMENT, "the request asks for nothing");
    return response->failed ? sonde_error_no_memory() : NULL;
}
