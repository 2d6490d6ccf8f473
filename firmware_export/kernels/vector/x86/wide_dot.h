#include "sums.h"
#include "add_pairs.h"

EML_PRIMITIVE eml_bits_t eml_in_each_lane(const void *from)
{
    int32_t word;
    __builtin_memcpy(&word, from, sizeof word);
    return EML_X86(set1_epi32)(word);
}

EML_PRIMITIVE eml_sums_t eml_wide_dot(eml_sums_t sums, const int16_t *x, const int16_t *weights)
{
    return eml_add_pairs(sums, eml_in_each_lane(x), eml_sums(weights));
}
