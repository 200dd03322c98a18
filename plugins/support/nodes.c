#include "plugins/support/nodes.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "common/thread.h"
#include "plugins/support/sysfs.h"

#define LARGEST_ANSWER (16 * KIB)
#define LEAST_PATIENCE (50 * NS_PER_MS)
#define MOST_PATIENCE NS_PER_S

// One for all, because a thread that hangs outlives its plugin. It is never held during a read.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// One thread's round.
struct round {
    struct node *node;        // Being read,
    uint64_t since;           // from this time on MONOTONIC. 0 until the thread runs.
    struct node *const *rest; // The waiter's, so not for a round that is abandoned.
    size_t rest_count;
    bool is_done;
    bool is_abandoned; // The thread ends after this node, and frees the round.
    pthread_cond_t done;
};

struct node *node_create(const struct sonde_host *host, const char *path)
{
    struct node *node = calloc(1, sizeof *node + strlen(path) + 1);
    if (node) {
        node->host = host;
        node->fd = -1;
        strcpy(node->path, path);
    }
    return node;
}

static void node_free(struct node *node)
{
    close_fd(&node->fd);
    buf_deinit(&node->answer.text);
    buf_deinit(&node->next.text);
    free(node);
}

void node_destroy(struct node *node)
{
    HOLD(&lock);
    if (node && node->is_reading)
        node->is_orphan = true;
    else if (node)
        node_free(node);
}

void node_give(struct node *node, int fd)
{
    HOLD(&lock);
    AUTO_FD unused = fd;
    if (node->is_reading)
        return;
    node->by_descriptor = true;
    unused = node->fd;
    node->fd = fd;
}

// A quarter of the interval keeps the other values on time.
static uint64_t patience_of(const struct node *node)
{
    return MIN(MAX(node->host->interval_ns / 4, LEAST_PATIENCE), MOST_PATIENCE);
}

// Gives an errno. The kernel hands such a file over in one piece.
static int read_text(struct node *node)
{
    AUTO_FD fd = node->by_descriptor ? take_fd(&node->fd) : open(node->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return node->by_descriptor ? EBADF : errno;
    char text[LARGEST_ANSWER];
    ssize_t size = TEMP_FAILURE_RETRY(read(fd, text, sizeof text));
    if (size < 0)
        return errno;
    buf_clear(&node->next.text);
    buf_append(&node->next.text, text, (size_t)size);
    return node->next.text.failed ? ENOMEM : 0;
}

static void round_destroy(struct round *round)
{
    pthread_cond_destroy(&round->done);
    free(round);
}

static void *run_round(void *argument)
{
    struct round *round = argument;
    HOLD(&lock);
    for (;;) {
        struct node *node = round->node;
        round->since = clock_read(CLOCK_MONOTONIC);
        pthread_mutex_unlock(&lock);
        node->next.error = read_text(node);
        node->next.time = clock_boottime();
        pthread_mutex_lock(&lock);
        node->is_reading = false;
        node->has_next = true;
        node->is_slow &= clock_read(CLOCK_MONOTONIC) - round->since >= LEAST_PATIENCE;
        if (node->is_orphan)
            node_free(node);
        if (round->is_abandoned || !round->rest_count)
            break;
        round->node = *round->rest++;
        round->rest_count--;
        round->node->is_reading = true;
    }
    round->is_done = true;
    pthread_cond_signal(&round->done);
    if (round->is_abandoned)
        round_destroy(round);
    return NULL;
}

static void wait_locked(struct round *round)
{
    uint64_t patience = patience_of(round->node);
    while (!round->is_done) {
        uint64_t now = clock_read(CLOCK_MONOTONIC), deadline = (round->since ? round->since : now) + patience;
        if (now >= deadline)
            return;
        struct timespec until = timespec_from_ns(deadline);
        pthread_cond_timedwait(&round->done, &lock, &until);
    }
}

// Reads from the front of `nodes` until one is slow, and says how many are left behind that one.
static struct sonde_error *read_some_locked(struct node *const *nodes, size_t count, size_t *ret_left)
{
    struct round *round = malloc(sizeof *round);
    if (!round)
        return sonde_error_no_memory();
    *round = (struct round){ .node = nodes[0], .rest = nodes + 1, .rest_count = count - 1 };
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&round->done, &attributes);
    pthread_condattr_destroy(&attributes);

    pthread_t thread;
    struct sonde_error *err = thread_start("sensors", run_round, round, &thread);
    if (err) {
        round_destroy(round);
        return err;
    }
    round->node->is_reading = true;
    if (!round->node->is_slow)
        wait_locked(round);
    *ret_left = round->rest_count;
    if (round->is_done) {
        pthread_join(thread, NULL);
        round_destroy(round);
    } else {
        round->is_abandoned = round->node->is_slow = true;
        pthread_detach(thread);
    }
    return NULL;
}

