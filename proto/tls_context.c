#include <assert.h>
#include <mbedtls/chachapoly.h>
#include <mbedtls/gcm.h>
#include <mbedtls/oid.h>
#include <mbedtls/platform_util.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/mbedtls_compat.h"
#include "proto/tls_internal.h"

#define PEM_LIMIT MIB

#define GCM_SUITES                                                                                                     \
    MBEDTLS_TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, MBEDTLS_TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,                  \
        MBEDTLS_TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, MBEDTLS_TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384
#define CHACHA_SUITES                                                                                                  \
    MBEDTLS_TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, MBEDTLS_TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256

// By number, because mbedTLS 2.28 has no names for them.
enum {
    TLS13_AES_128_GCM = 0x1301,
    TLS13_AES_256_GCM = 0x1302,
    TLS13_CHACHA20 = 0x1303
};

static const int gcm_first[] = { TLS13_AES_128_GCM, TLS13_AES_256_GCM, TLS13_CHACHA20, GCM_SUITES, CHACHA_SUITES, 0 };
static const int chacha_first[] = {
    TLS13_CHACHA20, TLS13_AES_128_GCM, TLS13_AES_256_GCM, CHACHA_SUITES, GCM_SUITES, 0
};

static const char *client_protocols[] = { TLS_ALPN_FRAMES, NULL };
static const char *device_protocols[] = { TLS_ALPN_FRAMES, TLS_ALPN_GRPC, NULL };

// Which cipher wins depends on the processor and on how mbedTLS was built, so race them. It takes under a millisecond.
static bool chacha_is_faster(void)
{
    static const uint8_t key[32], nonce[12];
    uint8_t block[8 * KIB] = { 0 }, tag[16];
    mbedtls_gcm_context gcm;
    mbedtls_chachapoly_context chacha;
    mbedtls_gcm_init(&gcm);
    mbedtls_chachapoly_init(&chacha);
    mbedtls_gcm_setkey(&gcm, MBEDTLS_CIPHER_ID_AES, key, 128);
    mbedtls_chachapoly_setkey(&chacha, key);
    uint64_t gcm_ns = UINT64_MAX, chacha_ns = UINT64_MAX;
    for (int round = 0; round < 4; round++) {
        uint64_t start = clock_boottime();
        mbedtls_gcm_crypt_and_tag(&gcm, MBEDTLS_GCM_ENCRYPT, sizeof block, nonce, sizeof nonce, NULL, 0, block, block,
                                  sizeof tag, tag);
        uint64_t middle = clock_boottime();
        mbedtls_chachapoly_encrypt_and_tag(&chacha, sizeof block, nonce, NULL, 0, block, block, tag);
        uint64_t end = clock_boottime();
        gcm_ns = MIN(gcm_ns, middle - start);
        chacha_ns = MIN(chacha_ns, end - middle);
    }
    mbedtls_gcm_free(&gcm);
    mbedtls_chachapoly_free(&chacha);
    return chacha_ns < gcm_ns;
}

// Loads a certificate, or the context's key if `certificate` is NULL.
static struct sonde_error *load_pem(struct tls_context *context, const char *dir, const char *file,
                                    mbedtls_x509_crt *certificate)
{
    SCOPED(buf) path = { 0 };
    SCOPED(buf) pem = { 0 };
    buf_printf(&path, "%s/%s", dir, file);
    TRY(file_read(AT_FDCWD, buf_string(&path), PEM_LIMIT, &pem));
    // mbedTLS counts a PEM file's terminator.
    const uint8_t *text = (const uint8_t *)buf_string(&pem);
    int result = certificate
                     ? mbedtls_x509_crt_parse(certificate, text, pem.size + 1)
                     : compat_parse_key(&context->key, text, pem.size + 1, mbedtls_ctr_drbg_random, &context->random);
    mbedtls_platform_zeroize(pem.data, pem.size);
    if (result != 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is not a %s in PEM form", buf_string(&path),
                                  certificate ? "certificate" : "private key without a password");
    return NULL;
}

