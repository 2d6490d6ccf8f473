#include "sums.h"

typedef long long eml_longs_t __attribute__((vector_size(sizeof(eml_bits_t))));

/* The even lanes' products, plus all that their roundings add. */
EML_PRIMITIVE eml_bits_t eml_products(eml_bits_t x, eml_bits_t multipliers, eml_bits_t shifts, int twice, int signs)
{
    const eml_longs_t none = {0};
    const eml_longs_t half = (none + (1LL << 31)) << ((eml_longs_t)shifts & 31);
    const eml_longs_t products = (eml_longs_t)EML_X86(mul_epi32)(x, multipliers);
    const eml_longs_t away = signs ? ((eml_longs_t)(products < none) & (twice ? (1LL << 31) : 1LL)) : none;
    return (eml_bits_t)((products + (half + (twice ? (1LL << 30) : 0LL))) - away);
}

EML_PRIMITIVE eml_bits_t eml_odd(eml_bits_t x)
{
    return EML_X86(shuffle_epi32)(x, 0xF5);
}

EML_PRIMITIVE eml_sums_t eml_rescale(eml_sums_t sums, eml_sums_t multipliers, eml_sums_t shifts, int twice, int signs)
{
    const eml_bits_t x = (eml_bits_t)sums, by = (eml_bits_t)multipliers, bits = (eml_bits_t)shifts;
    const eml_bits_t even = eml_products(x, by, bits, twice, signs);
    const eml_bits_t odd = eml_products(eml_odd(x), eml_odd(by), eml_odd(bits), twice, signs);
#if defined(EML_AVX512_VNNI)
    return (eml_sums_t)_mm512_mask_shuffle_epi32(odd, 0x5555, even, 0xF5) >> shifts;
#else
    return (eml_sums_t)_mm256_blend_epi32(odd, eml_odd(even), 0x55) >> shifts;
#endif
}
