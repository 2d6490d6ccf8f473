#include "sums.h"

EML_PRIMITIVE int32x4_t eml_rescale_four(int32x4_t x, int32x4_t multipliers, int32x4_t shifts, int twice, int signs)
{
    const int32x4_t left = vmvnq_s32(shifts); /* to the right by 1 more, as the product drops 31 bits */
    if (twice) {
        const int32x4_t high = vqrdmulhq_s32(x, multipliers);
        return vrshlq_s32(signs ? vsraq_n_s32(high, high, 31) : high, left);
    }
    const int32x4_t size = vrshlq_s32(vqdmulhq_s32(signs ? vabsq_s32(x) : x, multipliers), left);
    return signs ? vbslq_s32(vcltzq_s32(x), vnegq_s32(size), size) : size;
}

EML_PRIMITIVE eml_sums_t eml_rescale(eml_sums_t x, eml_sums_t multipliers, eml_sums_t shifts, int twice, int signs)
{
    x.low = eml_rescale_four(x.low, multipliers.low, shifts.low, twice, signs);
    x.high = eml_rescale_four(x.high, multipliers.high, shifts.high, twice, signs);
    return x;
}
