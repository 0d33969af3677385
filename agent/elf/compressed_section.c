#include "agent/elf/compressed_section.h"

#include "common/memory.h"

#include <zstd.h>

#define COMPRESSED_BY_ZSTD 2 /* older headers lack ELFCOMPRESS_ZSTD */
#define MAX_RATIO 1024       /* about the most that zlib can reach */

static bool unpack_zstd(Elf_Data *data, size_t header_size, uint64_t size, void **memory)
{
    if (*memory || size / MAX_RATIO > data->d_size)
        return false;

    AUTO_FREE void *bytes = reallocate(NULL, size + 1, 1);

    if (ZSTD_decompress(bytes, size, (char *)data->d_buf + header_size,
                        data->d_size - header_size) != size)
        return false;
    data->d_buf = *memory = TAKE(bytes);
    data->d_size = size;
    data->d_type = ELF_T_BYTE;
    return true;
}

Elf_Data *compressed_section_data(Elf *elf, Elf_Scn *section, uint64_t limit, void **memory)
{
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Chdr header;

    if (!data || !data->d_buf)
        return NULL;
    if (data->d_type != ELF_T_CHDR)
        return data;
    if (!gelf_getchdr(section, &header) || header.ch_size > limit)
        return NULL;
    if (header.ch_type != COMPRESSED_BY_ZSTD)
        return elf_compress(section, 0, 0) < 0 ? NULL : elf_getdata(section, NULL);
    return unpack_zstd(data, gelf_fsize(elf, ELF_T_CHDR, 1, EV_CURRENT), header.ch_size, memory)
               ? data
               : NULL;
}
