#include "common/stack/elf_file.h"

#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "common/stack/eh_frame.h"
#include "common/stack/elf_symbols.h"

enum {
    MAX_BUILD_ID = 64,
    MAX_HEADERS = 256,
    MAX_NOTES = 64 * 1024,
};

struct segment {
    uint64_t offset, size, address;
    bool is_code;
};

struct elf_file {
    VEC(struct segment) segments;
    struct unwind_tables tables; // Owns the bytes of its sections.
    struct symbol_table symbols;
    uint8_t build_id[MAX_BUILD_ID];
    size_t build_id_size;
    char *debuglink;
    uint32_t debuglink_crc;
};

// A file is read, never mapped: its owner could cut it short, and the next access would be a SIGBUS.
struct reader {
    Elf *elf;
    int fd;         // Or -1, and
    uint8_t *image; // this is set.
    uint64_t size;
    bool is_out_of_memory;
};

static void reader_deinit(struct reader *reader)
{
    elf_end(reader->elf);
    free(reader->image);
}

void elf_file_destroy(struct elf_file *file)
{
    if (!file)
        return;
    free((void *)file->tables.eh_frame_hdr.data);
    free((void *)file->tables.eh_frame.data);
    free((void *)file->tables.exidx.data);
    free((void *)file->tables.extab.data);
    free((void *)file->tables.code.data);
    vec_deinit(&file->segments);
    symbol_table_deinit(&file->symbols);
    free(file->debuglink);
    free(file);
}

// Empty if the file has no such bytes.
static struct unwind_section copy_range(struct reader *reader, uint64_t offset, uint64_t size, uint64_t address)
{
    if (!size || size > ELF_MAX_TABLE || offset > reader->size || size > reader->size - offset)
        return (struct unwind_section){ 0 };
    AUTO_FREE uint8_t *data = malloc((size_t)size);
    reader->is_out_of_memory |= !data;
    if (data && reader->image)
        memcpy(data, reader->image + offset, (size_t)size);
    else if (!data || pread(reader->fd, data, (size_t)size, (off_t)offset) != (ssize_t)size)
        return (struct unwind_section){ 0 };
    return (struct unwind_section){ TAKE(data), (size_t)size, address };
}

static struct unwind_section copy_section(struct reader *reader, const char *name)
{
    GElf_Shdr header;
    if (!elf_section_named(reader->elf, name, &header))
        return (struct unwind_section){ 0 };
    return copy_range(reader, header.sh_offset, header.sh_size, header.sh_addr);
}

// For a file without section headers: from `address` to the end of its segment.
static struct unwind_section copy_rest_of_segment(struct reader *reader, const struct elf_file *file, uint64_t address)
{
    VEC_EACH(segment, &file->segments) {
        uint64_t skipped = address - segment->address;
        if (skipped < segment->size)
            return copy_range(reader, segment->offset + skipped, segment->size - skipped, address);
    }
    return (struct unwind_section){ 0 };
}

static void read_build_id(struct reader *reader, const GElf_Phdr *header, struct elf_file *file)
{
    if (header->p_filesz > MAX_NOTES || header->p_offset > reader->size)
        return;
    Elf_Data *data = elf_getdata_rawchunk(reader->elf, (int64_t)header->p_offset, (size_t)header->p_filesz,
                                          header->p_align == 8 ? ELF_T_NHDR8 : ELF_T_NHDR);
    GElf_Nhdr note;
    for (size_t next = 0, name, content; data && (next = gelf_getnote(data, next, &note, &name, &content));) {
        const uint8_t *bytes = data->d_buf;
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof "GNU" && note.n_descsz <= MAX_BUILD_ID &&
            memcmp(bytes + name, "GNU", sizeof "GNU") == 0) {
            memcpy(file->build_id, bytes + content, note.n_descsz);
            file->build_id_size = note.n_descsz;
        }
    }
}

