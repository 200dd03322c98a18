// Draws 5,000 frames and misses one, because another thread holds the scene while it saves. To catch that:
//
//     cc -pthread stutter.c -o stutter $(pkg-config --cflags --libs sonde-trace)
//     sonde record --sections --sched --ring 8M --trigger 'duration draw < 100ms' -- ./stutter
//     sonde report why sonde.snapshot-1.htrace --slice draw
//
// Its argument is how many milliseconds the saving takes.
#include <pthread.h>
#include <semaphore.h>
#include <sonde/trace.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    FRAMES = 5000,
    FRAME_OF_SAVING = 4321
};

static pthread_mutex_t scene = PTHREAD_MUTEX_INITIALIZER;
static sem_t saving_is_due, saving_has_begun;
static unsigned saving_ms = 200;

static void *autosave(void *unused)
{
    prctl(PR_SET_NAME, "autosave");
    sem_wait(&saving_is_due);
    pthread_mutex_lock(&scene);
    sem_post(&saving_has_begun);
    usleep(saving_ms * 1000);
    pthread_mutex_unlock(&scene);
    return unused;
}

static void draw(int frame)
{
    SONDE_SCOPE("draw");
    SONDE_ARG("frame", frame);
    pthread_mutex_lock(&scene);
    for (volatile int pixel = 0; pixel < 10000; pixel++)
        continue;
    pthread_mutex_unlock(&scene);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        saving_ms = (unsigned)strtoul(argv[1], NULL, 10);
    sem_init(&saving_is_due, 0, 0);
    sem_init(&saving_has_begun, 0, 0);
    pthread_t saver;
    if (pthread_create(&saver, NULL, autosave, NULL) != 0)
        return 1;
    for (int frame = 1; frame <= FRAMES; frame++) {
        if (frame == FRAME_OF_SAVING) {
            sem_post(&saving_is_due);
            sem_wait(&saving_has_begun);
        }
        draw(frame);
        SONDE_FRAME("main");
        usleep(100);
    }
    return pthread_join(saver, NULL);
}
