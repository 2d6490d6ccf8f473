#include "sums.h"
#include "add_pairs.h"

/* VNNI takes four unsigned bytes. AVX2 takes two inputs of 16 bits, since its products of bytes saturate. */
EML_PRIMITIVE eml_sums_t eml_dot(eml_sums_t sums, const void *x, const void *weights)
{
    int32_t word;
    __builtin_memcpy(&word, x, sizeof word);
    const eml_bits_t group = EML_X86(set1_epi32)(word);
#if defined(EML_AVX512_VNNI)
    return (eml_sums_t)_mm512_dpbusd_epi32((eml_bits_t)sums, group, (eml_bits_t)eml_sums(weights));
#elif defined(EML_AVX_VNNI)
    return (eml_sums_t)_mm256_dpbusd_avx_epi32((eml_bits_t)sums, group, (eml_bits_t)eml_sums(weights));
#else
    return eml_add_pairs(sums, group, eml_sums(weights));
#endif
}