static void read_program_headers(struct reader *reader, struct elf_file *file)
{
    struct unwind_tables *tables = &file->tables;
    GElf_Phdr header;
    for (int i = 0; i < MAX_HEADERS && gelf_getphdr(reader->elf, i, &header); i++) {
        struct segment segment = { header.p_offset, header.p_filesz, header.p_vaddr, header.p_flags & PF_X };
        if (header.p_type == PT_LOAD)
            reader->is_out_of_memory |= !vec_push(&file->segments, segment);
        else if (header.p_type == PT_NOTE)
            read_build_id(reader, &header, file);
        else if (header.p_type == PT_GNU_EH_FRAME && !tables->eh_frame_hdr.data)
            tables->eh_frame_hdr = copy_range(reader, segment.offset, segment.size, segment.address);
        else if (header.p_type == PT_ARM_EXIDX && tables->arch == STACK_ARCH_ARM && !tables->exidx.data)
            tables->exidx = copy_range(reader, segment.offset, segment.size, segment.address);
    }
}

static int by_start(const void *left, const void *right)
{
    const struct eh_frame_hdr_row *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

// Static programs are linked without a search table.
static bool build_search_table(struct unwind_tables *tables)
{
    struct eh_frame_hdr head = { 1, EH_POINTER_OMITTED, EH_POINTER_UDATA4,
                                 EH_POINTER_DATA_RELATIVE | EH_POINTER_SDATA4 };
    struct buf table = { 0 };
    uint64_t origin = tables->eh_frame.address, at;
    struct fde fde;
    buf_append(&table, &head, sizeof head);
    for (uint64_t position = origin; eh_frame_next(tables, &position, &at, &fde); head.count++) {
        struct eh_frame_hdr_row row = { (int32_t)(fde.start - origin), (int32_t)(at - origin) };
        buf_append(&table, &row, sizeof row);
    }
    tables->eh_frame_hdr = (struct unwind_section){ table.data, table.size, origin };
    if (table.failed)
        return false;
    memcpy(table.data, &head, sizeof head);
    qsort(table.data + sizeof head, head.count, sizeof(struct eh_frame_hdr_row), by_start);
    return true;
}

static void find_plt(Elf *elf, struct unwind_tables *tables)
{
    static const char *const names[] = { ".plt", ".plt.got", ".plt.sec", ".iplt" };
    const uint64_t max_padding = 64;
    GElf_Shdr header;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!elf_section_named(elf, names[i], &header))
            continue;
        if (!tables->plt_end)
            tables->plt_start = tables->plt_end = header.sh_addr;
        if (header.sh_addr - tables->plt_end < max_padding)
            tables->plt_end = header.sh_addr + header.sh_size;
    }
}

static void read_unwind_tables(struct reader *reader, struct elf_file *file)
{
    struct unwind_tables *tables = &file->tables;
    uint64_t address;
    tables->eh_frame = copy_section(reader, ".eh_frame");
    if (!tables->eh_frame.size && eh_frame_locate(tables, &address))
        tables->eh_frame = copy_rest_of_segment(reader, file, address);
    if (tables->eh_frame.size && !tables->eh_frame_hdr.size)
        reader->is_out_of_memory |= !build_search_table(tables);
    if (tables->arch == STACK_ARCH_ARM)
        tables->extab = copy_section(reader, ".ARM.extab");
    // Of arm64's code only the vDSO's is needed, for its signal trampoline.
    if (tables->arch == STACK_ARCH_ARM || (tables->arch == STACK_ARCH_ARM64 && reader->image)) {
        VEC_EACH(segment, &file->segments) {
            if (segment->is_code && !tables->code.data)
                tables->code = copy_range(reader, segment->offset, segment->size, segment->address);
        }
    }
    find_plt(reader->elf, tables);
}

// A name, padding to a multiple of four bytes, and a checksum.
static void read_debuglink(struct reader *reader, struct elf_file *file)
{
    struct unwind_section link = copy_section(reader, ".gnu_debuglink");
    AUTO_FREE char *name = (char *)link.data;
    if (link.size < 8 || !memchr(name, 0, link.size - 4))
        return;
    memcpy(&file->debuglink_crc, name + link.size - 4, 4);
    file->debuglink = TAKE(name);
}

static struct sonde_error *read_file(struct reader *reader, struct elf_file **ret)
{
    GElf_Ehdr header;
    if (!reader->elf || !gelf_getehdr(reader->elf, &header))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "not an ELF file");
    if (header.e_ident[EI_DATA] != ELFDATA2LSB)
        return sonde_error_create(SONDE_UNIMPLEMENTED, "a big-endian ELF file");
    AUTO(elf_file) file = calloc(1, sizeof *file);
    if (!file)
        return sonde_error_no_memory();
    file->tables.arch = stack_arch_from_elf(header.e_machine);
    file->tables.entry = header.e_entry;
    read_program_headers(reader, file);
    read_unwind_tables(reader, file);
    read_debuglink(reader, file);
    if (reader->is_out_of_memory || !elf_symbols_read(reader->elf, &file->tables, &file->symbols))
        return sonde_error_no_memory();
    *ret = TAKE(file);
    return NULL;
}

