// The peer of bench_stream.py: mbedTLS and nothing else, between two processes on loopback, in full-size records.
//
//     bare_tls DEVICE_CERTS CIPHER MILLISECONDS     prints the bytes a second that arrived
#include <arpa/inet.h>
#include <err.h>
#include <mbedtls/ctr_drbg.h>
#include <mbedtls/entropy.h>
#include <mbedtls/net_sockets.h>
#include <stdio.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/mbedtls_compat.h"

#define CHECK(call) ((call) < 0 ? errx(EXIT_FAILURE, "%s failed", #call) : (void)0)

static mbedtls_entropy_context entropy;
static mbedtls_ctr_drbg_context generator;
static mbedtls_x509_crt certificate;
static mbedtls_pk_context key;
static mbedtls_ssl_config config;
static mbedtls_net_context connection;
static mbedtls_ssl_context ssl;
static uint8_t block[16384];

static void load_identity(void)
{
    SCOPED(buf) pem = { 0 };
    if (file_read(AT_FDCWD, "identity.key", MIB, &pem))
        errx(EXIT_FAILURE, "cannot read identity.key");
    CHECK(compat_parse_key(&key, (const uint8_t *)buf_string(&pem), pem.size + 1, mbedtls_ctr_drbg_random, &generator));
    CHECK(mbedtls_x509_crt_parse_file(&certificate, "identity.crt"));
    CHECK(mbedtls_ssl_conf_own_cert(&config, &certificate, &key));
}

// Only the stream is timed, so nobody's certificate is checked.
static void shake_hands(int fd, int role, const char *cipher)
{
    static int suites[2];
    suites[0] = mbedtls_ssl_get_ciphersuite_id(cipher);
    mbedtls_entropy_init(&entropy);
    mbedtls_ctr_drbg_init(&generator);
    CHECK(compat_crypto_init());
    CHECK(mbedtls_ctr_drbg_seed(&generator, mbedtls_entropy_func, &entropy, NULL, 0));
    CHECK(mbedtls_ssl_config_defaults(&config, role, MBEDTLS_SSL_TRANSPORT_STREAM, MBEDTLS_SSL_PRESET_DEFAULT));
    mbedtls_ssl_conf_rng(&config, mbedtls_ctr_drbg_random, &generator);
    mbedtls_ssl_conf_authmode(&config, MBEDTLS_SSL_VERIFY_NONE);
    mbedtls_ssl_conf_ciphersuites(&config, suites);
    if (role == MBEDTLS_SSL_IS_SERVER)
        load_identity();
    connection.fd = fd;
    CHECK(mbedtls_ssl_setup(&ssl, &config));
    mbedtls_ssl_set_bio(&ssl, &connection, mbedtls_net_send, mbedtls_net_recv, NULL);
    CHECK(mbedtls_ssl_handshake(&ssl));
}

static int send_for(uint64_t duration)
{
    for (uint64_t end = clock_boottime() + duration; clock_boottime() < end;)
        CHECK(mbedtls_ssl_write(&ssl, block, sizeof block));
    return mbedtls_ssl_close_notify(&ssl) != 0;
}

static double receive_all(void)
{
    uint64_t begun = clock_boottime(), bytes = 0;
    for (int size; (size = mbedtls_ssl_read(&ssl, block, sizeof block)) > 0;)
        bytes += (uint64_t)size;
    return (double)bytes * (double)NS_PER_S / (double)(clock_boottime() - begun);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: bare_tls DEVICE_CERTS CIPHER MILLISECONDS");
    CHECK(chdir(argv[1]));
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    int listener = socket(AF_INET, SOCK_STREAM, 0), status;
    CHECK(bind(listener, &address, sizeof address));
    CHECK(listen(listener, 1));
    CHECK(getsockname(listener, &address, &(socklen_t){ sizeof address }));
    if (fork() == 0) {
        shake_hands(accept(listener, NULL, NULL), MBEDTLS_SSL_IS_SERVER, argv[2]);
        return send_for(strtoull(argv[3], NULL, 10) * NS_PER_MS);
    }
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(fd, &address, sizeof address));
    shake_hands(fd, MBEDTLS_SSL_IS_CLIENT, argv[2]);
    printf("%.0f\n", receive_all());
    return wait(&status) < 0 || status != 0;
}
