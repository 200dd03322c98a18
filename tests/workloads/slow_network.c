// To preload: every name is 127.0.0.1 after 100 ms, and a TCP connection takes 150 ms. No resolver is asked.
#include <dlfcn.h>
#include <netdb.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **ret)
{
    usleep(100000);
    return ((__typeof__(&getaddrinfo))dlsym(RTLD_NEXT, "getaddrinfo"))("127.0.0.1", service, hints, ret);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
    if (address.__sockaddr__->sa_family == AF_INET)
        usleep(150000);
    return ((__typeof__(&connect))dlsym(RTLD_NEXT, "connect"))(fd, address, size);
}
