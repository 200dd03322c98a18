// A target gives any bytes to one family of parsers. It may refuse them, but must not crash, hang or leak.
#pragma once

#include "common/error.h"
#include "common/text.h"

struct fuzz_target {
    const char *name;
    void (*run)(struct bytes input);

    // Optional: a change that keeps the input well-formed. `scramble` is libFuzzer's own. False leaves it to that.
    bool (*mutate)(struct bytes input, unsigned seed, size_t (*scramble)(uint8_t *, size_t, size_t), struct buf *out);
};

// Exits if there is none.
const struct fuzz_target *fuzz_target_named(const char *name);

// Whether a target takes every way with an input. The fuzzer takes one, for speed.
extern bool fuzz_is_thorough;

// For what must hold besides.
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

// Whether a parser has accepted its input. A refusal must say why.
bool fuzz_accepts(struct sonde_error *err);

// These take from the front of `input`, and give zeros or fewer bytes once it runs out.
uint64_t fuzz_take_number(struct bytes *input, size_t size);
struct bytes fuzz_take(struct bytes *input, size_t size);

// What precedes the next line of "%%", or the end.
struct bytes fuzz_take_part(struct bytes *input);

// In an allocation of just that size, so that ASan sees a read beyond it.
uint8_t *fuzz_copy(struct bytes bytes);

// A private folder, which is removed at exit, and a file in it. The folders on its way are made.
const char *fuzz_folder(void);
void fuzz_write(const char *path, struct bytes content);

// With all that is in it. `path` starts with fuzz_folder().
void fuzz_remove(const char *path);
