// Children that end in different ways, one after the other. Each has the name of its way.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

// The kernel logs a fault that has no handler, and tests keep out of its log.
static void raise_again(int number)
{
    signal(number, SIG_DFL);
    raise(number);
}

static void *write_to_read_only_page(void *unused)
{
    *(volatile char *)mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
    return NULL;
}

static void *outlive(void *main_thread)
{
    pthread_join(*(pthread_t *)main_thread, NULL);
    exit(9);
}

static void end(const char *way)
{
    static pthread_t main_thread, other;
    main_thread = pthread_self();
    if (strcmp(way, "segv") == 0)
        write_to_read_only_page(NULL);
    if (strcmp(way, "thread-segv") == 0 && pthread_create(&other, NULL, write_to_read_only_page, NULL) == 0)
        pthread_join(other, NULL);
    if (strcmp(way, "main-first") == 0 && pthread_create(&other, NULL, outlive, &main_thread) == 0)
        pthread_exit(NULL);
    if (strcmp(way, "abort") == 0)
        abort();
    if (strcmp(way, "kill") == 0)
        raise(SIGKILL);
    exit(3);
}

int main(int argc, char **argv)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
    signal(SIGSEGV, raise_again);
    if (argc == 1)
        end("segv");
    for (int i = 1; i < argc; i++) {
        if (fork() == 0) {
            prctl(PR_SET_NAME, argv[i]);
            end(argv[i]);
        }
        wait(NULL);
    }
    return 0;
}
