#include "plugins/timing/program/pattern.h"

#include <string.h>

bool pattern_matches(const char *pattern, const char *text)
{
    const char *after_star = NULL, *retry = NULL;
    while (*text) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = text;
        } else if (*pattern == '?' || *pattern == *text) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++retry;
        } else {
            return false;
        }
    }
    return !pattern[strspn(pattern, "*")];
}

struct name {
    char *text;
    size_t size, capacity;
};

static void append(struct name *name, const char *text, size_t size)
{
    size = MIN(size, name->capacity - 1 - name->size);
    memcpy(name->text + name->size, text, size);
    name->size += size;
    name->text[name->size] = '\0';
}

static void append_part(struct name *name, const char *prefix, const char *text, size_t size)
{
    append(name, "::", name->size ? 2 : 0);
    append(name, prefix, strlen(prefix));
    append(name, text, size);
}

// "3Box"
static const char *read_identifier(const char *at, struct bytes *ret)
{
    size_t size = 0;
    for (; *at >= '0' && *at <= '9'; at++)
        size = MIN(size * 10 + (size_t)(*at - '0'), UINT16_MAX);
    *ret = (struct bytes){ (const uint8_t *)at, strnlen(at, size) };
    return at + ret->size;
}

bool pattern_plain_name(const char *symbol, char *text, size_t capacity)
{
    if (strncmp(symbol, "_Z", 2) != 0)
        return false;
    const char *at = symbol + 2 + strspn(symbol + 2, "Z"); // What is local to a function goes by that one's name.
    bool is_nested = *at == 'N';
    at += strspn(at, is_nested ? "NrVKRO" : "");
    struct name name = { text, 0, capacity };
    struct bytes last = { (const uint8_t *)"", 0 }, tag;
    *text = '\0';
    if (at[0] == 'S' && at[1] >= 'a' && at[1] <= 'z') {
        append_part(&name, "", "std", 3);
        at += 2;
    }
    do {
        at += *at == 'L';
        if (*at >= '1' && *at <= '9') {
            at = read_identifier(at, &last);
            append_part(&name, "", (const char *)last.data, last.size);
        } else if ((*at == 'C' || *at == 'D') && at[1] >= '0' && at[1] <= '9') {
            append_part(&name, *at == 'D' ? "~" : "", (const char *)last.data, last.size);
            at += 2;
        } else {
            if (*at >= 'a' && *at <= 'z')
                append_part(&name, "", "operator", strlen("operator"));
            break;
        }
        while (*at == 'B')
            at = read_identifier(at + 1, &tag);
    } while (is_nested);
    if (*at == 'I')
        append(&name, strcmp(text, "std") == 0 ? "::<>" : "<>", strcmp(text, "std") == 0 ? 4 : 2);
    return true;
}
