/* An int8 layer, from bytes to bytes, for `pixels` windows of `depth` inputs that start `step` bytes apart.
 * A window is raised by 128 and copied to `column`, which has a word for each input, rounded up to a multiple of 4.
 * Sums are modulo 2^32, and are exact once they are parted. */
EML_STAGE void eml_raw_words(const int32_t *tiles, const int8_t *in, int8_t *out, int32_t *column, int depth,
                             int outputs, int step, int pixels)
{
    const int words = (depth + 3) & ~3;
    for (int pixel = 0; pixel < pixels; pixel++) {
        const int32_t *tile = tiles;
        uint32_t total = 0u;
        int first;
        for (int k = 0; k < words; k++) {
            column[k] = (int32_t)in[(pixel * step) + ((k < 4) ? k : (k - (words - depth)))] + 128;
            total += (uint32_t)column[k];
        }
        do {
            const int32_t *const factors = &tile[4 + words];
            first = (int)(factors[0] >> 1);
            for (int pair = 0; pair < 4; pair += 2) {
                uint32_t both = (uint32_t)tile[pair];
                uint32_t even = (uint32_t)tile[pair + 1];
                for (int k = 0; k < words; k += 4) {
                    const int32_t a = tile[4 + k + (pair >> 1)];
                    const int32_t b = tile[6 + k + (pair >> 1)];
                    both += (uint32_t)(((int16_t)a * column[k]) + ((int16_t)b * column[k + 1]) +
                                       ((a >> 16) * column[k + 2]) + ((b >> 16) * column[k + 3]));
                    even += (uint32_t)(((a & 255) * column[k]) + ((b & 255) * column[k + 1]) +
                                       (((a >> 16) & 255) * column[k + 2]) + (((b >> 16) & 255) * column[k + 3]));
                }
                for (int k = pair; k < (pair + 2); k++) {
                    const int32_t sum = (int32_t)((k == pair) ? ((even << 8) - (total << 15)) : (both - even));
                    const int32_t high = (int32_t)(((int64_t)sum * factors[2 + (2 * k)]) >> 32);
                    const int32_t rounded = high + factors[3 + (2 * k)] - ((sum < 0) ? 128 : 0);
                    const int32_t y = rounded >> ((factors[1] >> (8 * k)) & 255);
                    out[(pixel * outputs) + first + k] = (int8_t)((y < -128) ? -128 : ((y > 127) ? 127 : y));
                }
            }
            tile = &factors[10];
        } while (first != 0);
    }
}
