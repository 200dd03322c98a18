// Two threads that wake each other and mark sections until the input ends: work for the rings of a flight recorder.
#include <pthread.h>
#include <semaphore.h>
#include <sonde/trace.h>
#include <stdio.h>

enum {
    SECTIONS_A_TURN = 30
};

static sem_t turns[2];

static void *play(void *argument)
{
    sem_t *mine = argument, *other = &turns[mine == turns];
    while (sem_wait(mine) == 0) {
        for (int i = 0; i < SECTIONS_A_TURN; i++) {
            SONDE_SCOPE("stroke");
        }
        sem_post(other);
    }
    return NULL;
}

int main(void)
{
    pthread_t thread;
    for (unsigned i = 0; i < 2; i++)
        if (sem_init(&turns[i], 0, i) != 0 || pthread_create(&thread, NULL, play, &turns[i]) != 0)
            return 1;
    while (getchar() != EOF)
        continue;
    return 0;
}
