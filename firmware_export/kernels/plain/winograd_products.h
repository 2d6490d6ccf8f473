/* For 2 tiles, 4 outputs and 16 terms, in that order, the sum of weight * input over `pairs` pairs of channels.
 * `pairs` is a multiple of 4. For each term and pair, `weights` has both channels of each output in turn, and `inputs`
 * has a word for each tile, with the first channel in its lower half. */
EML_STAGE void eml_winograd_products(const int16_t *weights, const int32_t *inputs, int32_t *sums, int pairs)
{
    for (int tile = 0; tile < 2; tile++) {
        const int16_t *weight = weights;
        const int32_t *input = inputs;
        for (int term = 0; term < 16; term++) {
            const int32_t *const end = &input[2 * pairs];
            int32_t *const out = &sums[(64 * tile) + term];
            int32_t sum0 = 0;
            int32_t sum1 = 0;
            int32_t sum2 = 0;
            int32_t sum3 = 0;
            do {
                const int32_t first = (int16_t)input[tile];
                const int32_t second = input[tile] >> 16;
                sum0 += (EML_READ_LOW(weight[0]) * first) + (EML_READ_LOW(weight[1]) * second);
                sum1 += (EML_READ_LOW(weight[2]) * first) + (EML_READ_LOW(weight[3]) * second);
                sum2 += (EML_READ_LOW(weight[4]) * first) + (EML_READ_LOW(weight[5]) * second);
                sum3 += (EML_READ_LOW(weight[6]) * first) + (EML_READ_LOW(weight[7]) * second);
                weight = &weight[8];
                input = &input[2];
            } while (input != end);
            out[0] = sum0;
            out[16] = sum1;
            out[32] = sum2;
            out[48] = sum3;
        }
    }
}
