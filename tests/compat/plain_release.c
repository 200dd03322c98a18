// Preloaded into sonded, it cuts the kernel's release down to its number. The rest can name a machine's builder.
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int uname(struct utsname *names)
{
    int result = (int)syscall(SYS_uname, names);
    if (result == 0)
        names->release[strspn(names->release, "0123456789.")] = '\0';
    return result;
}
