#include "client/analysis/input/perf/binaries.h"

#include <inttypes.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "client/analysis/track/health.h"
#include "common/file.h"

#define MAX_TEXT (256 * MIB)

enum {
    MAX_LISTED = 8
};

void binaries_deinit(struct binaries *binaries)
{
    VEC_EACH(binary, &binaries->all) {
        elf_file_destroy((*binary)->elf);
        elf_file_destroy((*binary)->debug);
        perf_map_deinit(&(*binary)->generated);
        free(*binary);
    }
    vec_deinit(&binaries->all);
    map_deinit(&binaries->by_identity);
    debug_search_deinit(&binaries->search);
    symbol_table_deinit(&binaries->kernel);
}

struct binary *binaries_get(struct binaries *binaries, const struct binary_identity *identity)
{
    const uint64_t parts[] = { identity->kind,  identity->path,       identity->build_id,
                               identity->inode, identity->generation, identity->pid };
    uint64_t key = hash_bytes(parts, sizeof parts);
    const uint64_t *known = map_find(&binaries->by_identity, key);
    if (known)
        return binaries->all.items[*known];
    struct binary *binary = vec_reserve(&binaries->all, 1) ? calloc(1, sizeof *binary) : NULL;
    if (!binary || !map_put(&binaries->by_identity, key, binaries->all.count)) {
        free(binary);
        binaries->header->trace->failed = true;
        return NULL;
    }
    binary->identity = *identity;
    return binaries->all.items[binaries->all.count++] = binary;
}

static const char *text_of(const struct binaries *binaries, string_id id)
{
    return id ? strings_get(&binaries->header->trace->strings, id) : "";
}

// A file that was cut has lost its machine's name, and is taken for one of ours; its inodes are still compared.
static bool is_this_machine(const struct binaries *binaries)
{
    const struct perf_header *header = binaries->header;
    struct utsname here;
    return !header->hostname || (uname(&here) == 0 && strcmp(here.nodename, text_of(binaries, header->hostname)) == 0 &&
                                 strcmp(here.release, text_of(binaries, header->release)) == 0);
}

