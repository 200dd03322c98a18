// How a launched command has ended, as an entry for the journal.
#pragma once

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "proto/sonde.pb-c.h"

struct command_exit {
    Pb__JournalEntry entry;
    char text[512];
};

// `info` is from waitid(). `terminated`: it ended because the recording did, which is not its failure.
static inline void command_exit_init(struct command_exit *exit, const char *name, const siginfo_t *info,
                                     bool terminated)
{
    bool exited = info->si_code == CLD_EXITED;
    if (terminated)
        snprintf(exit->text, sizeof exit->text, "%.200s was ended with the recording", name);
    else if (exited)
        snprintf(exit->text, sizeof exit->text, "%.200s exited with status %d", name, info->si_status);
    else
        snprintf(exit->text, sizeof exit->text, "%.200s was killed by signal %d (%s)", name, info->si_status,
                 strsignal(info->si_status));
    text_repair_utf8(exit->text, strlen(exit->text));
    exit->entry = (Pb__JournalEntry)PB__JOURNAL_ENTRY__INIT;
    exit->entry.kind = PB__JOURNAL_ENTRY__KIND__COMMAND_EXITED;
    exit->entry.text = exit->text;
    exit->entry.exit_code = exited ? info->si_status : 0;
    exit->entry.signal = exited ? 0 : info->si_status;
    exit->entry.failed = !terminated && info->si_status != 0;
}
