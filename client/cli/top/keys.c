#include "client/cli/top/keys.h"

#include "common/text.h"

// What follows "ESC [" or "ESC O", in the dialects of xterm, rxvt and the Linux console.
static const struct {
    const char *text;
    uint32_t code;
} sequences[] = {
    { "A", KEY_UP },       { "B", KEY_DOWN },       { "C", KEY_RIGHT }, { "D", KEY_LEFT },   { "H", KEY_HOME },
    { "1~", KEY_HOME },    { "7~", KEY_HOME },      { "F", KEY_END },   { "4~", KEY_END },   { "8~", KEY_END },
    { "5~", KEY_PAGE_UP }, { "6~", KEY_PAGE_DOWN }, { "P", KEY_HELP },  { "11~", KEY_HELP }, { "[A", KEY_HELP },
};

// These give the key's size, or 0 if it is not complete.

static size_t decode_escape(struct bytes input, uint32_t *code)
{
    *code = KEY_ESCAPE;
    if (input.size == 1)
        return 0;
    if (input.data[1] != '[' && input.data[1] != 'O')
        return 1;
    *code = KEY_UNKNOWN;
    size_t last = input.size > 2 && input.data[2] == '[' ? 3 : 2;
    while (last < input.size && input.data[last] >= ' ' && input.data[last] < '@')
        last++;
    if (last >= input.size)
        return 0;
    for (size_t i = 0; i < COUNT_OF(sequences); i++)
        if (bytes_equal_string((struct bytes){ input.data + 2, last - 1 }, sequences[i].text))
            *code = sequences[i].code;
    return last + 1;
}

static size_t decode_character(struct bytes input, uint32_t *code)
{
    *code = KEY_UNKNOWN;
    size_t size = text_decode_utf8(input.data, input.size, code);
    if (*code == '\n' || *code == '\b')
        *code = *code == '\n' ? KEY_ENTER : KEY_BACKSPACE;
    return size || input.size < 4 ? size : 1;
}

bool keys_next(struct bytes *input, bool is_all, struct key *ret)
{
    if (!input->size)
        return false;
    bool is_escape = input->data[0] == KEY_ESCAPE;
    size_t size = is_escape ? decode_escape(*input, &ret->code) : decode_character(*input, &ret->code);
    if (!size && !is_all)
        return false;
    if (!size)
        size = is_escape ? input->size : 1;
    ret->text = (struct bytes){ input->data, size };
    input->data += size;
    input->size -= size;
    return true;
}
