#include "certs/certs.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "common/file.h"

#define REVOKED_FILE_LIMIT (4 * MIB)

static const char *const role_names[] = {
    [ROLE_VIEWER] = "viewer",
    [ROLE_OPERATOR] = "operator",
    [ROLE_ADMIN] = "admin",
};

const char *role_name(enum role role)
{
    return role_names[role];
}

struct sonde_error *role_parse(const char *name, enum role *ret)
{
    for (size_t role = 0; role < COUNT_OF(role_names); role++) {
        if (strcmp(name, role_names[role]) == 0) {
            *ret = (enum role)role;
            return NULL;
        }
    }
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "there is no role '%s'; use viewer, operator or admin", name);
}

// Leaves out leading zeros. False if there is no room.
static bool serial_append(struct serial *serial, int digit)
{
    size_t length = strcmp(serial->hex, "0") == 0 ? 0 : strlen(serial->hex);
    if (length + 1 == sizeof serial->hex)
        return false;
    serial->hex[length] = (char)digit;
    return true;
}

struct serial serial_from_bytes(struct bytes number)
{
    static const char digits[] = "0123456789abcdef";
    struct serial serial = { "0" };
    for (size_t i = 0; i < number.size; i++) {
        serial_append(&serial, digits[number.data[i] >> 4]);
        serial_append(&serial, digits[number.data[i] & 15]);
    }
    return serial;
}

bool serial_parse(const char *text, size_t size, struct serial *serial)
{
    *serial = (struct serial){ 0 };
    for (size_t i = size > 2 && strncasecmp(text, "0x", 2) == 0 ? 2 : 0; i < size; i++) {
        if (text[i] != ':' && !(isxdigit((uint8_t)text[i]) && serial_append(serial, tolower((uint8_t)text[i]))))
            return false;
    }
    return serial->hex[0] != '\0';
}

static struct sonde_error *revocations_parse(const char *path, char *text, struct revocations *list)
{
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
        text += 3;
    for (unsigned number = 1; text; number++) {
        char *line = strsep(&text, "\n");
        line += strspn(line, " \t");
        size_t size = strcspn(line, "#");
        while (size && isspace((uint8_t)line[size - 1]))
            size--;
        if (!size)
            continue;
        struct serial serial;
        if (!serial_parse(line, size, &serial))
            return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                      "%s:%u: '%.*s' is not a serial number in hex; 'sonde certs revoke' writes this "
                                      "file",
                                      path, number, (int)MIN(size, 80), line);
        if (!vec_push(list, serial))
            return sonde_error_no_memory();
    }
    return NULL;
}

static int compare_serials(const void *left, const void *right)
{
    return strcmp(((const struct serial *)left)->hex, ((const struct serial *)right)->hex);
}

void revocations_sort(struct revocations *list)
{
    vec_sort(list, compare_serials);
    size_t kept = 0;
    VEC_EACH(serial, list)
        if (!kept || compare_serials(serial, &list->items[kept - 1]) != 0)
            list->items[kept++] = *serial;
    list->count = kept;
}

struct sonde_error *revocations_load(const char *dir, struct revocations *list)
{
    char path[PATH_MAX];
    if ((size_t)snprintf(path, sizeof path, "%s/%s", dir, CERTS_REVOKED_FILE) >= sizeof path)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the path %s is too long", dir);
    SCOPED(buf) text = { 0 };
    AUTO(sonde_error) err = file_read(AT_FDCWD, path, REVOKED_FILE_LIMIT, &text);
    if (err && err->errno_value != ENOENT)
        return TAKE(err);

    SCOPED(revocations) loaded = { 0 };
    if (text.size) {
        // Stopping at a zero byte would let everybody behind it back in.
        if (strlen(buf_string(&text)) != text.size)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is not plain text; save it as UTF-8", path);
        TRY(revocations_parse(path, (char *)text.data, &loaded));
    }
    revocations_sort(&loaded);
    revocations_deinit(list);
    *list = loaded;
    loaded.items = NULL;
    return NULL;
}

bool revocations_contain(const struct revocations *list, const struct serial *serial)
{
    return list->count && bsearch(serial, list->items, list->count, sizeof *serial, compare_serials);
}
