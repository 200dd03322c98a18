#include "certs/credential.h"

#include <ctype.h>
#include <mbedtls/error.h>
#include <mbedtls/oid.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>

#include "common/mbedtls_compat.h"

enum {
    AUTHORITY_YEARS = 30,
    IDENTITY_YEARS = 10,
    BACKDATE_SECONDS = 24 * 60 * 60, // For a peer whose clock is behind.
    SERIAL_BYTES = 16,
    PEM_LIMIT = 4096,
    DNS_NAME_TAG = MBEDTLS_ASN1_CONTEXT_SPECIFIC | MBEDTLS_X509_SAN_DNS_NAME,
};

#define OID(name) MBEDTLS_OID_##name, MBEDTLS_OID_SIZE(MBEDTLS_OID_##name)
#define TRY_MBEDTLS(step, call) TRY(check(step, call))

// What mbedTLS needs while one certificate is made.
struct signing {
    mbedtls_pk_context key, issuer_key;
    mbedtls_x509_crt issuer;
    mbedtls_x509write_cert writer;
};

static void signing_init(struct signing *signing)
{
    mbedtls_pk_init(&signing->key);
    mbedtls_pk_init(&signing->issuer_key);
    mbedtls_x509_crt_init(&signing->issuer);
    mbedtls_x509write_crt_init(&signing->writer);
}

static void signing_deinit(struct signing *signing)
{
    mbedtls_x509write_crt_free(&signing->writer);
    mbedtls_x509_crt_free(&signing->issuer);
    mbedtls_pk_free(&signing->issuer_key);
    mbedtls_pk_free(&signing->key);
}

static struct sonde_error *check(const char *step, int result)
{
    if (result >= 0)
        return NULL;
    char reason[160];
    mbedtls_strerror(result, reason, sizeof reason);
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s: %s", step, reason);
}

static int random_bytes(void *state, unsigned char *out, size_t size)
{
    return getrandom(out, size, 0) == (ssize_t)size ? 0 : MBEDTLS_ERR_ECP_RANDOM_FAILED;
}

static bool is_valid_name(const char *name, const char *punctuation)
{
    for (const char *c = name; *c; c++) {
        if (!isalnum((uint8_t)*c) && (c == name || !c[1] || !strchr(punctuation, *c)))
            return false;
    }
    return *name && !strstr(name, "..");
}

struct sonde_error *subject_init(struct subject *subject, enum subject_kind kind, const char *name, enum role role)
{
    // A device's name is a DNS name, and stands in front of the '@' in --device.
    const char *punctuation = kind == SUBJECT_DEVICE ? "-_." : "-_.@";
    if (strlen(name) >= sizeof subject->name || !is_valid_name(name, punctuation))
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "'%s' is not a valid name: use up to %zu ASCII letters and digits, with any of '%s' "
                                  "between them",
                                  name, sizeof subject->name - 1, punctuation);
    *subject = (struct subject){ .kind = kind, .role = role };
    snprintf(subject->name, sizeof subject->name, "%s", name);
    return NULL;
}

void credential_deinit(struct credential *credential)
{
    if (credential->key.data)
        explicit_bzero(credential->key.data, credential->key.capacity);
    buf_deinit(&credential->key);
    buf_deinit(&credential->certificate);
}

static int parse_certificate(mbedtls_x509_crt *certificate, struct buf *pem)
{
    return mbedtls_x509_crt_parse(certificate, (const uint8_t *)buf_string(pem), pem->size + 1);
}

static struct sonde_error *load_issuer(struct signing *signing, struct credential *issuer, bool self_signed)
{
    const uint8_t *key = (const uint8_t *)buf_string(&issuer->key);
    TRY_MBEDTLS("read the CA's key",
                compat_parse_key(&signing->issuer_key, key, issuer->key.size + 1, random_bytes, NULL));
    if (self_signed)
        return NULL;
    TRY_MBEDTLS("read the CA's certificate", parse_certificate(&signing->issuer, &issuer->certificate));
    if (compat_check_pair(&signing->issuer.pk, &signing->issuer_key, random_bytes, NULL) != 0)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "the CA's key does not belong to its certificate");
    if (mbedtls_x509_time_is_past(&signing->issuer.valid_to))
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "the CA has expired; make one with 'sonde certs init'");
    return NULL;
}