// The paths come from the file, so anything but a regular file is not even opened.
static PRINTF_LIKE(1) int open_regular(const char *format, ...)
{
    SCOPED(buf) path = { 0 };
    va_list args;
    va_start(args, format);
    buf_vprintf(&path, format, args);
    va_end(args);
    struct stat status;
    if (path.failed || stat(buf_string(&path), &status) < 0 || !S_ISREG(status.st_mode))
        return -1;
    return open(buf_string(&path), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

// Takes `fd` over. NULL unless it is an ELF file of that build id, or of any for 0.
static struct elf_file *read_build(struct trace *trace, int fd, string_id build_id)
{
    AUTO(elf_file) file = NULL;
    if (fd >= 0)
        sonde_error_destroy(elf_file_read(fd, &file));
    close_fd(&fd);
    return file && (!build_id || build_id == stacks_intern_build_id(trace, elf_file_build_id(file))) ? TAKE(file)
                                                                                                     : NULL;
}

// An overlay may set the high bits of an inode's number.
static bool is_same_inode(int fd, const struct binary_identity *identity)
{
    struct stat status;
    long generation = 0;
    if (!identity->inode)
        return true;
    if (fstat(fd, &status) < 0 || (uint32_t)status.st_ino != (uint32_t)identity->inode)
        return false;
    return !identity->generation || ioctl(fd, FS_IOC_GETVERSION, &generation) < 0 ||
           (uint32_t)generation == (uint32_t)identity->generation;
}

static struct elf_file *read_by_build_id(struct binaries *binaries, string_id build_id)
{
    struct trace *trace = binaries->header->trace;
    const char *hex = text_of(binaries, build_id), *home = getenv("HOME");
    if (strlen(hex) < 4 || hex[strspn(hex, "0123456789abcdef")])
        return NULL;
    // perf record keeps a copy of every file that it sampled.
    struct elf_file *file =
        home ? read_build(trace, open_regular("%s/.debug/.build-id/%.2s/%s/elf", home, hex, hex + 2), build_id) : NULL;
    const char *path = file ? NULL : debug_search_find_code(&binaries->search, trace, hex);
    return path ? read_build(trace, open_regular("%s", path), build_id) : file;
}

static struct elf_file *read_vdso(struct binaries *binaries, string_id build_id)
{
    AUTO(elf_file) file = NULL;
    sonde_error_destroy(elf_file_read_vdso(&file));
    bool same = file && (build_id ? build_id == stacks_intern_build_id(binaries->header->trace, elf_file_build_id(file))
                                  : is_this_machine(binaries));
    return same ? TAKE(file) : NULL;
}

static void note_missing(struct binaries *binaries, const char *path, bool exists)
{
    struct trace *trace = binaries->header->trace;
    if (++binaries->missing > MAX_LISTED)
        health_note(trace, "symbols", "more files are missing; the table stack_module has them as 'unread'");
    else
        health_note(trace, "symbols", "%s%s %s; give the recording machine's files with --sysroot",
                    trace->options.sysroot ? trace->options.sysroot : "", path,
                    exists ? "is not the file that ran" : "is missing");
}

static struct elf_file *find_file(struct binaries *binaries, const struct binary *binary, string_id build_id)
{
    struct trace *trace = binaries->header->trace;
    const char *path = text_of(binaries, binary->identity.path), *sysroot = trace->options.sysroot;
    if (*path != '/')
        return strcmp(path, "[vdso]") == 0 ? read_vdso(binaries, build_id) : NULL;
    AUTO_FD fd =
        sysroot || build_id || is_this_machine(binaries) ? open_regular("%s%s", sysroot ? sysroot : "", path) : -1;
    bool exists = fd >= 0;
    struct elf_file *file = NULL;
    if (exists && (sysroot || build_id || is_same_inode(fd, &binary->identity)))
        file = read_build(trace, take_fd(&fd), build_id);
    if (!file)
        file = read_by_build_id(binaries, build_id);
    if (!file && !binary->hiperf)
        note_missing(binaries, path, exists);
    return file;
}

static void load_file(struct binaries *binaries, struct binary *binary, struct code_module *module)
{
    struct trace *trace = binaries->header->trace;
    if (!(binary->elf = find_file(binaries, binary, module->build_id))) {
        module->kind = binary->hiperf ? MODULE_USER : MODULE_UNREAD;
        return;
    }
    module->build_id = stacks_intern_build_id(trace, elf_file_build_id(binary->elf));
    module->debuglink = trace_intern_string(trace, elf_file_debuglink(binary->elf, &module->debuglink_crc));
    const char *hex = text_of(binaries, module->build_id), *root = trace->options.sysroot ? trace->options.sysroot : "";
    if (*hex)
        binary->debug = read_build(trace, open_regular("%s/usr/lib/debug/.build-id/%.2s/%s.debug", root, hex, hex + 2),
                                   module->build_id);
}

// A file that belongs to the running system, or its copy under --sysroot. Empty if there is none.
static void read_system_file(struct binaries *binaries, const char *path, struct buf *text)
{
    const char *sysroot = binaries->header->trace->options.sysroot;
    AUTO_FD fd = sysroot || is_this_machine(binaries) ? open_regular("%s%s", sysroot ? sysroot : "", path) : -1;
    AUTO(sonde_error) err = fd < 0 ? NULL : file_read_fd(fd, path, MAX_TEXT, text);
    if (err)
        buf_clear(text);
}

static bool is_recorded_kernel(struct binaries *binaries)
{
    struct perf_header *header = binaries->header;
    const uint64_t *build_id = map_find(&header->build_ids, trace_intern_string(header->trace, KERNEL_PATH));
    SCOPED(buf) notes = { 0 };
    SCOPED(buf) hex = { 0 };
    read_system_file(binaries, "/sys/kernel/notes", &notes);
    text_append_hex(&hex, buf_bytes(&notes));
    return !build_id || !hex.size || strstr(buf_string(&hex), text_of(binaries, (string_id)*build_id));
}

static void load_kernel(struct binaries *binaries)
{
    binaries->kernel_loaded = true;
    SCOPED(buf) text = { 0 };
    SCOPED(buf) wanted = { 0 };
    if (is_recorded_kernel(binaries))
        read_system_file(binaries, "/proc/kallsyms", &text);
    binaries->header->trace->failed |= !symbol_table_read_kallsyms(&binaries->kernel, buf_bytes(&text));
    buf_printf(&wanted, " %s\n", text_of(binaries, binaries->anchor));
    const char *all = buf_string(&text), *line = binaries->anchor_address ? strstr(all, buf_string(&wanted)) : NULL;
    while (line && line > all && line[-1] != '\n')
        line--;
    binaries->kernel_slide = line ? strtoull(line, NULL, 16) - binaries->anchor_address : 0;
}

static void load_generated(struct binaries *binaries, struct binary *binary)
{
    char path[32];
    SCOPED(buf) text = { 0 };
    snprintf(path, sizeof path, "/tmp/perf-%" PRIu32 ".map", binary->identity.pid);
    read_system_file(binaries, path, &text);
    perf_map_read(&binary->generated, buf_bytes(&text));
}

static struct binary *loaded(struct binaries *binaries, struct binary *binary)
{
    if (LIKELY(binary->loaded))
        return binary;
    binary->loaded = true;
    struct perf_header *header = binaries->header;
    struct code_module module = { binary->identity.path, binary->identity.build_id, binary->identity.kind };
    const uint64_t *listed = map_find(&header->build_ids, module.path);
    binary->hiperf = hiperf_find_file(&header->hiperf, module.path);
    if (!module.build_id)
        module.build_id = listed ? (string_id)*listed : binary->hiperf ? binary->hiperf->build_id : 0;
    if (module.kind == MODULE_USER)
        load_file(binaries, binary, &module);
    else if (module.kind == MODULE_JIT)
        load_generated(binaries, binary);
    else if (!binaries->kernel_loaded)
        load_kernel(binaries);
    binary->module = stacks_add_module(header->trace, &module);
    return binary;
}

const struct elf_file *binaries_file_of(void *binaries, const struct mapping *mapping)
{
    return loaded(binaries, mapping->module)->elf;
}

static struct symbol find_in_file(const struct binary *binary, const struct mapping *mapping, uint64_t *address)
{
    uint64_t offset = *address - mapping->start + mapping->offset;
    *address = offset + (binary->hiperf ? binary->hiperf->bias : 0);
    struct symbol symbol = { 0 }, other = { 0 };
    if (binary->elf && elf_file_address_of(binary->elf, offset, address))
        symbol = elf_file_function(binary->elf, *address);
    if (!symbol.name && binary->debug)
        other = elf_file_function(binary->debug, *address);
    if (!symbol.name && !other.name && binary->hiperf)
        other = symbol_table_find(&binary->hiperf->symbols, *address);
    return other.name ? other : symbol;
}

static struct symbol find_in_kernel(const struct binaries *binaries, const struct binary *binary,
                                    const struct mapping *mapping, uint64_t ip)
{
    bool is_core = strcmp(text_of(binaries, binary->identity.path), KERNEL_PATH) == 0;
    uint64_t shift = binary->hiperf ? (is_core ? 0 : -mapping->start) : binaries->kernel_slide;
    // Modules move on their own, so their names hold only until the next boot.
    if (!binary->hiperf && !is_core && shift)
        return (struct symbol){ 0 };
    struct symbol symbol = symbol_table_find(binary->hiperf ? &binary->hiperf->symbols : &binaries->kernel, ip + shift);
    return (struct symbol){ symbol.name, symbol.name ? symbol.start - shift : 0 };
}

row_id binaries_locate(struct binaries *binaries, const struct mapping *mapping, uint64_t ip)
{
    struct trace *trace = binaries->header->trace;
    const struct binary *binary = loaded(binaries, mapping->module);
    struct code_location location = { binary->module, ip, ip };
    struct symbol symbol;
    if (binary->identity.kind == MODULE_KERNEL)
        symbol = find_in_kernel(binaries, binary, mapping, ip);
    else if (binary->identity.kind == MODULE_JIT)
        symbol = perf_map_find(&binary->generated, ip);
    else
        symbol = find_in_file(binary, mapping, &location.address);
    location.symbol = trace_intern_string(trace, symbol.name);
    location.start = symbol.start;
    return stacks_location(trace, &location);
}
