#include "sums.h"

#if defined(EML_NEON_DOT)
EML_PRIMITIVE eml_sums_t eml_dot(eml_sums_t sums, const int8_t *x, const int8_t *weights)
{
    const int8x8_t group = vld1_s8(x); /* only the first four count */
    sums.low = vdotq_lane_s32(sums.low, vld1q_s8(weights), group, 0);
    sums.high = vdotq_lane_s32(sums.high, vld1q_s8(&weights[16]), group, 0);
    return sums;
}
#else
/* Inputs and weights have 16 bits, since two products of bytes can overflow 16. Each input has a row of weights. */
EML_PRIMITIVE eml_sums_t eml_dot(eml_sums_t sums, const int16_t *x, const int16_t *weights)
{
    const int16x4_t group = vld1_s16(x);
#define EML_ADD_INPUT(k) \
    sums.low = vmlal_lane_s16(sums.low, vget_low_s16(vld1q_s16(&weights[8 * k])), group, k); \
    sums.high = vmlal_high_lane_s16(sums.high, vld1q_s16(&weights[8 * k]), group, k)
    EML_ADD_INPUT(0);
    EML_ADD_INPUT(1);
    EML_ADD_INPUT(2);
    EML_ADD_INPUT(3);
    return sums;
}
#endif
