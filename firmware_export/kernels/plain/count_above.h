/* For each feature up to `end`, counts the 8 columns of a block whose output lies above its threshold.
 * A feature is two numbers. The first has the three taps that weigh 2, in 4 bits each, or is 0 for the same taps as the
 * feature before it. The second is the threshold. */
EML_STAGE void eml_count_above(const int32_t *block, int32_t shift, const int16_t *features, const int16_t *end,
                               int16_t *counts)
{
    const int16_t *feature = features;
    int16_t *count = counts;
    do {
        const int32_t code = EML_READ_LOW(feature[0]);
        const int32_t *const a = &block[8 * (code & 15)];
        const int32_t *const b = &block[8 * ((code >> 4) & 15)];
        const int32_t *const c = &block[8 * (code >> 8)];
        const int32_t *const total = &block[72];
#define EML_OUTPUT(at) (((a[at] + b[at] + c[at]) - total[at]) >> shift)
        const int32_t y0 = EML_OUTPUT(0);
        const int32_t y1 = EML_OUTPUT(1);
        const int32_t y2 = EML_OUTPUT(2);
        const int32_t y3 = EML_OUTPUT(3);
        const int32_t y4 = EML_OUTPUT(4);
        const int32_t y5 = EML_OUTPUT(5);
        const int32_t y6 = EML_OUTPUT(6);
        const int32_t y7 = EML_OUTPUT(7);
        do {
            const int32_t limit = EML_READ_LOW(feature[1]);
#define EML_ABOVE(y) ((limit - (y)) >> 31) /* -1 or 0 */
            const int32_t first = EML_ABOVE(y0) + EML_ABOVE(y1) + EML_ABOVE(y2) + EML_ABOVE(y3);
            const int32_t second = EML_ABOVE(y4) + EML_ABOVE(y5) + EML_ABOVE(y6) + EML_ABOVE(y7);
            count[0] = (int16_t)(count[0] - (first + second));
            count = &count[1];
            feature = &feature[2];
        } while ((feature != end) && (EML_READ_LOW(feature[0]) == 0));
    } while (feature != end);
}
