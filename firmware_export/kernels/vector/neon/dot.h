#include "sums.h"
#include "wide_dot.h"

#if defined(EML_NEON_DOT)
EML_PRIMITIVE eml_sums_t eml_dot(eml_sums_t sums, const int8_t *x, const int8_t *weights)
{
    const int8x8_t group = vld1_s8(x); /* only the first four count */
    sums.low = vdotq_lane_s32(sums.low, vld1q_s8(weights), group, 0);
    sums.high = vdotq_lane_s32(sums.high, vld1q_s8(&weights[16]), group, 0);
    return sums;
}
#else
#define eml_dot eml_wide_dot /* two products of bytes could overflow 16 bits */
#endif