static void choose_version(void)
{
    elf_version(EV_CURRENT);
}

static void start_libelf(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_version);
}

// libelf allocates for every section at once. The escape for more than 65,279 of them is for object files.
static bool has_extended_numbering(int fd)
{
    union {
        Elf32_Ehdr narrow;
        Elf64_Ehdr wide;
    } header;
    if (pread(fd, &header, sizeof header, 0) != sizeof header || memcmp(&header, ELFMAG, SELFMAG) != 0)
        return false;
    if (header.wide.e_ident[EI_CLASS] == ELFCLASS32)
        return !header.narrow.e_shnum && header.narrow.e_shoff;
    return !header.wide.e_shnum && header.wide.e_shoff;
}

struct sonde_error *elf_file_read(int fd, struct elf_file **ret)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return sonde_error_errno("examine the file");
    if (!S_ISREG(status.st_mode))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "not a regular file");
    if (has_extended_numbering(fd))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "an ELF file with too many sections");
    start_libelf();
    SCOPED(reader) reader = { .elf = elf_begin(fd, ELF_C_READ, NULL), .fd = fd, .size = (uint64_t)status.st_size };
    return read_file(&reader, ret);
}

struct sonde_error *elf_file_read_image(struct bytes image, struct elf_file **ret)
{
    // libelf wants it writable and aligned.
    SCOPED(reader) reader = { .fd = -1, .image = malloc(image.size + 1), .size = image.size };
    if (!reader.image)
        return sonde_error_no_memory();
    if (image.size)
        memcpy(reader.image, image.data, image.size);
    start_libelf();
    reader.elf = elf_memory((char *)reader.image, image.size);
    return read_file(&reader, ret);
}

struct sonde_error *elf_file_read_vdso(struct elf_file **ret)
{
    const ElfW(Ehdr) *header = (const ElfW(Ehdr) *)getauxval(AT_SYSINFO_EHDR);
    if (!header)
        return sonde_error_create(SONDE_NOT_FOUND, "this kernel has no vDSO");
    size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize; // Its section headers come last.
    return elf_file_read_image((struct bytes){ (const uint8_t *)header, size }, ret);
}

struct bytes elf_file_build_id(const struct elf_file *file)
{
    return (struct bytes){ file->build_id, file->build_id_size };
}

const char *elf_file_debuglink(const struct elf_file *file, uint32_t *crc)
{
    *crc = file->debuglink_crc;
    return file->debuglink;
}

const struct unwind_tables *elf_file_unwind_tables(const struct elf_file *file)
{
    return &file->tables;
}

bool elf_file_address_of(const struct elf_file *file, uint64_t offset, uint64_t *address)
{
    VEC_EACH(segment, &file->segments) {
        if (offset - segment->offset < segment->size) {
            *address = offset - segment->offset + segment->address;
            return true;
        }
    }
    return false;
}

struct symbol elf_file_function(const struct elf_file *file, uint64_t address)
{
    struct symbol symbol = symbol_table_find(&file->symbols, address);
    if (!symbol.name)
        unwind_function_start(&file->tables, address, &symbol.start);
    return symbol;
}

uint64_t elf_file_function_named(const struct elf_file *file, const char *name)
{
    for (size_t i = 0; i < file->symbols.entries.count; i++) {
        struct symbol symbol = symbol_table_at(&file->symbols, i);
        if (strcmp(symbol.name, name) == 0)
            return symbol.start;
    }
    return 0;
}

size_t elf_file_footprint(const struct elf_file *file)
{
    const struct unwind_tables *tables = &file->tables;
    return sizeof *file + tables->eh_frame_hdr.size + tables->eh_frame.size + tables->exidx.size + tables->extab.size +
           tables->code.size + file->symbols.names.capacity +
           file->symbols.entries.capacity * sizeof *file->symbols.entries.items;
}