static struct sonde_error *load_files(struct tls_context *context, const struct tls_options *options)
{
    TRY(load_pem(context, options->dir, options->ca_file, &context->ca));
    TRY(load_pem(context, options->dir, options->certificate_file, &context->certificate));
    TRY(load_pem(context, options->dir, options->key_file, NULL));
    if (compat_check_pair(&context->certificate.pk, &context->key, mbedtls_ctr_drbg_random, &context->random) != 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "in %s, %s is not the key of %s", options->dir,
                                  options->key_file, options->certificate_file);
    const char *usage = options->is_device ? MBEDTLS_OID_SERVER_AUTH : MBEDTLS_OID_CLIENT_AUTH;
    if (mbedtls_x509_crt_check_extended_key_usage(&context->certificate, usage, strlen(usage)) != 0)
        return sonde_error_create(SONDE_UNAUTHENTICATED, "%s holds a %s's certificate, which cannot serve as a %s's",
                                  options->dir, options->is_device ? "client" : "device",
                                  options->is_device ? "device" : "client");
    return NULL;
}

// mbedTLS fails a handshake in which both ends list a suite that it lacks, as 2.28 does those of TLS 1.3.
static void choose_suites(struct tls_context *context, const int *wanted)
{
    static_assert(sizeof gcm_first <= sizeof context->suites, "the list must fit");
    for (size_t count = 0; *wanted; wanted++)
        if (mbedtls_ssl_ciphersuite_from_id(*wanted))
            context->suites[count++] = *wanted;
    mbedtls_ssl_conf_ciphersuites(&context->config, context->suites);
}

static struct sonde_error *configure(struct tls_context *context)
{
    mbedtls_ssl_config *config = &context->config;
    int result = mbedtls_ssl_config_defaults(config, context->is_device ? MBEDTLS_SSL_IS_SERVER : MBEDTLS_SSL_IS_CLIENT,
                                             MBEDTLS_SSL_TRANSPORT_STREAM, MBEDTLS_SSL_PRESET_DEFAULT);
    if (result == 0)
        result = mbedtls_ssl_conf_own_cert(config, &context->certificate, &context->key);
    if (result == 0)
        result = mbedtls_ssl_conf_alpn_protocols(config, context->is_device ? device_protocols : client_protocols);
    if (result != 0)
        return tls_library_error(SONDE_INTERNAL, "set up TLS", result);
    compat_require_tls12(config);
    mbedtls_ssl_conf_rng(config, mbedtls_ctr_drbg_random, &context->random);
    mbedtls_ssl_conf_authmode(config, context->is_device ? COMPAT_DEVICE_AUTHMODE : MBEDTLS_SSL_VERIFY_REQUIRED);
    mbedtls_ssl_conf_ca_chain(config, &context->ca, NULL);
    // The device is the end with little processor to spare. In TLS 1.2 its order decides. In 1.3 mbedTLS follows the
    // client's, which then leads with the cipher that needs no special instructions.
    choose_suites(context, !context->is_device || chacha_is_faster() ? chacha_first : gcm_first);
    return NULL;
}

struct sonde_error *tls_context_create(const struct tls_options *options, struct tls_context **ret)
{
    AUTO(tls_context) context = calloc(1, sizeof *context);
    if (!context)
        return sonde_error_no_memory();
    context->is_device = options->is_device;
    context->is_revoked = options->is_revoked;
    context->revocation_context = options->context;
    mbedtls_entropy_init(&context->entropy);
    mbedtls_ctr_drbg_init(&context->random);
    mbedtls_x509_crt_init(&context->ca);
    mbedtls_x509_crt_init(&context->certificate);
    mbedtls_pk_init(&context->key);
    mbedtls_ssl_config_init(&context->config);

    int result = compat_crypto_init();
    if (result == 0)
        result = mbedtls_ctr_drbg_seed(&context->random, mbedtls_entropy_func, &context->entropy, NULL, 0);
    if (result != 0)
        return tls_library_error(SONDE_INTERNAL, "seed the random generator", result);
    TRY(sonde_error_hint(load_files(context, options), "make such a folder with 'sonde certs %s'",
                         options->is_device ? "device" : "client"));
    TRY(configure(context));
    *ret = TAKE(context);
    return NULL;
}

void tls_context_destroy(struct tls_context *context)
{
    if (!context)
        return;
    mbedtls_ssl_config_free(&context->config);
    mbedtls_pk_free(&context->key);
    mbedtls_x509_crt_free(&context->certificate);
    mbedtls_x509_crt_free(&context->ca);
    mbedtls_ctr_drbg_free(&context->random);
    mbedtls_entropy_free(&context->entropy);
    free(context);
}
