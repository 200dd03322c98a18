#include "client/analysis/profile/function_choice.h"

enum match {
    MATCH_WHOLE,
    MATCH_STEM, // Up to its parameters, or to a suffix of the compiler's such as ".cold".
    MATCH_PART,
    MATCH_KINDS,
};

static bool matches(enum match how, const char *wanted, const char *name, const char *symbol)
{
    size_t length = strlen(wanted);
    if (how == MATCH_WHOLE)
        return strcmp(name, wanted) == 0 || (symbol && strcmp(symbol, wanted) == 0);
    if (how == MATCH_STEM)
        return strncmp(name, wanted, length) == 0 && name[length] && strchr("(<.", name[length]);
    return strstr(name, wanted) != NULL;
}

struct sonde_error *function_choice_init(struct function_choice *choice, const struct trace *trace, const char *wanted)
{
    const struct stacks *stacks = trace->stacks;
    *choice = (struct function_choice){ calloc(stacks->functions.count + 1, sizeof *choice->chosen) };
    if (!choice->chosen)
        return sonde_error_no_memory();
    struct nearest nearest = { .wanted = wanted };
    for (enum match how = 0; how < MATCH_KINDS && !choice->name; how++) {
        VEC_EACH(function, &stacks->functions) {
            const char *name = strings_get(&trace->strings, function->name);
            if (how == MATCH_PART)
                nearest_offer(&nearest, name);
            if (!matches(how, wanted, name, strings_get(&trace->strings, function->symbol)))
                continue;
            if (how == MATCH_PART && choice->name && choice->name != name)
                return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                          "'%s' is part of several functions, such as '%s' and '%s'; give more of it",
                                          wanted, choice->name, name);
            choice->name = how == MATCH_STEM && choice->name ? wanted : name;
            choice->chosen[function - stacks->functions.items] = true;
        }
    }
    if (choice->name)
        return NULL;
    if (nearest_is_close(&nearest))
        return sonde_error_create(SONDE_NOT_FOUND, "no stack has the function '%s' (did you mean '%s'?)", wanted,
                                  nearest.best);
    return sonde_error_create(SONDE_NOT_FOUND, "no stack has the function '%s'", wanted);
}

void function_choice_deinit(struct function_choice *choice)
{
    free(choice->chosen);
}
