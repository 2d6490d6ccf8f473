#include "mac8.h"

/* For each of `outputs` outputs, its sum of weight * input. `depth` and `outputs` are multiples of 4.
 * The weights lie in tiles of 4 outputs by 4 inputs. An even output's are unsigned, and its sum begins at `start`. */
EML_STAGE void eml_one_pixel(const int8_t *weights, const int8_t *inputs, int32_t *sums, int32_t start, int depth,
                             int outputs)
{
    const int8_t *tile = weights;
    for (int at = 0; at < outputs; at += 4) {
        int32_t sum0 = start;
        int32_t sum1 = 0;
        int32_t sum2 = start;
        int32_t sum3 = 0;
        for (int k = 0; k < depth; k += 4) {
#define EML_FOUR_ROWS(input, place) \
    sum0 = eml_mac8(sum0, inputs[k + (input)], (uint8_t)EML_READ_LOW(tile[place])); \
    sum1 = eml_mac8(sum1, inputs[k + (input)], EML_READ_LOW(tile[(place) + 1])); \
    sum2 = eml_mac8(sum2, inputs[k + (input)], (uint8_t)EML_READ_LOW(tile[(place) + 4])); \
    sum3 = eml_mac8(sum3, inputs[k + (input)], EML_READ_LOW(tile[(place) + 5]))
            EML_FOUR_ROWS(0, 0);
            EML_FOUR_ROWS(1, 8);
            EML_FOUR_ROWS(2, 2);
            EML_FOUR_ROWS(3, 10);
            tile = &tile[16];
        }
        sums[at] = sum0;
        sums[at + 1] = sum1;
        sums[at + 2] = sum2;
        sums[at + 3] = sum3;
    }
}
