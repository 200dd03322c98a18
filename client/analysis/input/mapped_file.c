#include "client/analysis/input/mapped_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "common/file.h"

struct sonde_error *mapped_file_init(struct mapped_file *file, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return sonde_error_errno("stat");
    if ((uint64_t)status.st_size > SIZE_MAX)
        return sonde_error_no_memory();
    void *data = status.st_size ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;
    if (data == MAP_FAILED)
        return sonde_error_errno("map");
    file->bytes = (struct bytes){ data, (size_t)status.st_size };
    return NULL;
}

static struct sonde_error *spool(struct mapped_file *file, struct input *input)
{
    const char *folder = getenv("TMPDIR");
    SCOPED(buf) path = { 0 };
    buf_printf(&path, "%s/sonde-XXXXXX", folder && *folder ? folder : "/tmp");
    AUTO_FD fd = path.failed ? -1 : mkostemp((char *)buf_string(&path), O_CLOEXEC);
    bool written = fd >= 0 && unlink(buf_string(&path)) == 0;
    for (struct bytes part; written && (part = input_peek(input, MIB)).size; input_skip(input, part.size))
        written = file_write_all(fd, part.data, part.size);
    return written ? mapped_file_init(file, fd)
                   : sonde_error_hint(sonde_error_errno("copy it to %s", buf_string(&path)), "TMPDIR sets that folder");
}

struct sonde_error *mapped_file_init_input(struct mapped_file *file, struct input *input)
{
    struct stat status;
    int fd = input->descriptor ? input->descriptor(input) : -1;
    bool is_whole_file = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
                         lseek(fd, 0, SEEK_CUR) == (off_t)input_peek(input, 0).size;
    return is_whole_file ? mapped_file_init(file, fd) : spool(file, input);
}

void mapped_file_deinit(struct mapped_file *file)
{
    if (file->bytes.size)
        munmap((void *)file->bytes.data, file->bytes.size);
}
