#include "plugins/sysevent/kernel.h"

#include <stdio.h>
#include <syslog.h>

#include "common/text.h"

#define LONGEST_DUMP NS_PER_S

// "REASON: Killed process PID (NAME) total-vm:1kB, anon-rss:1kB, file-rss:1kB, shmem-rss:1kB, UID:0 ..."
// Older kernels give no reason and no uid.
static bool report_oom_kill(const struct kernel_message *message, struct events *events)
{
    static const char *const numbers[][2] = {
        { "total-vm:", "TOTAL_VM_KB" },
        { "anon-rss:", "ANON_RSS_KB" },
        { "file-rss:", "FILE_RSS_KB" },
        { "shmem-rss:", "SHMEM_RSS_KB" },
        { "UID:", "uid_" },
    };
    static const char opening[] = "Killed process ", closing[] = ") total-vm:";
    const char *killed = strstr(message->text, opening), *rest = NULL;
    if (!killed || message->level != LOG_ERR)
        return false;
    char *name;
    long pid = strtol(killed + strlen(opening), &name, 10);
    for (const char *next = name; (next = strstr(next, closing)); next++) // The name may hold anything.
        rest = next;
    if (!rest || !text_starts_with(name, " ("))
        return false;
    if (!event_begin(events, OOM_KILL, message->time))
        return true;
    char process[64], reason[128];
    snprintf(process, sizeof process, "%.*s", (int)(rest - name - 2), name + 2);
    snprintf(reason, sizeof reason, "%.*s", (int)MAX(killed - message->text - 2, 0), message->text);
    event_number(events, "pid_", pid);
    event_text(events, "PROCESS_NAME", process);
    event_text(events, "REASON", reason);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        const char *found = strstr(rest, numbers[i][0]);
        if (found)
            event_number(events, numbers[i][1], strtoll(found + strlen(numbers[i][0]), NULL, 10));
    }
    event_end(events, "killed: %s", *reason ? reason : "Out of memory");
    return true;
}

bool kernel_faults_read(struct kernel_faults *faults, struct events *events)
{
    struct kernel_message message;
    if (!kernel_log_next(&faults->log, &message))
        return false;
    const char *text = message.text;
    if (!message.from_kernel || message.level > LOG_WARNING || text_starts_with(text, "------------[ cut here ]"))
        return true;
    if (report_oom_kill(&message, events) || text_starts_with(text, "---[ end trace")) {
        faults->dump_until = 0;
        return true;
    }
    if (text_starts_with(text, "WARNING: ") || text_starts_with(text, "BUG: ") || strstr(text, " invoked oom-killer: "))
        faults->dump_until = message.time + LONGEST_DUMP;
    else if (message.level == LOG_WARNING && message.time < faults->dump_until)
        return true;
    if (event_begin(events, message.level == LOG_WARNING ? KERNEL_WARNING : KERNEL_ERROR, message.time)) {
        event_number(events, "PRIORITY", message.level);
        event_end(events, "%s", text);
    }
    return true;
}
