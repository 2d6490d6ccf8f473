#include "sums.h"
#include "wide_dot.h"

/* VNNI takes four unsigned bytes. AVX2 takes 16 bits, since its products of bytes saturate. */
EML_PRIMITIVE eml_sums_t eml_dot(eml_sums_t sums, const void *x, const void *weights)
{
#if defined(EML_AVX512_VNNI)
    return (eml_sums_t)_mm512_dpbusd_epi32((eml_bits_t)sums, eml_in_each_lane(x), (eml_bits_t)eml_sums(weights));
#elif defined(EML_AVX_VNNI)
    return (eml_sums_t)_mm256_dpbusd_avx_epi32((eml_bits_t)sums, eml_in_each_lane(x), (eml_bits_t)eml_sums(weights));
#else
    return eml_wide_dot(sums, x, weights);
#endif
}
