#include "sums.h"

/* Adds to each lane the two products of its halves. */
EML_PRIMITIVE eml_sums_t eml_add_pairs(eml_sums_t sums, eml_bits_t x, eml_sums_t weights)
{
    return sums + (eml_sums_t)EML_X86(madd_epi16)(x, (eml_bits_t)weights);
}