static void collect_locked(struct node *node)
{
    if (!node->has_next)
        return;
    struct node_answer older = node->answer;
    node->answer = node->next;
    node->next = older;
    node->has_next = false;
    node->is_fresh = !node->answer.error;
}

static struct sonde_error *read_all(const struct node_vec *nodes, struct node_vec *slow)
{
    SCOPED(node_vec) quick = { 0 };
    if (!vec_reserve(&quick, nodes->count) || !vec_reserve(slow, nodes->count))
        return sonde_error_no_memory();
    HOLD(&lock);
    size_t left = 0;
    VEC_EACH(item, nodes) {
        struct node *node = *item;
        node->is_fresh = false;
        collect_locked(node);
        if (node->is_resting || node->is_reading)
            continue;
        if (node->is_slow)
            TRY(read_some_locked(item, 1, &left));
        else
            quick.items[quick.count++] = node;
    }
    for (left = quick.count; left;)
        TRY(read_some_locked(quick.items + quick.count - left, left, &left));
    VEC_EACH(node, &quick) {
        collect_locked(*node);
        if ((*node)->is_slow)
            slow->items[slow->count++] = *node;
    }
    return NULL;
}

static void note_once(struct node *node, const char *trouble)
{
    if (!node->is_noted)
        node->host->note(node->host, "no value from %s: %s", node->path, trouble);
    node->is_noted = true;
}

struct sonde_error *nodes_read(const struct node_vec *nodes)
{
    if (!nodes->count)
        return NULL;
    SCOPED(node_vec) slow = { 0 };
    TRY(read_all(nodes, &slow));
    VEC_EACH(node, &slow)
        note_once(*node, "it is slow, and each answer will count for the sample after it");
    VEC_EACH(node, nodes) {
        if ((*node)->answer.error && !(*node)->by_descriptor)
            note_once(*node, strerror((*node)->answer.error));
    }
    return NULL;
}

bool node_number(struct node *node, int64_t *value)
{
    if (!node || !node->is_fresh)
        return false;
    const char *text = buf_string(&node->answer.text);
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (end != text && !errno)
        return true;
    note_once(node, text[strspn(text, " \n")] ? "it holds no number" : "it is empty");
    return false;
}

bool node_says(struct node *node, const char *line)
{
    if (!node || !node->is_fresh)
        return false;
    const char *text = buf_string(&node->answer.text);
    return strcspn(text, "\n") == strlen(line) && strncmp(text, line, strlen(line)) == 0;
}

struct node *node_set_add(struct node_set *set, const char *folder, const char *file)
{
    const struct sonde_host *host = set->host;
    struct sysfs_path path = sysfs_path("%s/%s", folder, file);
    struct stat status;
    if (stat(path.text, &status) < 0)
        return NULL;
    if (faccessat(AT_FDCWD, path.text, R_OK, AT_EACCESS) < 0) {
        host->note(host, "no value from %s: %s; run sonded as root", path.text, strerror(errno));
        return NULL;
    }
    // The kernel hides fine energy counters, because they give away what other programs compute.
    if (!(status.st_mode & S_IROTH) && !host->has_system_grant(host)) {
        host->note(host, "no value from %s: it needs the system grant", path.text);
        return NULL;
    }
    struct node *node = node_create(host, path.text);
    if (node && vec_push(&set->nodes, node))
        return node;
    node_destroy(node);
    set->failed = true;
    return NULL;
}

void node_set_deinit(struct node_set *set)
{
    VEC_EACH(node, &set->nodes)
        node_destroy(*node);
    vec_deinit(&set->nodes);
}
