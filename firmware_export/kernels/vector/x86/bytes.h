#include "sums.h"

EML_PRIMITIVE eml_sums_t eml_bytes(const int8_t *from)
{
#if defined(EML_AVX512_VNNI)
    return (eml_sums_t)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from));
#else
    return (eml_sums_t)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from));
#endif
}
