#include "sums.h"

EML_PRIMITIVE eml_sums_t eml_linear(eml_sums_t x, int32_t factor, eml_sums_t y, int32_t y_factor, int32_t offset)
{
    return (eml_sums_t){(x.low * factor) + (y.low * y_factor) + offset, (x.high * factor) + (y.high * y_factor) + offset};
}
