#include "client/cli/farm/clickhouse.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <dlfcn.h>

#define LARGEST_ANSWER (64 * MIB)
#define LONGEST_COMPLAINT 400
#define CONNECT_SECONDS 20L
#define SILENT_SECONDS 600L

// libcurl brings some thirty libraries along. Linked in, they would slow down the start of every command.
// clang-format off
#define FUNCTIONS(X) \
    X(easy_init) X(easy_setopt) X(easy_perform) X(easy_getinfo) X(easy_strerror) X(easy_cleanup) \
    X(url) X(url_set) X(url_get) X(url_cleanup) X(free)
// clang-format on
#define DECLARE(name) __typeof__(curl_##name) *name;
#define LOAD(name) &&(curl.name = dlsym(library, "curl_" #name))

static struct {
    FUNCTIONS(DECLARE)
} curl;

struct clickhouse {
    CURL *handle;
    CURLU *url;
    char *scheme, *host, *user, *password; // libcurl's.
    struct buf answer;
    char error[CURL_ERROR_SIZE];
};

static struct sonde_error *load_curl(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    if (library FUNCTIONS(LOAD))
        return NULL;
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "%s; install libcurl (Debian: libcurl4)", dlerror());
}

static size_t take_answer(char *data, size_t size, size_t count, void *context)
{
    struct buf *answer = context;
    buf_append(answer, data, count);
    return answer->failed || answer->size > LARGEST_ANSWER ? 0 : count;
}

static bool is_loopback(const char *host)
{
    struct in_addr address;
    return strcmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0 ||
           (inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

// No error repeats the URL, which may hold a password.
static struct sonde_error *parse_url(struct clickhouse *self, const char *text)
{
    if (curl.url_set(self->url, CURLUPART_URL, text, 0) || curl.url_get(self->url, CURLUPART_HOST, &self->host, 0) ||
        curl.url_get(self->url, CURLUPART_SCHEME, &self->scheme, 0) ||
        (strcmp(self->scheme, "http") != 0 && strcmp(self->scheme, "https") != 0))
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "--clickhouse takes a URL such as http://localhost:8123 or https://HOST:8443");
    char *query = NULL;
    curl.url_get(self->url, CURLUPART_QUERY, &query, 0);
    curl.free(query);
    if (query)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the URL takes no '?'; see --database and CLICKHOUSE_USER");
    curl.url_get(self->url, CURLUPART_USER, &self->user, CURLU_URLDECODE);
    curl.url_get(self->url, CURLUPART_PASSWORD, &self->password, CURLU_URLDECODE);
    // Otherwise an error may come behind the status 200.
    bool failed = curl.url_set(self->url, CURLUPART_QUERY, "wait_end_of_query=1", 0) ||
                  curl.url_set(self->url, CURLUPART_USER, NULL, 0) ||
                  curl.url_set(self->url, CURLUPART_PASSWORD, NULL, 0);
    return failed ? sonde_error_no_memory() : NULL;
}

static struct sonde_error *configure(struct clickhouse *self, const struct clickhouse_options *options)
{
    const char *user = self->user ?: options->user, *password = self->password ?: options->password;
    if (password && *password && strcmp(self->scheme, "http") == 0 && !is_loopback(self->host) &&
        !options->allows_plain_password)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "the password would go to %s unencrypted; use https, or --allow-plain-password",
                                  self->host);
    CURL *handle = self->handle;
    bool failed = curl.easy_setopt(handle, CURLOPT_CURLU, self->url) ||
                  curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, self->error) ||
                  curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_answer) ||
                  curl.easy_setopt(handle, CURLOPT_WRITEDATA, &self->answer) ||
                  curl.easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS) ||
                  curl.easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L) ||
                  curl.easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, SILENT_SECONDS) ||
                  (is_loopback(self->host) && curl.easy_setopt(handle, CURLOPT_NOPROXY, "*")) ||
                  (options->ca_file && (curl.easy_setopt(handle, CURLOPT_CAINFO, options->ca_file) ||
                                        curl.easy_setopt(handle, CURLOPT_CAPATH, NULL))) ||
                  ((user || password) && (curl.easy_setopt(handle, CURLOPT_USERNAME, user ?: "default") ||
                                          curl.easy_setopt(handle, CURLOPT_PASSWORD, password ?: "")));
    return failed ? sonde_error_create(SONDE_INTERNAL, "this libcurl refuses an option") : NULL;
}

struct sonde_error *clickhouse_create(const struct clickhouse_options *options, struct clickhouse **ret)
{
    TRY(load_curl());
    AUTO(clickhouse) self = calloc(1, sizeof *self);
    if (!self || !(self->handle = curl.easy_init()) || !(self->url = curl.url()))
        return sonde_error_no_memory();
    TRY(parse_url(self, options->url));
    TRY(configure(self, options));
    *ret = TAKE(self);
    return NULL;
}

void clickhouse_destroy(struct clickhouse *self)
{
    if (!self)
        return;
    curl.easy_cleanup(self->handle);
    curl.url_cleanup(self->url);
    char *const texts[] = { self->scheme, self->host, self->user, self->password };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        curl.free(texts[i]);
    buf_deinit(&self->answer);
    free(self);
}

struct sonde_error *clickhouse_send(struct clickhouse *self, const struct buf *request, struct bytes *answer)
{
    if (request->failed)
        return sonde_error_no_memory();
    buf_clear(&self->answer);
    *self->error = '\0';
    curl.easy_setopt(self->handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->size);
    curl.easy_setopt(self->handle, CURLOPT_POSTFIELDS, request->data);
    CURLcode code = curl.easy_perform(self->handle);
    if (code != CURLE_OK) {
        struct sonde_error *err = sonde_error_create(SONDE_UNAVAILABLE, "%s: %s", self->host,
                                                     *self->error ? self->error : curl.easy_strerror(code));
        return code == CURLE_PEER_FAILED_VERIFICATION ? sonde_error_hint(err, "--cacert names its authority") : err;
    }
    long status = 0;
    curl.easy_getinfo(self->handle, CURLINFO_RESPONSE_CODE, &status);
    const char *text = buf_string(&self->answer);
    *answer = buf_bytes(&self->answer);
    if (status == 200)
        return NULL;
    struct sonde_error *err =
        sonde_error_create(SONDE_FAILED_PRECONDITION, "%s answers with status %ld: %.*s", self->host, status,
                           (int)MIN(strcspn(text, "\r\n"), LONGEST_COMPLAINT), text);
    return status == 401 || status == 403 ? sonde_error_hint(err, "set CLICKHOUSE_USER and CLICKHOUSE_PASSWORD") : err;
}
