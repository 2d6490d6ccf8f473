#include "sums.h"

EML_PRIMITIVE void eml_narrow(int8_t *out, eml_sums_t x, int zero, int lo, int hi, int count)
{
    const int16x8_t halves = vqmovn_high_s32(vqmovn_s32(x.low), x.high);
    int8x8_t bytes = vqmovn_s16(vqaddq_s16(halves, vdupq_n_s16((int16_t)zero)));
    bytes = (lo > INT8_MIN) ? vmax_s8(bytes, vdup_n_s8((int8_t)lo)) : bytes;
    bytes = (hi < INT8_MAX) ? vmin_s8(bytes, vdup_n_s8((int8_t)hi)) : bytes;
    __builtin_memcpy(out, &bytes, (unsigned)count);
}
