// Sections in C++: scopes end when an exception passes, and a span may end on another thread.
//
//     c++ workers.cc $(pkg-config --cflags --libs sonde-trace) -pthread -o workers
//     SONDE_TRACE_FILE=workers.htrace ./workers
#include <sonde/trace.h>

#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

static void parse(int job)
{
    SONDE_SCOPE("parse");
    if (job % 2)
        throw std::runtime_error("odd job");
}

static void work(int job)
{
    SONDE_SCOPE(("job " + std::to_string(job)).c_str());
    try {
        parse(job);
    } catch (const std::exception &error) {
        SONDE_INSTANT("failed");
        SONDE_ARG_TEXT("reason", error.what());
    }
    SONDE_ASYNC_END("request", job);
}

int main()
{
    std::vector<std::thread> threads;
    for (int job = 0; job < 4; job++) {
        SONDE_ASYNC_BEGIN("request", job);
        threads.emplace_back(work, job);
    }
    for (std::thread &thread : threads)
        thread.join();
}
