#include "sums.h"

EML_PRIMITIVE eml_sums_t eml_by_lane(eml_sums_t sums, const int16_t *x, const int16_t *weights)
{
    const int16x8_t inputs = vld1q_s16(x), by = vld1q_s16(weights);
    sums.low = vmlal_s16(sums.low, vget_low_s16(inputs), vget_low_s16(by));
    sums.high = vmlal_high_s16(sums.high, inputs, by);
    return sums;
}
