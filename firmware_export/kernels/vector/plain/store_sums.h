#include "sums.h"

EML_INLINE void eml_store_sums(int32_t *to, eml_sums_t sums)
{
    __builtin_memcpy(to, &sums, sizeof sums);
}
