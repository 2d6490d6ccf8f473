/* For each feature up to `end`, counts the positions whose output, shifted right, lies above its threshold.
 * An output is a number of `sums` plus three of `tripled`, whose taps lie `stride` apart. `positions` is a multiple of 4.
 * A feature is two numbers. The first has the three taps in 4 bits each, and then a bit that is set if the next feature
 * has the same taps and is counted with it. The second is the threshold. */
EML_STAGE void eml_count_tile(const int32_t *tripled, int stride, const int32_t *sums, int positions, int shift,
                              const int16_t *features, const int16_t *end, int16_t *counts)
{
#define EML_LIMIT(threshold) ((EML_READ_LOW(threshold) + 1) * ((int32_t)1 << shift)) /* the least output that counts */
#define EML_BELOW(y, limit) ((uint32_t)((y) - (limit)) >> 31)
#define EML_EACH_OUTPUT(count) \
    do { \
        count(0); \
        count(1); \
        count(2); \
        count(3); \
        a = &a[4]; \
        b = &b[4]; \
        c = &c[4]; \
        sum = &sum[4]; \
    } while (sum != last)
#define EML_COUNT_ONE(at) below += EML_BELOW(a[at] + b[at] + c[at] + sum[at], limit)
#define EML_COUNT_TWO(at) \
    y = a[at] + b[at] + c[at] + sum[at]; \
    below += EML_BELOW(y, limit); \
    next_below += EML_BELOW(y, next_limit)
    const int32_t *const last = &sums[positions];
    const int16_t *feature = features;
    int16_t *count = counts;
    do {
        const int code = (int)EML_READ_LOW(feature[0]);
        const int32_t limit = EML_LIMIT(feature[1]);
        const int32_t *a = &tripled[stride * (code & 15)];
        const int32_t *b = &tripled[stride * ((code >> 4) & 15)];
        const int32_t *c = &tripled[stride * ((code >> 8) & 15)];
        const int32_t *sum = sums;
        uint32_t below = 0u;
        if (code < 0x1000) {
            EML_EACH_OUTPUT(EML_COUNT_ONE);
            count[0] = (int16_t)(count[0] + (positions - (int)below));
            count = &count[1];
            feature = &feature[2];
        } else {
            const int32_t next_limit = EML_LIMIT(feature[3]);
            uint32_t next_below = 0u;
            int32_t y;
            EML_EACH_OUTPUT(EML_COUNT_TWO);
            count[0] = (int16_t)(count[0] + (positions - (int)below));
            count[1] = (int16_t)(count[1] + (positions - (int)next_below));
            count = &count[2];
            feature = &feature[4];
        }
    } while (feature != end);
}
