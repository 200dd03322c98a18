// What profiling needs from an ELF file of any of our machines: its identity, layout, unwind tables and symbols.
//
// All of it is copied while the file is opened, so a file that changes later does no harm. The file is untrusted:
// a damaged part is left out. A "file address" is one as the file was linked, which is what nm and addr2line use.
#pragma once

#include "common/error.h"
#include "common/stack/rule.h"
#include "common/stack/symbols.h"

struct elf_file;

// Neither keeps its first argument. An image is a whole file in memory, such as the vDSO.
struct sonde_error *elf_file_read(int fd, struct elf_file **ret);
struct sonde_error *elf_file_read_image(struct bytes image, struct elf_file **ret);
void elf_file_destroy(struct elf_file *file);
DEFINE_AUTO(elf_file)

// The vDSO of this process, which is that of every process of its kind on this kernel.
struct sonde_error *elf_file_read_vdso(struct elf_file **ret);

// Empty if there is none.
struct bytes elf_file_build_id(const struct elf_file *file);

// The name in .gnu_debuglink, or NULL.
const char *elf_file_debuglink(const struct elf_file *file, uint32_t *crc);

// Its `arch` is the file's.
const struct unwind_tables *elf_file_unwind_tables(const struct elf_file *file);

// The file address of the byte at `offset`. False if no segment loads it.
bool elf_file_address_of(const struct elf_file *file, uint64_t offset, uint64_t *address);

// The function around a file address, from .symtab, .dynsym and the PLT ("puts@plt"). For one that has no symbol the
// name is NULL, and the start is from the unwind tables or else `address` itself.
struct symbol elf_file_function(const struct elf_file *file, uint64_t address);

// The address of the first of those that has this name, or 0.
uint64_t elf_file_function_named(const struct elf_file *file, const char *name);

// The bytes of memory that it holds.
size_t elf_file_footprint(const struct elf_file *file);
