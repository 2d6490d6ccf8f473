#include "times.h"

/* For each of `outputs` outputs, its sum of weight * input for one pixel and then for the other.
 * `depth` and `outputs` are multiples of 4. The weights are unsigned, in tiles of 4 outputs by 4 inputs.
 * A word of `column` has an input of the first pixel in its lower half, and of the second in its upper half. */
EML_STAGE void eml_two_pixels(const uint8_t *weights, const int32_t *column, int32_t *sums, int depth, int outputs)
{
    const uint8_t *tile = weights;
    for (int at = 0; at < (2 * outputs); at += 8) {
        int32_t sum0 = 0;
        int32_t sum1 = 0;
        int32_t sum2 = 0;
        int32_t sum3 = 0;
        int32_t sum4 = 0;
        int32_t sum5 = 0;
        int32_t sum6 = 0;
        int32_t sum7 = 0;
        for (int k = 0; k < depth; k += 2) {
            const uint8_t first = (uint8_t)column[k];
            const uint8_t second = (uint8_t)(column[k] >> 16);
            const uint8_t next_first = (uint8_t)column[k + 1];
            const uint8_t next_second = (uint8_t)(column[k + 1] >> 16);
#define EML_ONE_OUTPUT(place, a, b) \
    a += eml_times(&tile[place], first) + eml_times(&tile[(place) + 8], next_first); \
    b += eml_times(&tile[place], second) + eml_times(&tile[(place) + 8], next_second)
            EML_ONE_OUTPUT(0, sum0, sum1);
            EML_ONE_OUTPUT(1, sum2, sum3);
            EML_ONE_OUTPUT(4, sum4, sum5);
            EML_ONE_OUTPUT(5, sum6, sum7);
            tile = &tile[((k & 2) == 0) ? 2 : 14];
        }
        sums[at] = sum0;
        sums[at + 1] = sum1;
        sums[at + 2] = sum2;
        sums[at + 3] = sum3;
        sums[at + 4] = sum4;
        sums[at + 5] = sum5;
        sums[at + 6] = sum6;
        sums[at + 7] = sum7;
    }
}
