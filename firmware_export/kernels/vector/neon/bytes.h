#include "sums.h"

EML_PRIMITIVE eml_sums_t eml_bytes(const int8_t *from)
{
    const int16x8_t halves = vmovl_s8(vld1_s8(from));
    return (eml_sums_t){vmovl_s16(vget_low_s16(halves)), vmovl_high_s16(halves)};
}
