#include "plugins/inject/image.h"
#include "plugins/inject/inject.h"

struct sonde_error *inject_read_variable(int proc_fd, const char *name, int *ret)
{
    SCOPED(image) image = IMAGE_INIT(proc_fd);
    image.extra_symbol = name;
    TRY(image_refresh(&image));
    const struct image_module *module = image_definer(&image, IMAGE_EXTRA);
    if (!module)
        return sonde_error_create(SONDE_NOT_FOUND, "none of its modules defines %s", name);
    if (pread(image.memory_fd, ret, sizeof *ret, (off_t)module->symbols[IMAGE_EXTRA]) != sizeof *ret)
        return sonde_error_errno("read %s", name);
    return NULL;
}