static struct sonde_error *set_names(struct signing *signing, const struct subject *subject, bool self_signed)
{
    char name[128], issuer[256];
    if (subject->kind == SUBJECT_CLIENT)
        snprintf(name, sizeof name, "OU=%s,CN=%s", role_name(subject->role), subject->name);
    else
        snprintf(name, sizeof name, "CN=%s", subject->name);
    if (!self_signed)
        TRY_MBEDTLS("read the CA's name", mbedtls_x509_dn_gets(issuer, sizeof issuer, &signing->issuer.subject));
    TRY_MBEDTLS("set the subject", mbedtls_x509write_crt_set_subject_name(&signing->writer, name));
    return check("set the issuer",
                 mbedtls_x509write_crt_set_issuer_name(&signing->writer, self_signed ? name : issuer));
}

static struct sonde_error *set_serial(mbedtls_x509write_cert *writer)
{
    uint8_t number[SERIAL_BYTES];
    TRY_MBEDTLS("draw a serial", random_bytes(NULL, number, sizeof number));
    number[0] = (number[0] & 0x3f) | 0x40; // Positive, and always of the same length.
    return check("set the serial", compat_set_serial(writer, number, sizeof number));
}

static struct sonde_error *set_validity(mbedtls_x509write_cert *writer, int years)
{
    time_t start = MAX(time(NULL) - BACKDATE_SECONDS, 0);
    struct tm date;
    char from[16], to[16];
    strftime(from, sizeof from, "%Y%m%d%H%M%S", gmtime_r(&start, &date));
    // Counting in the calendar passes 2038 where time_t does not. The 28th exists in every month.
    date.tm_year += years;
    date.tm_mday = MIN(date.tm_mday, 28);
    strftime(to, sizeof to, "%Y%m%d%H%M%S", &date);
    return check("set the validity", mbedtls_x509write_crt_set_validity(writer, from, to));
}

// An extension that is a sequence of one short item. mbedTLS 2.28 has no writer for the two that we need.
static int set_list_extension(mbedtls_x509write_cert *writer, const char *oid, size_t oid_size, uint8_t tag,
                              const char *item, size_t size)
{
    uint8_t der[128] = { MBEDTLS_ASN1_CONSTRUCTED | MBEDTLS_ASN1_SEQUENCE, (uint8_t)(size + 2), tag, (uint8_t)size };
    memcpy(der + 4, item, size);
    return mbedtls_x509write_crt_set_extension(writer, oid, oid_size, false, der, size + 4);
}

static struct sonde_error *set_extensions(mbedtls_x509write_cert *writer, const struct subject *subject)
{
    const char *step = "add an extension";
    bool is_authority = subject->kind == SUBJECT_AUTHORITY;
    unsigned usage =
        is_authority ? MBEDTLS_X509_KU_KEY_CERT_SIGN | MBEDTLS_X509_KU_CRL_SIGN : MBEDTLS_X509_KU_DIGITAL_SIGNATURE;
    TRY_MBEDTLS(step, mbedtls_x509write_crt_set_basic_constraints(writer, is_authority, is_authority ? 0 : -1));
    TRY_MBEDTLS(step, mbedtls_x509write_crt_set_key_usage(writer, usage));
    TRY_MBEDTLS(step, mbedtls_x509write_crt_set_subject_key_identifier(writer));
    TRY_MBEDTLS(step, mbedtls_x509write_crt_set_authority_key_identifier(writer));
    if (subject->kind == SUBJECT_CLIENT)
        TRY_MBEDTLS(step, set_list_extension(writer, OID(EXTENDED_KEY_USAGE), MBEDTLS_ASN1_OID, OID(CLIENT_AUTH)));
    if (subject->kind == SUBJECT_DEVICE) {
        TRY_MBEDTLS(step, set_list_extension(writer, OID(EXTENDED_KEY_USAGE), MBEDTLS_ASN1_OID, OID(SERVER_AUTH)));
        TRY_MBEDTLS(step, set_list_extension(writer, OID(SUBJECT_ALT_NAME), DNS_NAME_TAG, subject->name,
                                             strlen(subject->name)));
    }
    return NULL;
}

