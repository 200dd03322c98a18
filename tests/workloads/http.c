// usage: http MODE URL...
//   multi    all at once; it reads their results        threads  50 times each, on a thread for each
//   unread   all at once; it never reads a result       cancel   takes them away once a byte has come
//   exit     exits once a byte has come                 sdk      only says that it has fetched them
#include <curl/curl.h>
#include <pthread.h>
#include <sonde/trace.h>
#include <string.h>
#include <unistd.h>

static _Atomic size_t received;

static size_t receive(char *data, size_t size, size_t count, void *context)
{
    received += count;
    return count;
}

static CURL *prepare(const char *url)
{
    CURL *easy = curl_easy_init();
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(easy, CURLOPT_MAXFILESIZE_LARGE, (curl_off_t)1 << 32 | 1);
    return easy;
}

static void *repeat(void *url)
{
    CURL *easy = prepare(url);
    for (int i = 0; i < 50; i++) {
        SONDE_SCOPE("fetch");
        curl_easy_perform(easy);
        SONDE_FRAME(url);
    }
    curl_easy_cleanup(easy);
    return NULL;
}

static void run_together(const char *mode, char **urls, int count)
{
    CURLM *multi = curl_multi_init();
    CURL *handles[count];
    int stops_early = strcmp(mode, "cancel") == 0 || strcmp(mode, "exit") == 0, running, left;
    for (int i = 0; i < count; i++)
        curl_multi_add_handle(multi, handles[i] = prepare(urls[i]));
    while (curl_multi_perform(multi, &running) == CURLM_OK && running && !(stops_early && received))
        curl_multi_poll(multi, NULL, 0, 100, NULL);
    if (strcmp(mode, "exit") == 0)
        _exit(0);
    while (strcmp(mode, "multi") == 0 && curl_multi_info_read(multi, &left))
        continue;
    for (int i = 0; i < count; i++) {
        curl_multi_remove_handle(multi, handles[i]);
        curl_easy_cleanup(handles[i]);
    }
    curl_multi_cleanup(multi);
}

static void pretend(const char *url)
{
    struct sonde_http_request request = { .method = "PUT", .url = url, .status = 201, .bytes_sent = 6 };
    request.dns_ns = 1000;
    request.first_byte_ns = 4000;
    request.total_ns = 5000;
    request.request_body = "SECRET";
    request.request_body_size = 6;
    SONDE_HTTP(&request);
}

int main(int argc, char **argv)
{
    pthread_t threads[argc];
    curl_global_init(CURL_GLOBAL_DEFAULT);
    if (strcmp(argv[1], "sdk") == 0) {
        for (int i = 2; i < argc; i++)
            pretend(argv[i]);
    } else if (strcmp(argv[1], "threads") == 0) {
        for (int i = 2; i < argc; i++)
            pthread_create(&threads[i], NULL, repeat, argv[i]);
        for (int i = 2; i < argc; i++)
            pthread_join(threads[i], NULL);
    } else {
        run_together(argv[1], argv + 2, argc - 2);
    }
    return 0;
}
