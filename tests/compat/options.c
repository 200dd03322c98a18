// Preloaded into a program, it prints the options that the program parses. Its help could claim others.
#include <dlfcn.h>
#include <getopt.h>
#include <stdio.h>

__attribute__((visibility("default"))) int getopt_long(int argc, char *const *argv, const char *letters,
                                                       const struct option *options, int *index)
{
    for (const char *letter = letters; *letter; letter++)
        if (*letter != ':' && *letter != '+' && *letter != '-')
            fprintf(stderr, "option -%c%s\n", *letter, letter[1] == ':' ? " VALUE" : "");
    for (const struct option *option = options; option && option->name; option++)
        fprintf(stderr, "option --%s%s\n", option->name, option->has_arg == required_argument ? " VALUE" : "");
    __typeof__(getopt_long) *next = dlsym(RTLD_NEXT, "getopt_long");
    return next(argc, argv, letters, options, index);
}
