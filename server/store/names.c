#include "server/store/names.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "common/clock.h"

#define DIGITS "0123456789"
#define SNAPSHOT_INFIX ".snapshot-"

static bool may_begin_name(char c)
{
    return isascii(c) && (isalnum((uint8_t)c) || c == '_');
}

static bool may_be_in_name(char c)
{
    return may_begin_name(c) || c == '.' || c == '-' || c == '+';
}

struct sonde_error *recording_name_check(const char *name)
{
    size_t size = 0;
    while (may_be_in_name(name[size]))
        size++;
    if (may_begin_name(*name) && !name[size] && size <= RECORDING_NAME_MAX)
        return NULL;
    return sonde_error_create(SONDE_INVALID_ARGUMENT,
                              "'%.120s' cannot name a recording; use up to %d letters, digits, '_', '.', '+' and '-', "
                              "beginning with a letter or a digit",
                              name, RECORDING_NAME_MAX);
}

struct recording_name recording_name_from_path(const char *path)
{
    const char *slash = strrchr(path, '/'), *start = slash ? slash + 1 : path;
    const char *dot = strrchr(start, '.'), *end = dot ? dot : start + strlen(start);
    while (start < end && !may_begin_name(*start))
        start++;
    struct recording_name name = { "recording" };
    if (start < end)
        snprintf(name.text, sizeof name.text, "%.*s", (int)MIN(end - start, RECORDING_NAME_MAX), start);
    for (char *c = name.text; *c; c++)
        if (!may_be_in_name(*c))
            *c = '_';
    return name;
}

struct recording_name recording_name_numbered(const char *name, unsigned number)
{
    struct recording_name numbered;
    snprintf(numbered.text, sizeof numbered.text, "%.*s-%u", RECORDING_NAME_MAX - 11, name, number);
    return numbered;
}

struct file_name file_name_of_part(const char *recording, uint32_t part, uint64_t realtime)
{
    time_t seconds = (time_t)(realtime / NS_PER_S);
    struct tm local = { 0 };
    localtime_r(&seconds, &local);
    char stamp[24] = "";
    strftime(stamp, sizeof stamp, "%Y%m%d_%H%M%S", &local);
    struct file_name name;
    if (part)
        snprintf(name.text, sizeof name.text, "%.*s_%s_%u" RECORDING_SUFFIX, RECORDING_NAME_MAX, recording, stamp,
                 part);
    else
        snprintf(name.text, sizeof name.text, "%.*s" RECORDING_SUFFIX, RECORDING_NAME_MAX, recording);
    return name;
}

struct file_name file_name_of_snapshot(const char *recording, uint32_t number)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%.*s" SNAPSHOT_INFIX "%u" RECORDING_SUFFIX, RECORDING_NAME_MAX, recording,
             number);
    return name;
}

bool file_name_is_snapshot(const char *recording, const char *file)
{
    return strncmp(file + strlen(recording), SNAPSHOT_INFIX, strlen(SNAPSHOT_INFIX)) == 0;
}

bool file_name_parse(const char *recording, const char *file, uint32_t *part)
{
    if (strncmp(file, recording, strlen(recording)) != 0 || strlen(file) >= sizeof(struct file_name))
        return false;
    const char *rest = file + strlen(recording);
    if (file_name_is_snapshot(recording, file)) {
        *part = (uint32_t)strtoul(rest + strlen(SNAPSHOT_INFIX), NULL, 10);
        return *part && strcmp(file, file_name_of_snapshot(recording, *part).text) == 0;
    }
    *part = 0;
    // The date, the time and the part.
    size_t numbers = 0;
    for (; *rest == '_' && isdigit((uint8_t)rest[1]); numbers++) {
        *part = (uint32_t)strtoul(rest + 1, NULL, 10);
        rest += 1 + strspn(rest + 1, DIGITS);
    }
    return (numbers == 0 || numbers == 3) && strcmp(rest, RECORDING_SUFFIX) == 0;
}
