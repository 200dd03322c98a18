/* A fixed amount of work in five stages of different kinds, each in a section.  usage: pipeline [ROUNDS]
 *
 * -DPLANTED=N plants a regression: match() does N % more work, and keep() asks for N % more bytes. */
#include <sonde/trace.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifndef PLANTED
#define PLANTED 0
#endif

#define STAGE __attribute__((noipa, aligned(64)))

enum {
    WORDS = 4000
};

// In memory, so that both builds have the same instructions.
static volatile int planted = 100 + PLANTED;
static uint32_t words[WORDS];
static void *volatile kept;

STAGE static uint64_t generate(uint64_t state)
{
    SONDE_SCOPE("generate");
    for (int i = 0; i < 20 * WORDS; i++) {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        words[i % WORDS] = (uint32_t)state;
    }
    return state;
}

STAGE static uint64_t checksum(void)
{
    SONDE_SCOPE("checksum");
    uint64_t hash = 0;
    for (size_t i = 0; i < 12 * sizeof words; i++)
        hash = (hash ^ ((const uint8_t *)words)[i % sizeof words]) * 0x100000001b3;
    return hash;
}

// Counts the pairs of words that share a bucket.
STAGE static uint64_t match(void)
{
    SONDE_SCOPE("match");
    static uint16_t buckets[1 << 12];
    uint64_t pairs = 0;
    memset(buckets, 0, sizeof buckets);
    for (int i = 0, count = 1000 * planted; i < count; i++)
        pairs += buckets[(words[i % WORDS] + pairs) % (1 << 12)]++;
    return pairs;
}

STAGE static void sort(void)
{
    SONDE_SCOPE("sort");
    for (int gap = WORDS / 2; gap; gap /= 2) {
        for (int i = gap, j; i < WORDS; i++) {
            uint32_t word = words[i];
            for (j = i; j >= gap && words[j - gap] > word; j -= gap)
                words[j] = words[j - gap];
            words[j] = word;
        }
    }
}

STAGE static double smooth(void)
{
    SONDE_SCOPE("smooth");
    double level = 0;
    for (int i = 0; i < 25 * WORDS; i++)
        level = 0.99 * level + 0.01 * words[i % WORDS];
    return level;
}

STAGE static void keep(void)
{
    free(kept);
    kept = malloc(100 * (size_t)planted);
}

STAGE static void scratch(void)
{
    void *volatile block = malloc(30000);
    free(block);
}

int main(int argc, char **argv)
{
    uint64_t state = 1, sum = 0;
    for (long round = argc > 1 ? atol(argv[1]) : 300; round > 0; round--) {
        state = generate(state);
        sum += checksum() + match();
        sort();
        sum += (uint64_t)smooth();
        keep();
        scratch();
    }
    return sum == 1;
}
