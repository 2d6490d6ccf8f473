#include "sums.h"
#include "add_pairs.h"

/* The upper half of each input's lane is 0, so that of its weight does not count. */
EML_PRIMITIVE eml_sums_t eml_by_lane(eml_sums_t sums, const int16_t *x, const int32_t *weights)
{
#if defined(EML_AVX512_VNNI)
    const eml_bits_t inputs = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)x));
#else
    const eml_bits_t inputs = _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)x));
#endif
    return eml_add_pairs(sums, inputs, eml_sums(weights));
}
