#include "proto/htrace_hash.h"

// Later versions hide the context's fields, and alternative implementations have other ones.
#if defined(__x86_64__) && MBEDTLS_VERSION_MAJOR == 2 && !defined(MBEDTLS_SHA256_ALT)

#include <cpuid.h>
#include <immintrin.h>
#include <string.h>

enum {
    BLOCK_SIZE = 64
};

// FIPS 180-4, section 4.2.2.
static const uint32_t round_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static bool has_instructions;

__attribute__((constructor)) static void look_for_instructions(void)
{
    unsigned a, b, c, d;
    has_instructions = __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_SHA;
}

// The instructions keep the eight words A to H of the state in two registers.
__attribute__((target("sha,ssse3"))) static void hash_blocks(uint32_t state[8], const uint8_t *data, size_t count)
{
    const __m128i big_endian = _mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3);
    uint32_t packed[8] = { state[5], state[4], state[1], state[0], state[7], state[6], state[3], state[2] };
    __m128i abef = _mm_loadu_si128((const void *)packed), cdgh = _mm_loadu_si128((const void *)(packed + 4));
    for (; count; count--, data += BLOCK_SIZE) {
        __m128i abef_before = abef, cdgh_before = cdgh, words[16];
#pragma GCC unroll 16
        for (size_t i = 0; i < 16; i++) {
            if (i < 4) {
                words[i] = _mm_shuffle_epi8(_mm_loadu_si128((const void *)(data + 16 * i)), big_endian);
            } else {
                __m128i sum = _mm_add_epi32(_mm_sha256msg1_epu32(words[i - 4], words[i - 3]),
                                            _mm_alignr_epi8(words[i - 1], words[i - 2], 4));
                words[i] = _mm_sha256msg2_epu32(sum, words[i - 1]);
            }
            __m128i input = _mm_add_epi32(words[i], _mm_loadu_si128((const void *)(round_constants + 4 * i)));
            cdgh = _mm_sha256rnds2_epu32(cdgh, abef, input);
            abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_srli_si128(input, 8));
        }
        abef = _mm_add_epi32(abef, abef_before);
        cdgh = _mm_add_epi32(cdgh, cdgh_before);
    }
    _mm_storeu_si128((void *)packed, abef);
    _mm_storeu_si128((void *)(packed + 4), cdgh);
    const uint32_t unpacked[8] = { packed[3], packed[2], packed[7], packed[6],
                                   packed[1], packed[0], packed[5], packed[4] };
    memcpy(state, unpacked, sizeof unpacked);
}

// mbedTLS gets the partial blocks at both ends.
void htrace_hash_update(mbedtls_sha256_context *context, const uint8_t *data, size_t size)
{
    size_t head = has_instructions ? MIN(size, -context->total[0] % BLOCK_SIZE) : size;
    size_t blocks = (size - head) / BLOCK_SIZE, done = head + blocks * BLOCK_SIZE;
    compat_sha256_update(context, data, head);
    if (blocks) {
        hash_blocks(context->state, data + head, blocks);
        uint64_t total = ((uint64_t)context->total[1] << 32 | context->total[0]) + blocks * BLOCK_SIZE;
        context->total[0] = (uint32_t)total;
        context->total[1] = (uint32_t)(total >> 32);
    }
    if (done < size)
        compat_sha256_update(context, data + done, size - done);
}

#else

void htrace_hash_update(mbedtls_sha256_context *context, const uint8_t *data, size_t size)
{
    compat_sha256_update(context, data, size);
}

#endif
