#include "pair.h"
#include "halves.h"
#include "put.h"

/* Lays out the inputs of two pixels for eml_two_pixels, each raised by 128, and gives the sum of each pixel's.
 * `depth` is a multiple of 4. `column` has a word for each input, and then the two sums. */
EML_STAGE void eml_widen(const int8_t *first, const int8_t *second, int depth, int32_t *column)
{
    int32_t first_sum = 0;
    int32_t second_sum = 0;
    const int8_t *const end = &first[depth];
    const int8_t *from_first = first;
    const int8_t *from_second = second;
    int32_t *next = column;
    do {
        const int32_t a = eml_pair(from_first) ^ (int32_t)0x80808080u;
        const int32_t b = eml_pair(from_second) ^ (int32_t)0x80808080u;
        __asm__("usada8 %0, %1, %2, %0" : "+r"(first_sum) : "r"(a), "r"(0));
        __asm__("usada8 %0, %1, %2, %0" : "+r"(second_sum) : "r"(b), "r"(0));
        next = eml_put(next, eml_halves(a, 0), eml_halves(b, 0));
        next = eml_put(next, eml_halves(a, 1), eml_halves(b, 1));
        from_first = &from_first[4];
        from_second = &from_second[4];
    } while (from_first != end);
    column[depth] = first_sum;
    column[depth + 1] = second_sum;
}