struct sonde_error *credential_make_key(struct credential *out, struct buf *public_key)
{
    TRY_MBEDTLS("start mbedTLS", compat_crypto_init());
    __attribute__((cleanup(mbedtls_pk_free))) mbedtls_pk_context key;
    mbedtls_pk_init(&key);
    TRY_MBEDTLS("make a key", mbedtls_pk_setup(&key, mbedtls_pk_info_from_type(MBEDTLS_PK_ECKEY)));
    TRY_MBEDTLS("make a key", mbedtls_ecp_gen_key(MBEDTLS_ECP_DP_SECP256R1, mbedtls_pk_ec(key), random_bytes, NULL));
    uint8_t *private_pem = buf_reserve(&out->key, PEM_LIMIT), *public_pem = buf_reserve(public_key, PEM_LIMIT);
    if (!private_pem || !public_pem)
        return sonde_error_no_memory();
    TRY_MBEDTLS("encode the key", mbedtls_pk_write_key_pem(&key, private_pem, PEM_LIMIT));
    TRY_MBEDTLS("encode the key", mbedtls_pk_write_pubkey_pem(&key, public_pem, PEM_LIMIT));
    out->key.size = strlen((char *)private_pem);
    public_key->size = strlen((char *)public_pem);
    return NULL;
}

static struct sonde_error *load_public_key(mbedtls_pk_context *key, struct buf *pem)
{
    TRY_MBEDTLS("read the public key",
                mbedtls_pk_parse_public_key(key, (const uint8_t *)buf_string(pem), pem->size + 1));
    if (mbedtls_pk_get_type(key) != MBEDTLS_PK_ECKEY || mbedtls_pk_get_bitlen(key) != 256)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the public key is not an elliptic-curve key of 256 bits");
    return NULL;
}

struct sonde_error *credential_certify(const struct subject *subject, struct buf *public_key, struct credential *issuer,
                                       struct buf *certificate)
{
    TRY_MBEDTLS("start mbedTLS", compat_crypto_init());
    SCOPED(signing) signing;
    signing_init(&signing);
    bool self_signed = subject->kind == SUBJECT_AUTHORITY;
    TRY(load_issuer(&signing, issuer, self_signed));
    TRY(load_public_key(&signing.key, public_key));

    mbedtls_x509write_cert *writer = &signing.writer;
    mbedtls_x509write_crt_set_md_alg(writer, MBEDTLS_MD_SHA256);
    mbedtls_x509write_crt_set_subject_key(writer, &signing.key);
    mbedtls_x509write_crt_set_issuer_key(writer, &signing.issuer_key);
    TRY(set_names(&signing, subject, self_signed));
    TRY(set_serial(writer));
    TRY(set_validity(writer, self_signed ? AUTHORITY_YEARS : IDENTITY_YEARS));
    TRY(set_extensions(writer, subject));
    uint8_t *pem = buf_reserve(certificate, PEM_LIMIT);
    if (!pem)
        return sonde_error_no_memory();
    TRY_MBEDTLS("sign", mbedtls_x509write_crt_pem(writer, pem, PEM_LIMIT, random_bytes, NULL));
    certificate->size = strlen((char *)pem);
    return NULL;
}

struct sonde_error *credential_issue(const struct subject *subject, struct credential *issuer, struct credential *out)
{
    SCOPED(buf) public_key = { 0 };
    TRY(credential_make_key(out, &public_key));
    return credential_certify(subject, &public_key, issuer ? issuer : out, &out->certificate);
}

static struct sonde_error *read_subject(const mbedtls_x509_crt *certificate, struct subject *subject)
{
    *subject = (struct subject){ .kind = SUBJECT_DEVICE };
    for (const mbedtls_x509_name *part = &certificate->subject; part; part = part->next) {
        char value[sizeof subject->name];
        snprintf(value, sizeof value, "%.*s", (int)part->val.len, (const char *)part->val.p);
        if (MBEDTLS_OID_CMP(MBEDTLS_OID_AT_CN, &part->oid) == 0)
            memcpy(subject->name, value, sizeof value);
        if (MBEDTLS_OID_CMP(MBEDTLS_OID_AT_ORG_UNIT, &part->oid) == 0) {
            subject->kind = SUBJECT_CLIENT;
            TRY(role_parse(value, &subject->role));
        }
    }
    return NULL;
}

struct sonde_error *certificate_describe(struct buf *pem, struct certificate_facts *facts)
{
    TRY_MBEDTLS("start mbedTLS", compat_crypto_init());
    __attribute__((cleanup(mbedtls_x509_crt_free))) mbedtls_x509_crt certificate;
    mbedtls_x509_crt_init(&certificate);
    TRY_MBEDTLS("read the certificate", parse_certificate(&certificate, pem));
    facts->serial = serial_from_bytes((struct bytes){ certificate.serial.p, certificate.serial.len });
    const mbedtls_x509_time *end = &certificate.valid_to;
    snprintf(facts->expires, sizeof facts->expires, "%04d-%02d-%02d", end->year, end->mon, end->day);
    return read_subject(&certificate, &facts->subject);
}
