#include "sums.h"

/* Each of four inputs has a row of weights. */
EML_PRIMITIVE eml_sums_t eml_wide_dot(eml_sums_t sums, const int16_t *x, const int16_t *weights)
{
    const int16x4_t group = vld1_s16(x);
#define EML_ADD_INPUT(k) \
    sums.low = vmlal_lane_s16(sums.low, vget_low_s16(vld1q_s16(&weights[8 * k])), group, k); \
    sums.high = vmlal_high_lane_s16(sums.high, vld1q_s16(&weights[8 * k]), group, k)
    EML_ADD_INPUT(0);
    EML_ADD_INPUT(1);
    EML_ADD_INPUT(2);
    EML_ADD_INPUT(3);
    __asm__ volatile("" : "+w"(sums.low), "+w"(sums.high)); /* or gcc moves the sums from one register to another */
    return sums;
}
